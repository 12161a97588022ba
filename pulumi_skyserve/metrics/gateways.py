"""The metrics of the gateways that route to the watched services."""

import contextlib
import dataclasses
import functools
import itertools
import threading
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from prometheus_client.metrics_core import HistogramMetricFamily, Metric

from pulumi_skyserve import exposition
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway import client, protocol
from pulumi_skyserve.gateway.usage import records
from pulumi_skyserve.metrics import polling, signals
from pulumi_skyserve.model import gateway
from pulumi_skyserve.model.snapshot import Snapshot

_LABELS = ("gateway", "controller", "service", "model", "version", "key")


@dataclasses.dataclass(frozen=True)
class _Pollers:
    """The counters are read from files, so an agent that hangs doesn't hold them up."""

    counters: polling.Poller[records.Counters]
    description: polling.Poller[protocol.Description]

    @classmethod
    def of(cls, where: gateway.GatewayAddress) -> "_Pollers":
        each = client.Gateway(where)
        read = functools.partial(each.call, records.ReadCounters())
        routes = polling.Poller(f"the routes of the gateway {where}", each.describe)
        return cls(polling.Poller(f"the gateway {where}", read), routes)


class Gateways:
    """They serve on while the controller is down, so those that it last named are kept."""

    def __init__(self, controller: str, services: Collection[str], given: Iterable[str]) -> None:
        self._controller, self._services = controller, services
        self._given = list(map(gateway.parse_address, given))
        self._pollers: dict[gateway.GatewayAddress, _Pollers] = {}
        self._lock = threading.Lock()
        self.find([])

    @property
    def pollers(self) -> list[polling.Poller[Any]]:
        return [p for each in self._pollers.values() for p in (each.counters, each.description)]

    def find(self, snapshots: Iterable[Snapshot]) -> list[polling.Poller[Any]]:
        """Watch the gateways that these services name, and return the pollers that are new.

        On a shared controller anyone can write an annotation, and so name a host to log in to. So
        there only the services that were asked for by name are believed.
        """
        named: list[gateway.GatewayAddress] = []
        for seen in snapshots if self._services or self._controller == "local" else ():
            with contextlib.suppress(SkyServeError):
                if seen.mentions("gateways"):
                    named += map(gateway.parse_address, seen.stored.annotation.gateways)
        with self._lock:
            old, by_name = self._pollers, {each.name: each for each in (*named, *self._given)}
            before = self.pollers
            self._pollers = {each: old.get(each) or _Pollers.of(each) for each in by_name.values()}
            return [each for each in self.pollers if each not in before]

    def collect(self) -> list[Metric]:
        pollers = self._pollers
        found = {str(where): each.counters.current for where, each in pollers.items()}
        routes = [each.description for each in pollers.values()]
        current = self._routes(each.current for each in routes)
        earlier = self._routes(each.last for each in routes if each.current is None)
        heard = signals.describe(current, earlier)
        return [*describe(found, self._controller, self._services), heard]

    def _routes(self, found: Iterable[protocol.Description | None]) -> list[gateway.RouteStatus]:
        """Those that take traffic to the watched services."""
        return [
            each
            for description in filter(None, found)
            for each in description.routes
            if each.route.controller == self._controller and not each.standby
            if not self._services or each.route.service in self._services
        ]


def describe(
    found: Mapping[str, records.Counters | None], controller: str, services: Collection[str]
) -> list[Metric]:
    up = exposition.gauge("gateway_up", "1 if the gateway answered, and runs.", "gateway")
    requests = exposition.counter("gateway_requests", "Ended requests.", *_LABELS, "outcome")
    tokens = exposition.counter("gateway_tokens", "Tokens that replies gave.", *_LABELS, "kind")
    unknown = exposition.counter(
        "gateway_unknown_token_requests", "Requests whose replies gave no tokens.", *_LABELS
    )
    first_byte = HistogramMetricFamily(
        "skyserve_gateway_first_byte_seconds", "Time to a reply's first byte.", labels=_LABELS
    )
    for where, counters in found.items():
        up.add_metric([where], bool(counters and counters.is_running))
        for series, counts in _watched(counters, controller, services) if counters else ():
            version = str(series.version or "")
            labels = [where, *series[:3], version, series.key]
            for outcome in records.OUTCOMES:  # With a zero before it, a rate sees the first error.
                requests.add_metric([*labels, outcome], counts.outcomes.get(outcome, 0))
            if series.service:
                tokens.add_metric([*labels, "prompt"], counts.prompt_tokens)
                tokens.add_metric([*labels, "completion"], counts.completion_tokens)
                unknown.add_metric(labels, counts.unknown_tokens)
                first_byte.add_metric(labels, _buckets(counts), counts.first_byte_ms / 1000)
    return [up, requests, tokens, unknown, first_byte]


def _watched(
    counters: records.Counters, controller: str, services: Collection[str]
) -> list[tuple[records.Series, records.Counts]]:
    """A request that reached no service belongs to its model's services, or with none to all."""

    def is_ours(place: str, service: str) -> bool:
        return place == controller and (not services or service in services)

    models = {"", *(model for place, name, model in counters.routes if is_ours(place, name))}
    return [
        (series, counts)
        for series, counts in counters.series
        if (is_ours(*series[:2]) if series.service else series.model in models)
    ]


def _buckets(counts: records.Counts) -> list[tuple[str, float]]:
    bounds = [*(str(each / 1000) for each in records.BUCKETS_MS), "+Inf"]
    each = (counts.first_bytes.get(bound, 0) for bound in (*records.BUCKETS_MS, 0))
    return list(zip(bounds, itertools.accumulate(each), strict=True))
