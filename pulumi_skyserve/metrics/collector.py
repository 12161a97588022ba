"""What `/metrics` serves: one controller, asked afresh at each scrape."""

import functools
import time
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

from prometheus_client import parser
from prometheus_client.metrics_core import Metric

from pulumi_skyserve import task as tasks
from pulumi_skyserve.about import VERSION
from pulumi_skyserve.client.errors import NeverStartedError
from pulumi_skyserve.client.interface import Controller, MetricsSource
from pulumi_skyserve.metrics import families, parallel_reads, status
from pulumi_skyserve.metrics.costs import Costs
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.pricing.prices import Prices

_SERVICES, _POOLS, _OWN = "the services", "the pools", "the controller's own metrics"


class Collector:
    """A prometheus-client collector. With no `services` it watches every service and pool."""

    def __init__(
        self, controller: Controller, services: Sequence[str] = (), prices: Prices | None = None
    ) -> None:
        self._controller = controller
        self._costs = Costs(controller, prices or Prices("off"))
        self._names = sorted(set(services))
        readers: dict[str, Callable[[float], Any]] = {
            _SERVICES: functools.partial(_listing, controller, "service", self._names),
            _POOLS: functools.partial(_listing, controller, "pool", self._names),
        }
        if isinstance(controller, MetricsSource):
            readers[_OWN] = functools.partial(_own_metrics, controller)
        self._readers = parallel_reads.Readers(readers)

    def collect(self, seconds: float = parallel_reads.DEADLINE_SECONDS) -> list[Metric]:
        started = time.monotonic()
        answers = self._readers.read(seconds)
        # With half of a listing, the other half's services would look deleted.
        answered = _SERVICES in answers and _POOLS in answers
        up = families.gauge("controller_up", "1 if the controller answered.", "controller")
        up.add_metric([str(self._controller.address)], answered)
        build = families.gauge("exporter_build_info", "The exporter's version.", "version")
        build.add_metric([VERSION], 1)
        found: list[Metric] = [up, build]
        if answered:
            # SkyPilot lets a pool share a service's name, and a series can't be there twice.
            seen = {each.name: each for each in (*answers[_POOLS], *answers[_SERVICES])}
            found.append(self._presence(seen))
            found += status.describe(seen.values(), self._controller.abilities.provisions)
            found += _only(seen, answers.get(_OWN, ()))
            found += self._costs.collect(seen.values(), started + seconds - time.monotonic())
        duration = families.gauge("scrape_duration_seconds", "Time taken to collect all this.")
        duration.add_metric([], time.monotonic() - started)
        return [*found, duration]

    def _presence(self, seen: Container[str]) -> Metric:
        family = families.gauge("service_present", "1 if a named service exists.", "service")
        for name in self._names:
            family.add_metric([name], name in seen)
        return family


def _listing(
    controller: Controller, kind: tasks.Kind, names: Sequence[str], seconds: float
) -> list[Snapshot]:
    """Those with these names, or with no names all. A controller that never started has none."""
    try:
        return controller.status(kind, names or None, seconds)
    except NeverStartedError:
        return []


def _own_metrics(source: MetricsSource, seconds: float) -> list[Metric]:
    return list(parser.text_string_to_metric_families(source.metrics(seconds)))


def _only(services: Container[str], own: Iterable[Metric]) -> Iterable[Metric]:
    for family in own:
        family.samples = [
            sample
            for sample in family.samples
            if "service" not in sample.labels or sample.labels["service"] in services
        ]
        yield family
