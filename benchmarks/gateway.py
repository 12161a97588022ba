"""The gateway, beside SkyServe's load balancer in the lab. Needs `wrk` and `nginx`.

Every request has a key and a JSON body of 1 kB, and the usage records are kept as always.
"""

import functools
import http.client
import json
import statistics
import urllib.parse
from concurrent import futures
from pathlib import Path

import psutil

from benchmarks.balancer import FAST, ROUNDS, rate, require_tools
from benchmarks.harness import medians, report
from pulumi_skyserve.client import connect
from pulumi_skyserve.gateway import launcher, records
from pulumi_skyserve.gateway.usage.records import ReadCounters
from pulumi_skyserve.home import Home
from pulumi_skyserve.model import address
from pulumi_skyserve.model.gateway import Key, Route, ServiceRoute, key_digest
from tests.gateway import helpers
from tests.lab import Lab
from tests.support import wait_until
from tests.support.engine import Engine

ROUTES, KEYS = 200, 1000
#: Each request is of the next key, and for the next model.
SCRIPT = """
local requests, count = {{}}, 0
function init()
  for n = 0, {keys} - 1 do
    local headers = {{["Content-Type"] = "application/json", Authorization = "Bearer sk-" .. n}}
    local body = '{{"model": "m' .. n % {routes} .. '", "input": "' .. ("x"):rep(1000) .. '"}}'
    requests[n] = wrk.format("POST", "/v1/embeddings", headers, body)
  end
end
function request()
  count = count + 1
  return requests[count % {keys}]
end
"""


def against_skyserve(folder: Path) -> None:
    """Requests a second, added delay and memory, with one route and key, and with many."""
    require_tools()
    one, many, home = folder / "one.lua", folder / "many.lua", Home.current()
    one.write_text(SCRIPT.format(keys=1, routes=1))
    many.write_text(SCRIPT.format(keys=KEYS, routes=ROUTES))
    try:
        front, (route, direct) = helpers.Front(home), _deploy(0)
        _fill(front, [route], 1)
        with Lab(real_periods=True) as lab:
            balancer = Engine().up(**FAST, name="fast", controller=lab.address("grpc"))["endpoint"]
            rates = [[rate(url, one) for url in (front.url, balancer)] for _ in range(ROUNDS)]
            delays = _added_delays([front.url, balancer], direct)
        ours, theirs = map(statistics.median, zip(*rates, strict=True))
        report("rate, against SkyServe", ours, theirs, "/s")
        report("delay added at the median, against SkyServe", *delays, "ms")
        size = _megabytes(front)

        with futures.ThreadPoolExecutor(8) as threads:
            others = [route for route, _ in threads.map(_deploy, range(1, ROUTES))]
        _fill(front, [route, *others], KEYS)
        rounds = [(rate(front.url, many), _megabytes(front)) for _ in range(ROUNDS)]
        scaled = f"with {ROUTES} routes and {KEYS:,} keys, against one of each"
        report(f"rate {scaled}", statistics.median(each for each, _ in rounds), ours, "/s")
        report(f"delay added {scaled}", *_added_delays([front.url], direct), delays[0], "ms")
        report(f"RSS of agent and Envoy {scaled}", max(each for _, each in rounds), size, "MB")
        recorded = sum(counts.requests for _, counts in front.call(ReadCounters()).series)
        print(f"  requests in the usage records: {recorded:,}")
    finally:
        helpers.purge_all(home)


def _deploy(number: int) -> tuple[ServiceRoute, str]:
    """A service of one nginx. Return its route, and its replica's URL."""
    name = f"m{number}"
    made = Engine().up(**FAST, name=name)
    seen = connect.shared(address.LOCAL).find(name, "service")
    route = ServiceRoute(name, name, "local", name, seen.hash, Route(name))
    return route, made["replica_info"][0]["endpoint"]


def _fill(front: helpers.Front, routes: list[ServiceRoute], keys: int) -> None:
    """Store them all at once, and start the gateway on that."""
    launcher.stop(front.folder)
    stored = front.folder.load()
    for route in routes:
        stored = records.with_route(stored, route, {}, standby=False)
    for name in map(str, range(keys)):
        stored = records.with_key(stored, Key(name, name, name, key_digest(f"sk-{name}")))
    front.folder.save(stored)
    front.observe(routes[0].token)
    wait_until(lambda: all(each.routed for each in front.describe().routes))


def _megabytes(front: helpers.Front) -> float:
    pids = front.pids()
    return sum(psutil.Process(pids[each]).memory_info().rss for each in ("agent", "envoy")) / 1e6


def _added_delays(urls: list[str], direct: str) -> list[float]:
    """In milliseconds: each one's median of 1,000 requests in turns, less that of the replica."""
    body = json.dumps({"model": "m0", "input": "x" * 1000}).encode()
    headers = {"Content-Type": "application/json", "Authorization": "Bearer sk-0"}

    def post(client: http.client.HTTPConnection) -> None:
        client.request("POST", "/v1/embeddings", body, headers)
        assert client.getresponse().read() == b"ok"

    hosts = [urllib.parse.urlsplit(url).netloc for url in (*urls, direct)]
    posts = [functools.partial(post, http.client.HTTPConnection(host)) for host in hosts]
    *found, least = medians(*posts, rounds=1000)
    return [(each - least) * 1000 for each in found]
