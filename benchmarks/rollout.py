"""The time that a controller itself adds to a rolling update."""

import os
import socket
import statistics
import subprocess
import time
from pathlib import Path

from benchmarks.harness import free_port, report, seconds
from pulumi_skyserve.client import connect
from pulumi_skyserve.lifecycle import conditions
from pulumi_skyserve.model import address
from tests.lab import Lab
from tests.support import RUN, wait_until
from tests.support.engine import QUICK, Engine

PROGRAM = {**QUICK, "replicas": 4, "name": "rolled"}


def four_replicas(_: Path) -> None:
    """A rolling update of 4 replicas less their boot, against SkyServe with its default periods."""
    boot = statistics.median(seconds(_boot) for _ in range(5))
    engine = Engine()
    engine.up(**PROGRAM)
    times = [seconds(lambda n=n: engine.up(**PROGRAM, envs={"LABEL": n})) for n in "abcde"]
    with Lab(real_periods=True) as lab:
        theirs = _on_skyserve(lab.address("grpc"))
    print(f"  four replicas boot in {boot:.3f} s")
    report("the rest", statistics.median(times) - boot, theirs - boot, "s")


def _on_skyserve(where: str) -> float:
    """Until its status shows the update done, leaving out its load balancer's lag and drain."""
    engine, controller = Engine(), connect.shared(address.parse(where))

    def done() -> bool:
        seen = controller.find("rolled", "service")
        return isinstance(
            conditions.rollout_status(seen, conditions.Goal.resuming(seen, seen.stored.task)),
            conditions.Done,
        )

    elapsed = 0.0
    for label in "ab":
        started = time.perf_counter()
        engine.up(**PROGRAM, controller=where, envs={"LABEL": label}, wait=False)
        wait_until(done, timeout=600, interval=0.5)
        elapsed = time.perf_counter() - started
    return elapsed


def _boot() -> None:
    """Four test servers, started together, until all accept connections."""
    ports = [free_port() for _ in range(4)]
    servers = [
        subprocess.Popen(
            ["bash", "-c", RUN],
            env=os.environ | {"SKYSERVE_PORT": str(port)},
            stdout=subprocess.DEVNULL,
        )
        for port in ports
    ]
    for port, server in zip(ports, servers, strict=True):
        wait_until(lambda port=port: accepts(port), interval=0.005)
        server.kill()
        server.wait()


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
