"""Reads from Envoy how much traffic each service that autoscales has."""

import collections
import time
from collections.abc import Mapping, Sequence

from pulumi_skyserve.gateway.agent.routing import Routing
from pulumi_skyserve.gateway.backends import Service
from pulumi_skyserve.gateway.envoy import config
from pulumi_skyserve.gateway.envoy.admin import Place
from pulumi_skyserve.gateway.signal import Sample
from pulumi_skyserve.model.gateway import ServiceRoute

#: A longer gap, as when the machine was suspended, is not made up for.
_LONGEST_SAMPLE_SECONDS = 10

#: By cluster and place. A canary brings clusters that come and go.
Totals = dict[tuple[str, Place], int]


def full_rate(route: ServiceRoute, service: Service) -> float:
    """The highest rate to signal, which is 0 for a service that needs no signal.

    A replacement may be fixed at the old service's count, and must measure its load meanwhile.
    """
    return service.full_rate or route.target_qps * len(service.replicas)


def shares(group: Sequence[config.Member], new: Mapping[Place, int]) -> list[int]:
    """How many of a model's new requests each of its services has had.

    One with no replica counts one, to wake it, if any request found none of a better priority.
    """
    served = [sum(new.get((each.ip, each.port), 0) for each in backends) for _, backends in group]
    priorities = [entry.route.options.priority for entry, _ in group]
    found = []
    for (_, backends), own, priority in zip(group, served, priorities, strict=True):
        passed_on = sum(n for n, other in zip(served, priorities, strict=True) if other >= priority)
        found.append(own if backends else min(1, passed_on + new.get(None, 0)))
    return found


def waiting_shares(group: Sequence[config.Member], waiting: int) -> list[int]:
    """Waiting requests count for the services that will get them. The others are only woken."""
    routes = [entry.route.options for entry, _ in group]
    first = min(each.priority for each in routes)
    total = sum(each.weight for each in routes if each.priority == first)
    return [
        max(min(1, waiting), waiting * each.weight // total if each.priority == first else 0)
        for each in routes
    ]


class Demand:
    def __init__(self, routing: Routing) -> None:
        self._routing = routing
        self._totals: dict[str, Totals] = {}
        self._read_at = time.monotonic()

    async def read(self) -> dict[str, Sample]:
        """The traffic since the last call, by `ServiceRoute.token`."""
        routing, now = self._routing, time.monotonic()
        seconds, totals = min(now - self._read_at, _LONGEST_SAMPLE_SECONDS), {}
        found: dict[str, Sample] = {}
        for model, group in config.members(routing.stored, routing.services).items():
            if any(full_rate(entry.route, routing.service(entry)) for entry, _ in group):
                totals[model] = after = await self._totals_of(model)
                new = _increase(self._totals.get(model, after), after)
                found |= await self._samples(group, new, routing.waiting(model), seconds)
        self._read_at, self._totals = now, totals
        return found

    async def _samples(
        self, group: Sequence[config.Member], new: Mapping[Place, int], waiting: int, seconds: float
    ) -> dict[str, Sample]:
        routing, found = self._routing, {}
        counted = [
            (entry, [*ready, *routing.service(entry).starting] if ready else [])
            for entry, ready in group
        ]
        parts = zip(group, shares(counted, new), waiting_shares(group, waiting), strict=True)
        for (entry, ready), began, waits in parts:
            open_ = sum((await routing.open_requests(entry)).values()) + waits
            is_counted = bool(ready) and entry.route.options.via == "endpoint"
            found[entry.route.token] = Sample(seconds, began, open_, is_counted)
        return found

    async def _totals_of(self, model: str) -> Totals:
        found = await self._routing.admin.requests(config.cluster_name(model))
        return {where: requests.total for where, requests in found.items()}


def _increase(before: Totals, after: Totals) -> dict[Place, int]:
    """A count that has fallen has begun again, with a new Envoy or a backend that came back."""
    found: collections.Counter[Place] = collections.Counter()
    for where, total in after.items():
        found[where[1]] += total - (was if (was := before.get(where, 0)) <= total else 0)
    return found
