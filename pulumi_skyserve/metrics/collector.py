"""What `/metrics` serves: one controller, asked afresh at each scrape.

A status that comes too late for its scrape is served by the next, with its age.
"""

import dataclasses
import functools
import time
from collections.abc import Container, Iterable, Sequence

from prometheus_client import parser
from prometheus_client.metrics_core import Metric

from pulumi_skyserve import exposition
from pulumi_skyserve import task as tasks
from pulumi_skyserve.about import VERSION
from pulumi_skyserve.client.errors import NeverStartedError
from pulumi_skyserve.client.interface import Controller, MetricsSource
from pulumi_skyserve.metrics import costs, gateways, polling, status
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.pricing.prices import Prices

#: How long a scrape waits for a price catalog to download, or for a gateway that is new.
_PRICING_SECONDS = 2
_KINDS: tuple[tasks.Kind, ...] = ("service", "pool")


class Collector:
    """A prometheus-client collector. With no `services` it watches every service and pool."""

    def __init__(
        self,
        controller: Controller,
        services: Sequence[str] = (),
        prices: Prices | None = None,
        gateway_addresses: Sequence[str] = (),
    ) -> None:
        self._controller = controller
        self._names = sorted(set(services))
        self._services, self._pools = (
            polling.Poller(
                f"the {kind}s", functools.partial(_listing, controller, kind, self._names)
            )
            for kind in _KINDS
        )
        self._own = polling.Poller(
            "the controller's own metrics", functools.partial(_own_metrics, controller)
        )
        self._prices = dataclasses.replace(
            prices or Prices("off"), rented=controller.capabilities.provisions
        )
        self._snapshots: list[Snapshot] = []
        self._costs = polling.Poller("the prices", self._price)
        self._gateways = gateways.Gateways(str(controller.address), self._names, gateway_addresses)

    def collect(self, seconds: float = polling.DEADLINE_SECONDS) -> list[Metric]:
        started = time.monotonic()
        polling.refresh([self._services, self._pools, self._own, *self._gateways.pollers], seconds)
        services, pools = self._services.current, self._pools.current
        up = exposition.gauge("controller_up", "1 if the controller answered.", "controller")
        # With half of a listing, the other half's services would look deleted.
        up.add_metric([str(self._controller.address)], None not in (services, pools))
        build = exposition.gauge("exporter_build_info", "The exporter's version.", "version")
        build.add_metric([VERSION], 1)
        found: list[Metric] = [up, build]
        if services is not None and pools is not None:
            # SkyPilot lets a pool share a service's name, and a series can't be there twice.
            seen = {each.name: each for each in (*pools, *services)}
            age = exposition.gauge("status_age_seconds", "Time since this status was asked for.")
            age.add_metric([], max(self._services.age, self._pools.age))
            found += [age, self._presence(seen)]
            found += status.describe(seen.values(), self._controller.capabilities.provisions)
            found += _for_services(seen, self._own.current or "")
            self._snapshots, left = list(seen.values()), started + seconds - time.monotonic()
            new = self._gateways.find(services)
            polling.refresh([self._costs, *new], min(left, _PRICING_SECONDS))
            found += self._costs.current or []
        found += self._gateways.collect()
        duration = exposition.gauge("scrape_duration_seconds", "Time taken to collect all this.")
        duration.add_metric([], time.monotonic() - started)
        return [*found, duration]

    def _price(self) -> list[Metric]:
        return costs.describe(self._snapshots, str(self._controller.address), self._prices)

    def _presence(self, seen: Container[str]) -> Metric:
        family = exposition.gauge("service_present", "1 if a named service exists.", "service")
        for name in self._names:
            family.add_metric([name], name in seen)
        return family


def _listing(controller: Controller, kind: tasks.Kind, names: Sequence[str]) -> list[Snapshot]:
    """With no names it lists all. A controller that never started has no services."""
    try:
        return controller.status(kind, names or None, polling.READ_SECONDS)
    except NeverStartedError:
        return []


def _own_metrics(controller: Controller) -> str:
    return controller.metrics(polling.READ_SECONDS) if isinstance(controller, MetricsSource) else ""


def _for_services(services: Container[str], own: str) -> Iterable[Metric]:
    for family in parser.text_string_to_metric_families(own):
        family.samples = [
            sample
            for sample in family.samples
            if "service" not in sample.labels or sample.labels["service"] in services
        ]
        yield family
