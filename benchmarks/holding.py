"""What holding a version back adds to an update."""

import concurrent.futures
import statistics
from pathlib import Path

from benchmarks.harness import report, seconds
from tests.lab import Lab
from tests.support.engine import QUICK, Engine

PROGRAM = {**QUICK, "settle_seconds": 1.5, "checks": [{"path": "/check", "contains": "good"}]}
UPDATES = 3


def added_time(_: Path) -> None:
    """An update with checks before traffic, against one with them after, at SkyPilot's periods."""
    with Lab(real_periods=True) as lab, concurrent.futures.ThreadPoolExecutor() as threads:
        runs = {
            transport: [
                threads.submit(_updates, lab.address(transport), when)
                for when in ("before_traffic", "after_traffic")
            ]
            for transport in ("grpc", "http")
        }
        for transport, pair in runs.items():
            held, plain = (statistics.mean(run.result()) for run in pair)
            report(f"over {transport}, where it adds {held - plain:.0f} s", held, plain, "s")


def _updates(where: str, when: str) -> list[float]:
    """They mostly wait for SkyPilot's loops, so all the services can be updated at once."""
    engine, program = Engine(when.replace("_", "-")), {**PROGRAM, "checks_run": when}

    def up(label: int) -> None:
        engine.up(**program, controller=where, envs={"LABEL": str(label)})

    up(0)
    return [seconds(lambda n=n: up(n)) for n in range(1, UPDATES + 1)]
