"""Tells SkyServe's autoscaler of the requests that went straight to the replicas.

It counts only those that reach its own load balancer, so that gets a cheap one for each real one.
They carry no secret, and a replica answers 404.
"""

import asyncio
import collections
import contextlib
import math
from collections.abc import Mapping, Sequence

import aiohttp

from pulumi_skyserve import events
from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.gateway.agent.routing import Routing
from pulumi_skyserve.gateway.backends import Service
from pulumi_skyserve.gateway.envoy import config

PATH = "/pulumi-skyserve-load"
_TICK_SECONDS = 2
#: The autoscaler counts the requests of this long.
_WINDOW_SECONDS = 60
_TIMEOUT = aiohttp.ClientTimeout(total=10)

#: A backend's address and port. None stands for the requests that found no backend.
Place = tuple[str, int] | None
#: By cluster and place. A canary brings clusters that come and go.
Totals = dict[tuple[str, Place], int]


def shares(group: Sequence[config.Member], new: Mapping[Place, int]) -> list[int]:
    """How many of a model's new requests each of its services should be told of.

    One with no replica is told of one, to wake it, if any request found none of a better priority.
    """
    served = [sum(new.get((each.ip, each.port), 0) for each in backends) for _, backends in group]
    priorities = [entry.route.options.priority for entry, _ in group]
    found = []
    for (entry, backends), own, priority in zip(group, served, priorities, strict=True):
        passed_on = sum(n for n, other in zip(served, priorities, strict=True) if other >= priority)
        if not backends:
            found.append(min(1, passed_on + new.get(None, 0)))
        else:
            found.append(own if entry.route.options.via == "replicas" else 0)
    return found


def paced(count: int, full_rate: float) -> tuple[int, int]:
    """Split a count into what to send now, and what later. A higher rate would change nothing."""
    count = min(count, math.ceil(full_rate * _WINDOW_SECONDS))
    now = min(count, math.ceil(2 * full_rate * _TICK_SECONDS))
    return now, count - now


async def run(routing: Routing) -> None:
    totals: dict[str, Totals] = {}
    owed: collections.Counter[str] = collections.Counter()
    connector = aiohttp.TCPConnector(ssl=False, limit=0, limit_per_host=64, keepalive_timeout=1)
    async with aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT) as session:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            with contextlib.suppress(ControllerError):  # Envoy is restarting.
                owed += await _new_requests(routing, totals)
            for name, count in list(owed.items()):
                service = routing.services.get(name, Service())
                now, owed[name] = paced(count, service.full_rate)
                if service.endpoint:
                    for _ in range(now):
                        events.spawn(_send(session, service.endpoint.url))


async def _new_requests(routing: Routing, totals: dict[str, Totals]) -> collections.Counter[str]:
    """Count the requests since `totals`, by service, and bring that up to date."""
    found: collections.Counter[str] = collections.Counter()
    for model, group in config.members(routing.stored, routing.services).items():
        before = totals.pop(model, None)
        if any(routing.service(entry).full_rate for entry, _ in group):
            totals[model] = now = await _totals(routing, model)
            counted = [
                (e, [*ready, *routing.service(e).starting] if ready else []) for e, ready in group
            ]
            counts = shares(counted, _increase(before or now, now))
            found.update({e.route.service_id: n for (e, _), n in zip(group, counts, strict=True)})
    return found


async def _totals(routing: Routing, model: str) -> Totals:
    cluster = config.cluster_name(model)
    found: Totals = {(cluster, None): await routing.admin.unserved(cluster)}
    for where, requests in (await routing.admin.requests(cluster)).items():
        found[where] = requests.total
    return found


def _increase(before: Totals, after: Totals) -> dict[Place, int]:
    """A count that has fallen has begun again, with a new Envoy or a backend that came back."""
    found: collections.Counter[Place] = collections.Counter()
    for where, total in after.items():
        found[where[1]] += total - (was if (was := before.get(where, 0)) <= total else 0)
    return found


async def _send(session: aiohttp.ClientSession, endpoint: str) -> None:
    with contextlib.suppress(aiohttp.ClientError, asyncio.TimeoutError):
        async with session.get(endpoint.rstrip("/") + PATH, allow_redirects=False) as response:
            await response.content.read(1 << 16)
