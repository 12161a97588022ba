"""What the local controller costs when nothing happens."""

from pathlib import Path

import psutil

from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.home import Home
from tests.support import traffic
from tests.support.engine import QUICK, Engine


def controller(_: Path) -> None:
    """A minute of the daemon with one service of two replicas, and no traffic."""
    endpoint = Engine().up(**QUICK, replicas=2)["endpoint"]
    daemon = psutil.Process(launcher.describe(Home.current()).pid)
    supervisor = psutil.Process(traffic.get(endpoint)["pid"]).parent()
    percent = daemon.cpu_percent(interval=60)
    print(f"  {daemon.memory_info().rss / 1e6:.0f} MB, {percent:.2f}% of a core")
    print(f"  each replica's supervisor: {supervisor.memory_info().rss / 1e6:.0f} MB")
