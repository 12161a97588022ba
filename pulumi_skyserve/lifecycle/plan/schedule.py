"""What a plan says of a service's schedule, and what the schedule costs."""

import dataclasses

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.plan.sizes import counted
from pulumi_skyserve.model.scaling import SUPPLIED_QPS, Scaling
from pulumi_skyserve.pricing import estimate
from pulumi_skyserve.pricing.money import Span
from pulumi_skyserve.pricing.prices import Prices

_WEEK_HOURS = 7 * 24


def mean_cost(task: tasks.Task, scaling: Scaling | None, prices: Prices) -> Span | None:
    """Dollars an hour over a week, from no traffic to the most that it scales for."""
    total = Span()
    for (least, most), fraction in _ranges(task, scaling).items():
        counts = dataclasses.replace(task.scaling, min_replicas=least, max_replicas=most)
        if (span := estimate.of(task, prices, counts).span) is None:
            return None
        total += span * fraction
    return total


def lines(new: Desired) -> list[str]:
    scaling = new.options.scaling
    if not (scaling and scaling.schedule) or new.unknown.keys() & {"replica_policy", "task_file"}:
        return []
    parts = [
        f"{counted(least + new.task.scaling.num_overprovision, 'replica')} for "
        f"{round(fraction * _WEEK_HOURS, 1):g} h"
        for (least, _), fraction in sorted(_ranges(new.task, scaling).items(), reverse=True)
        if least
    ]
    return [f"schedule: each week, at least {', '.join(parts)} ({scaling.timezone})"]


def warnings(new: Desired) -> list[str]:
    windows = new.options.scaling.schedule if new.options.scaling else ()
    highest = max((each.min_replicas for each in windows), default=0)
    most = new.task.scaling.max_replicas
    if highest <= most or new.unknown:
        return []
    return [f"the schedule asks for {highest} replicas, but gets {most}, which is max_replicas"]


def _ranges(task: tasks.Task, scaling: Scaling | None) -> dict[tuple[int, int], float]:
    """The fraction of a week in which the count stays within each range."""
    limits = task.scaling
    if scaling is None:
        return {(limits.min_replicas, limits.max_replicas): 1}
    follows_load = scaling.target_concurrency or limits.target_qps_per_replica != SUPPLIED_QPS
    found: dict[tuple[int, int], float] = {}
    for count, fraction in scaling.week().items():
        least = min(max(count, limits.min_replicas), limits.max_replicas)
        most = limits.max_replicas if follows_load else min(max(least, 1), limits.max_replicas)
        found[least, most] = found.get((least, most), 0) + fraction
    return found
