"""The local load balancer, beside SkyServe's and nginx. Needs `wrk` and `nginx`."""

import contextlib
import http.client
import re
import shutil
import statistics
import subprocess
import sys
import time
import urllib.parse
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import free_port, report
from benchmarks.rollout import accepts
from tests.lab import Lab
from tests.support import wait_until
from tests.support.engine import QUICK, Engine

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
CONFIG = """
    daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
    http {{
        access_log off; client_body_temp_path .; proxy_temp_path .;
        fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
        {upstream}
        server {{ listen 127.0.0.1:{port}; location / {{ {action} }} }}
    }}
"""
PROXY = 'proxy_pass http://replica; proxy_http_version 1.1; proxy_set_header Connection "";'


def rate_and_delay(folder: Path) -> None:
    """Requests a second under wrk, and the delay added to a stream's first byte."""
    if not NGINX or not shutil.which("wrk"):
        sys.exit("This benchmark needs wrk and nginx. Install them, and run it again.")
    answering = CONFIG.format(upstream="", port="$SKYSERVE_PORT", action="return 200 ok;")
    fast = QUICK | {
        "run": f"cat > conf <<END\n{answering}\nEND\nexec {NGINX} -p . -e stderr -c conf"
    }
    with Lab(real_periods=True) as lab:
        with _routes(fast, "fast", lab, folder) as urls:
            rates = {name: _rate(urls[name]) for name in ("ours", "SkyServe", "nginx")}
        with _routes(QUICK, "streaming", lab, folder) as urls:
            delays = _first_bytes(urls)
    for other in ("SkyServe", "nginx"):
        report(f"rate, against {other}", rates["ours"], rates[other], "/s")
        added = [(delays[name] - delays["direct"]) * 1000 for name in ("ours", other)]
        report(f"added delay, against {other}", *added, "ms")


@contextlib.contextmanager
def _routes(
    program: dict[str, object], name: str, lab: Lab, folder: Path
) -> Iterator[dict[str, str]]:
    """One replica behind each of the three, and one reached directly."""
    ours = Engine().up(**program, name=name)
    theirs = Engine().up(**program, name=name, controller=lab.address("grpc"))
    direct = ours["replica_info"][0]["endpoint"]
    port = free_port()
    upstream = f"upstream replica {{ server {direct.removeprefix('http://')}; keepalive 64; }}"
    action = f"{PROXY} proxy_buffering off;"
    (folder / "conf").write_text(CONFIG.format(upstream=upstream, port=port, action=action))
    with subprocess.Popen([NGINX, "-p", folder, "-e", "stderr", "-c", "conf"]) as nginx:
        try:
            wait_until(lambda: accepts(port))
            yield {
                "ours": ours["endpoint"],
                "SkyServe": theirs["endpoint"],
                "nginx": f"http://127.0.0.1:{port}",
                "direct": direct,
            }
        finally:
            nginx.terminate()


def _rate(url: str) -> float:
    text = subprocess.check_output(["wrk", "-t1", "-c16", "-d10s", url], text=True)
    assert "Non-2xx" not in text, text
    return float(re.search(r"Requests/sec: +([\d.]+)", text)[1])


def _first_bytes(urls: dict[str, str]) -> dict[str, float]:
    """The median of 200 streams through each, taken in turns."""
    clients = {
        name: http.client.HTTPConnection(urllib.parse.urlsplit(url).netloc)
        for name, url in urls.items()
    }
    times: dict[str, list[float]] = {name: [] for name in urls}
    for _ in range(200):
        for name, client in clients.items():
            started = time.perf_counter()
            client.request("GET", "/stream?chunks=1&pause=0.02")
            reply = client.getresponse()
            reply.read(1)
            times[name].append(time.perf_counter() - started)
            assert reply.read().endswith(b"end\n")
    return {name: statistics.median(found) for name, found in times.items()}
