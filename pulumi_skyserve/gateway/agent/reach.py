"""Whether this machine can connect to what a route needs."""

import asyncio
import os
from collections.abc import Mapping

from pulumi_skyserve.gateway.backends import Backend, Service
from pulumi_skyserve.gateway.envoy import config
from pulumi_skyserve.gateway.records import Stored, StoredRoute

_CONNECT_SECONDS = 3


class Reach:
    def __init__(self) -> None:
        #: The backends of each route that have taken a connection. They aren't tried again.
        self._reached: dict[str, set[Backend]] = {}

    async def faults(
        self, entry: StoredRoute, stored: Stored, services: Mapping[str, Service]
    ) -> dict[int, str]:
        """As `RouteStatus.unreachable`."""
        route, service = entry.route, services.get(entry.route.service_id, Service())
        needed = list(service.replicas) if route.options.via == "replicas" else []
        faults: dict[int, str] = {}
        if route.options.via == "endpoint" or service.full_rate:
            needed += [service.endpoint] if service.endpoint else []
            faults |= {} if service.endpoint else {0: "the endpoint: the controller gives none"}
        reached = self._reached.get(route.token, set()).intersection(needed)
        untried = [each for each in needed if each not in reached]
        for each, why in zip(untried, await asyncio.gather(*map(fault, untried)), strict=True):
            faults |= {each.version: f"{_label(each)}: {why}"} if why else {}
            reached |= set() if why else {each}
        self._reached = {t: each for t, each in self._reached.items() if t in stored.routes}
        self._reached[route.token] = reached
        return faults | _shadowed(entry, stored, services)


def _shadowed(
    entry: StoredRoute, stored: Stored, services: Mapping[str, Service]
) -> dict[int, str]:
    """Envoy tells a model's backends apart by address and port, which an ingress shares."""
    group = config.members(stored, services).get(entry.route.model, [])
    urls = {(each.ip, each.port): each.url for _, backends in group for each in backends}
    return {
        each.version: f"{_label(each)}: {urls[each.ip, each.port]} has the same address and port"
        for member, backends in group
        for each in backends
        if member is entry and urls[each.ip, each.port] != each.url
    }


async def fault(backend: Backend) -> str:
    if not backend.ip:
        return "its name doesn't resolve"
    try:
        connecting = asyncio.open_connection(backend.ip, backend.port)
        _, writer = await asyncio.wait_for(connecting, _CONNECT_SECONDS)
    except asyncio.TimeoutError:
        return f"no answer in {_CONNECT_SECONDS} s"
    except OSError as error:
        return os.strerror(error.errno or 0)
    writer.close()
    return ""


def _label(backend: Backend) -> str:
    what = f"replica {backend.replica_id}" if backend.replica_id else "the endpoint"
    return f"{what} at {backend.url}"
