"""The metrics of what the running replicas cost."""

import collections
from collections.abc import Iterable

from prometheus_client.metrics_core import Metric

from pulumi_skyserve import exposition
from pulumi_skyserve.lifecycle import machines
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.pricing.prices import Prices


def describe(snapshots: Iterable[Snapshot], controller: str, prices: Prices) -> list[Metric]:
    """A version gets no cost if any replica's price is unknown, as a partial sum would mislead."""
    labels = ("controller", "service", "version")
    cost = exposition.gauge("cost_dollars_per_hour", "What the replicas' machines cost.", *labels)
    unpriced = exposition.gauge("replicas_unpriced", "Replicas whose price is unknown.", *labels)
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
