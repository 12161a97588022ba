"""The local load balancer, beside SkyServe's and nginx. Needs `wrk` and `nginx`."""

import concurrent.futures
import contextlib
import functools
import http.client
import itertools
import os
import re
import secrets
import shutil
import signal
import statistics
import subprocess
import sys
import time
import urllib.parse
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.harness import report
from pulumi_skyserve import processes
from pulumi_skyserve.client import connect
from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.home import Home
from pulumi_skyserve.model import address
from tests.lab import Lab
from tests.support import machine, nginx, traffic, wait_until
from tests.support.engine import QUICK, Engine

PROXY = """
    proxy_pass http://replica; proxy_http_version 1.1; proxy_set_header Connection "";
    proxy_buffering off;
"""
#: A service whose replica is nginx, which answers far faster than any proxy asks.
FAST = QUICK | {
    "run": f"cat > conf <<END\n{nginx.config('$SKYSERVE_PORT', 'return 200 ok;')}\nEND\n"
    f"exec {nginx.PROGRAM} -p . -e stderr -c conf"
}
#: Our load balancer keeps its connection to the replica for a GET, and not for a POST.
SCRIPTS = {"GET": "", "POST": 'wrk.method = "POST"; wrk.body = "{}"'}
ROUNDS = 5


def against_nginx(folder: Path) -> None:
    """GETs and POSTs a second under wrk, and the delay added to a stream's first byte."""
    _compare(folder, "nginx", lambda _, __, direct: _behind_nginx(folder, direct))


def against_skyserve(folder: Path) -> None:
    """The same, beside SkyServe's load balancer in the lab."""
    with Lab(real_periods=True) as lab:

        def deploy(program: dict[str, object], name: str, _: str) -> contextlib.nullcontext[str]:
            made = Engine().up(**program, name=name, controller=lab.address("grpc"))
            return contextlib.nullcontext(made["endpoint"])

        _compare(folder, "SkyServe", deploy)


def while_busy(folder: Path) -> None:
    """The p99 of one service, while another's 10 MB log is read and its 6,000 files are copied."""
    require_tools()
    fast = Engine().up(**FAST, name="fast")
    for number in range(6000):
        file = folder / "app" / str(number % 60) / f"{number}.txt"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(os.urandom(4096))
    busy = QUICK | {
        "name": "busy",
        "workdir": str(folder / "app"),
        "secrets": {"KEY": "\n".join(secrets.token_urlsafe(48) for _ in range(50))},
        "setup": "[ $SKYPILOT_SERVE_REPLICA_ID != 1 ] || seq -f 'line %060g' 155000",
    }
    engine = Engine()
    engine.up(**busy)
    counts, local = itertools.count(2), connect.shared(address.LOCAL)

    def by_client() -> int:
        return sum(map(len, local.logs(local.find("busy", "service"), "replica", 1)))

    def by_command() -> int:
        with (folder / "log").open("wb") as log:
            read = [sys.executable, "-m", "pulumi_skyserve", "logs", "busy", "1"]
            subprocess.run(read, stdout=log, check=True)
        return (folder / "log").stat().st_size

    def busy_and_at_rest(url: str, read: Callable[[], int]) -> tuple[float, float]:
        def work() -> None:
            with concurrent.futures.ThreadPoolExecutor(1) as thread:
                size = thread.submit(read)
                engine.up(**busy, replicas=next(counts))
            assert size.result() > 10e6

        started = time.monotonic()
        loaded = _p99(url, work)
        return loaded, _p99(url, functools.partial(time.sleep, time.monotonic() - started))

    # nginx shares only the machine's cores with that work, so it shows what they alone cost.
    with _behind_nginx(folder, fast["replica_info"][0]["endpoint"]) as control:
        cases = {
            "our p99, with a running client as the reader": (fast["endpoint"], by_client),
            "nginx's, the same": (control, by_client),
            "our p99, with the command started to read": (fast["endpoint"], by_command),
            "nginx's, with the command": (control, by_command),
        }
        rounds = [[busy_and_at_rest(*case) for case in cases.values()] for _ in range(ROUNDS)]
    for name, pairs in zip(cases, zip(*rounds, strict=True), strict=True):
        medians = map(statistics.median, zip(*pairs, strict=True))
        report(f"{name}, against at rest", *medians, "ms")


def after_a_kill(_: Path) -> None:
    """The time from a SIGKILL of the load balancer to the next answer, against its plain start."""
    endpoint, home = Engine().up(**QUICK)["endpoint"], Home.current()
    gaps, starts = [], []
    for _ in range(5):
        pid, started = launcher.describe(home).balancer_pid, time.perf_counter()
        os.kill(pid, signal.SIGKILL)
        processes.wait_for_exit(pid, 10)
        traffic.get(endpoint)
        gaps.append(time.perf_counter() - started)
        wait_until(lambda: len(machine.daemons(home)) == 2)
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", "import pulumi_skyserve.traffic.process"], check=True)
        starts.append(time.perf_counter() - started)
    report("the longest of five, against importing its code", max(gaps), max(starts), "s")


def require_tools() -> None:
    if not nginx.PROGRAM or not shutil.which("wrk"):
        sys.exit("This benchmark needs wrk and nginx. Install them, and run it again.")


def _compare(
    folder: Path, other: str, serve: Callable[..., contextlib.AbstractContextManager[str]]
) -> None:
    """`serve` takes a program, a name and our replica's URL, and yields the other's endpoint."""
    require_tools()

    @contextlib.contextmanager
    def routes(program: dict[str, object], name: str) -> Iterator[list[str]]:
        ours = Engine().up(**program, name=name)
        direct = ours["replica_info"][0]["endpoint"]
        with serve(program, name, direct) as theirs:
            yield [ours["endpoint"], theirs, direct]

    with routes(FAST, "fast") as urls:
        for method, script in SCRIPTS.items():
            (file := folder / f"{method}.lua").write_text(script)
            rates = [[rate(url, file) for url in urls[:2]] for _ in range(ROUNDS)]
            medians = map(statistics.median, zip(*rates, strict=True))
            report(f"rate of {method}s, against {other}", *medians, "/s")
    with routes(QUICK, "streaming") as urls:
        *delays, direct = _first_bytes(urls)
    report(f"added delay, against {other}", *((each - direct) * 1000 for each in delays), "ms")


@contextlib.contextmanager
def _behind_nginx(folder: Path, replica: str) -> Iterator[str]:
    upstream = f"upstream replica {{ server {replica.removeprefix('http://')}; keepalive 64; }}"
    with nginx.running(folder, PROXY, upstream) as port:
        yield f"http://127.0.0.1:{port}"


def rate(url: str, script: Path) -> float:
    text = subprocess.check_output(
        ["wrk", "--timeout=30s", "-t1", "-c16", "-d4s", "-s", script, url], text=True
    )
    assert "Non-2xx" not in text and "Socket errors" not in text, text
    return float(re.search(r"Requests/sec: +([\d.]+)", text)[1])


def _p99(url: str, meanwhile: Callable[[], object]) -> float:
    """In milliseconds, under wrk for as long as `meanwhile` takes."""
    command = ["wrk", "--timeout=30s", "-t1", "-c16", "-d600s", "--latency", url]
    # In our session it would share its turns on the cores with the work, as no real client does.
    apart = {"start_new_session": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **apart) as wrk:
        try:
            meanwhile()
        finally:
            wrk.send_signal(signal.SIGINT)
        text = wrk.stdout.read()
    assert "Non-2xx" not in text and "Socket errors" not in text, text
    number, unit = re.search(r"99% +([\d.]+)(us|ms|s)", text).groups()
    return float(number) * {"us": 0.001, "ms": 1, "s": 1000}[unit]


def _first_bytes(urls: list[str]) -> list[float]:
    """The median of 200 streams through each, taken in turns."""
    clients = [http.client.HTTPConnection(urllib.parse.urlsplit(url).netloc) for url in urls]
    times: list[list[float]] = [[] for _ in urls]
    for _ in range(200):
        for client, found in zip(clients, times, strict=True):
            started = time.perf_counter()
            client.request("GET", "/stream?chunks=1&pause=0.02")
            reply = client.getresponse()
            reply.read(1)
            found.append(time.perf_counter() - started)
            assert reply.read().endswith(b"end\n")
    return [statistics.median(found) for found in times]
