"""The metrics of the gateways that route to the watched services."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Collection, Iterable, Mapping

from prometheus_client.metrics_core import HistogramMetricFamily, Metric

from pulumi_skyserve import exposition
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway import client
from pulumi_skyserve.gateway.usage import records
from pulumi_skyserve.metrics import polling
from pulumi_skyserve.model import gateway
from pulumi_skyserve.model.snapshot import Snapshot

_LABELS = ("gateway", "controller", "service", "model", "version", "key")


class Gateways:
    """They serve on while the controller is down, so those that it last named are kept."""

    def __init__(self, controller: str, services: Collection[str], given: Iterable[str]) -> None:
        self._controller, self._services = controller, services
        self._given = list(map(gateway.parse_address, given))
        self._pollers: dict[gateway.GatewayAddress, polling.Poller[records.Counters]] = {}
        self._lock = threading.Lock()
        self.find([])

    @property
    def pollers(self) -> list[polling.Poller[records.Counters]]:
        return list(self._pollers.values())

    def find(self, snapshots: Iterable[Snapshot]) -> list[polling.Poller[records.Counters]]:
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
            self._pollers = {each: old.get(each) or _poller(each) for each in by_name.values()}
            return [poller for each, poller in self._pollers.items() if each not in old]

    def collect(self) -> list[Metric]:
        found = {str(where): poller.current for where, poller in self._pollers.items()}
        return describe(found, self._controller, self._services)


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


def _poller(where: gateway.GatewayAddress) -> polling.Poller[records.Counters]:
    read = functools.partial(client.Gateway(where).call, records.ReadCounters())
    return polling.Poller(f"the gateway {where}", read)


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
