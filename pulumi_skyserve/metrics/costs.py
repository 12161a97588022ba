"""The metrics of what the running replicas cost."""

import collections
import dataclasses
import time
from collections.abc import Iterable

from prometheus_client.metrics_core import Metric

from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.lifecycle import machines
from pulumi_skyserve.metrics import families, sources
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.pricing import sources as catalogs
from pulumi_skyserve.pricing.prices import Prices

_LOOK_AGAIN_SECONDS = 900
#: Pricing is quick once a catalog has been read. Until then, a scrape waits no longer than this.
_WAIT_SECONDS = 2


class Costs:
    """A catalog that is slow to come delays these metrics, and no others."""

    def __init__(self, controller: Controller, prices: Prices) -> None:
        self._controller = str(controller.address)
        self._prices = dataclasses.replace(prices, rented=controller.abilities.provisions)
        self._snapshots: list[Snapshot] = []
        self._priced = sources.Source(
            "the prices", lambda: describe(self._snapshots, self._controller, self._prices)
        )
        self._looked_at = time.monotonic()

    def collect(self, snapshots: Iterable[Snapshot], seconds: float) -> list[Metric]:
        if time.monotonic() > self._looked_at + _LOOK_AGAIN_SECONDS:
            self._looked_at = time.monotonic()
            catalogs.look_again()
        self._snapshots = list(snapshots)
        sources.refresh([self._priced], min(seconds, _WAIT_SECONDS))
        return self._priced.current or []


def describe(snapshots: Iterable[Snapshot], controller: str, prices: Prices) -> list[Metric]:
    """A version with a replica of unknown price has no cost, since a part would mislead."""
    labels = ("controller", "service", "version")
    cost = families.gauge("cost_dollars_per_hour", "What the replicas' machines cost.", *labels)
    unpriced = families.gauge("replicas_unpriced", "Replicas whose price is unknown.", *labels)
    for seen in snapshots:
        amounts = collections.defaultdict(list)
        for cluster in machines.billed(seen, prices):
            amounts[cluster.row.version].append(cluster.dollars(prices))
        for version, each in amounts.items():
            values = [controller, seen.name, str(version)]
            unpriced.add_metric(values, each.count(None))
            if None not in each:
                cost.add_metric(values, round(sum(filter(None, each)), 6))
    return [cost, unpriced]
