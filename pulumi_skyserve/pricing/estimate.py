"""What a whole service or pool costs, given the price of its machines."""

import dataclasses

from pulumi_skyserve import task as tasks
from pulumi_skyserve.pricing.money import Span
from pulumi_skyserve.pricing.prices import Prices
from pulumi_skyserve.task.views import Scaling


@dataclasses.dataclass(frozen=True)
class Estimate:
    """Dollars an hour. The figures are None if the price is unknown."""

    #: From the minimum count on the cheapest machines to the maximum on the most expensive.
    span: Span | None = None
    #: At the minimum count, on the machines that SkyPilot tries first.
    at_minimum: float | None = None
    #: The most at any moment, as when on-demand replicas stand in for spot ones that are starting.
    peak: float | None = None
    assumptions: tuple[str, ...] = ()
    #: Why candidates have no price. If there are figures, they leave those candidates out.
    unpriced: tuple[str, ...] = ()


def of(task: tasks.Task, prices: Prices, counts: Scaling | None = None) -> Estimate:
    """With `counts`, those are priced in place of the task's own."""
    scaling = counts or task.scaling
    is_spot = any(candidate.get("use_spot") for candidate in task.candidates)
    falls_back = is_spot and (scaling.base_on_demand or scaling.dynamic_on_demand)
    primary = prices.quote(task, is_spot)
    fallback = prices.quote(task, False) if falls_back else primary
    unpriced = tuple(dict.fromkeys([*primary.unpriced, *fallback.unpriced]))
    primary_span, fallback_span = primary.span, fallback.span
    if primary_span is None or fallback_span is None:
        return Estimate(unpriced=unpriced)

    def total(primary_count: int, fallback_count: int) -> Span:
        return (primary_span * primary_count + fallback_span * fallback_count) * task.num_nodes

    # Each pair counts the primary replicas, and the on-demand ones that spot replicas fall back to.
    base = scaling.base_on_demand
    least = (max(0, scaling.least - base), min(base, scaling.min_replicas))
    most = (max(0, scaling.most - base), min(base, scaling.max_replicas))
    all_preempted = (scaling.most - scaling.max_replicas, scaling.max_replicas)
    dearest = [most, all_preempted] if scaling.dynamic_on_demand else [most]
    likely = (primary.likely or 0) * least[0] + (fallback.likely or 0) * least[1]
    stand_ins = scaling.fallback_replicas if prices.rented else 0
    return Estimate(
        span=Span(total(*least).low, max(total(*counts).high for counts in dearest)),
        at_minimum=round(likely * task.num_nodes, 6),
        peak=total(most[0], most[1] + stand_ins).high,
        assumptions=tuple(dict.fromkeys([*primary.assumptions, *fallback.assumptions])),
        unpriced=unpriced,
    )
