"""How a scrape grows with the number of replicas."""

import statistics
import subprocess
import sys
from pathlib import Path

import httpx
import psutil

from benchmarks.harness import free_port, report, seconds
from benchmarks.rollout import accepts
from tests.support import wait_until
from tests.support.engine import Engine


def thousand_replicas(_: Path) -> None:
    """A scrape of 1,000 real workers in 100 pools, against one of 100 in 10."""
    found = []
    for pools in (range(10), range(10, 100)):
        for number in pools:
            Engine(kind="pool").up(name=f"p{number}", workers=10)
        found.append(_scrape(workers=10 * pools.stop))
    (small_time, small_memory), (time, memory) = found
    report("time", time, small_time, "s")
    report("the exporter's memory", memory, small_memory, "MB")


def _scrape(workers: int) -> tuple[float, float]:
    port = free_port()
    command = [sys.executable, "-m", "pulumi_skyserve", "exporter", "--listen", f"127.0.0.1:{port}"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet) as exporter, httpx.Client(trust_env=False) as client:

        def scrape() -> None:
            text = client.get(f"http://127.0.0.1:{port}/metrics", timeout=30).text
            assert text.count("\nskyserve_process_peak_rss_bytes{") == workers

        try:
            wait_until(lambda: accepts(port))
            time = statistics.median(seconds(scrape) for _ in range(15))
            return time, psutil.Process(exporter.pid).memory_info().rss / 1e6
        finally:
            exporter.terminate()
