"""Timing, memory and reporting."""

import contextlib
import os
import socket
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.home import Home


@contextlib.contextmanager
def scratch_home() -> Iterator[Path]:
    """A folder to work in, with a local controller and a digest cache of its own."""
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as cleanup:
        folder = Path(name).resolve()
        os.environ.update(SKYSERVE_HOME=str(folder / "home"), XDG_CACHE_HOME=str(folder / "cache"))
        os.environ.pop("SKYSERVE_CONTROLLER", None)
        cleanup.callback(launcher.stop, Home.current(), stop_replicas=True)
        yield folder


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def medians(*works: Callable[[], object], rounds: int = 7) -> list[float]:
    """Each one's median time. They take turns, so that noise falls on all alike."""
    for work in works:
        work()
    times = [[seconds(work) for work in works] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def peak_megabytes(work: Callable[[], object], marker: str) -> float:
    """The highest RSS of any child process with `marker` on its command line."""
    peak, done = 0, threading.Event()

    def sample() -> None:
        nonlocal peak
        while not done.wait(0.02):
            for child in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if marker in child.cmdline():
                        peak = max(peak, child.memory_info().rss)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        work()
    finally:
        done.set()
        sampler.join()
    return peak / 1e6


def report(what: str, ours: float, baseline: float, unit: str) -> None:
    ratio = f"{ours / baseline:.2f}×" if ours >= baseline else f"1/{baseline / ours:.1f}"
    print(f"  {what}: {ours:.4g} {unit} against {baseline:.4g} {unit}: {ratio}", flush=True)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
