"""What the local controller costs when nothing happens."""

import time
from pathlib import Path

import psutil

from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.home import Home
from tests.support import traffic
from tests.support.engine import QUICK, Engine

SECONDS = 60


def controller(_: Path) -> None:
    """A minute of the daemon and its load balancer, with two replicas and no traffic."""
    endpoint = Engine().up(**QUICK, replicas=2)["endpoint"]
    running = launcher.describe(Home.current())
    pids = {"the daemon": running.pid, "the load balancer": running.balancer_pid}
    pids["each replica's supervisor"] = psutil.Process(traffic.get(endpoint)["pid"]).ppid()
    watched = {name: psutil.Process(pid) for name, pid in pids.items()}
    before = {name: sum(process.cpu_times()[:2]) for name, process in watched.items()}
    time.sleep(SECONDS)
    for name, process in watched.items():
        share = (sum(process.cpu_times()[:2]) - before[name]) / SECONDS
        print(f"  {name}: {process.memory_info().rss / 1e6:.0f} MB, {share:.2%} of a core")
