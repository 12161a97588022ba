"""What a plan costs, and whether `max_cost_per_hour` and `max_gpus` (its ceilings) allow it."""

import bisect
import contextlib
import dataclasses
from collections.abc import Callable, Iterator

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.plan import schedule, sizes
from pulumi_skyserve.lifecycle.plan.describe import Description
from pulumi_skyserve.lifecycle.plan.sizes import Transition
from pulumi_skyserve.model import hold
from pulumi_skyserve.pricing import estimate, money
from pulumi_skyserve.pricing.catalog import UnpricedError
from pulumi_skyserve.pricing.prices import Prices

_LEFT_OUT = "disks, traffic and the controller are left out"
_NAME_A_PRICE = "Name a price in skyserve:gpu_prices, or a catalog in skyserve:price_catalog"
#: Allows for rounding in a sum of floats.
_TOLERANCE = 1e-6


def priced(description: Description, config: Prices) -> Description:
    """Add the cost and the ceilings' warnings. It raises if a ceiling refuses the plan."""
    change = description.transition
    warnings = [*description.warnings, *_ceilings(change, config)]
    headline, lines = _cost_lines(change, config) if _shows_cost(change, config) else ("", [])
    summary = f"{description.summary}; {headline}" if headline else description.summary
    return Description(summary, warnings, change, [*description.details, *lines])


def at_minimum(desired: Desired, config: Prices) -> float | None:
    return estimate.of(desired.task, _on_controller(desired, config)).at_minimum


def of_delete(was: Desired, live: tasks.Task, config: Prices) -> str | None:
    prices = _on_controller(was, config)
    span = estimate.of(live, prices).span
    mean = schedule.mean_cost(live, was.options.scaling, prices)
    if span is None or mean is None:
        return None
    saved = money.monthly_change(mean, money.Span())
    return f"delete: {money.change(span, money.Span())}, {saved} a month"


def _on_controller(desired: Desired, config: Prices) -> Prices:
    return dataclasses.replace(config, rented=desired.capabilities.provisions)


def _shows_cost(change: Transition, config: Prices) -> bool:
    if "controller" in change.new.unknown:
        return False
    prices = _on_controller(change.new, config)
    return any(prices.applies_to(task) for phase in change.phases for task in phase)


def _cost_lines(change: Transition, config: Prices) -> tuple[str, list[str]]:
    """What to add to the summary, and the lines below it."""
    if not change.is_known:
        return "", ["cost: not known yet"]
    prices = _on_controller(change.new, config)
    after = estimate.of(change.new.task, prices)
    before = estimate.of(change.before, prices) if change.before else None
    was = before.span if before else money.Span()
    both = [each for each in (before, after) if each]
    unpriced = "; ".join(dict.fromkeys(reason for each in both for reason in each.unpriced))
    if after.span is None and not (before and before.span):
        return "", [f"cost: unknown, as {unpriced}"]
    parts = []
    if was and after.span:
        peak = _peak(change, lambda task: estimate.of(task, prices).peak or 0)
        parts += [_monthly(change, prices), f"peak {money.dollars(peak)}/h"]
    if change.canary and after.span:
        tried = estimate.of(hold.holding(change.new.task, change.tried), prices).peak or 0
        extra = money.dollars(tried * change.canary.max_seconds / 3600)
        parts.append(f"the canary adds at most {extra}")
    if unpriced:
        parts.append(f"partly unknown, as {unpriced}")
    assumptions = dict.fromkeys(text for each in both for text in each.assumptions)
    lines = [f"cost: {'; '.join(parts)}", f"assumed: {'; '.join(assumptions)}; {_LEFT_OUT}"]
    return money.change(was, after.span), lines


def _monthly(change: Transition, prices: Prices) -> str:
    was, now = change.scaling_before, change.new.options.scaling
    before = schedule.mean_cost(change.before, was, prices) if change.before else None
    after = schedule.mean_cost(change.new.task, now, prices)
    text = f"{money.monthly_change(before or money.Span(), after or money.Span())} a month"
    return (
        f"{text}, by the schedule" if any(each and each.schedule for each in (was, now)) else text
    )


def _peak(change: Transition, measure: Callable[[tasks.Task], float]) -> float:
    return max(sum(map(measure, phase)) for phase in change.phases)


@dataclasses.dataclass(frozen=True)
class _Ceiling:
    name: str
    limit: float
    #: Returns a task's peak cost or GPU count. It raises `UnpricedError` if that is unknown.
    measure: Callable[[tasks.Task], float]
    spell: Callable[[float], str]

    def allows(self, change: Transition) -> bool:
        with contextlib.suppress(UnpricedError):
            return _peak(change, self.measure) <= self.limit + _TOLERANCE
        return False


def _ceilings(change: Transition, config: Prices) -> Iterator[str]:
    options, prices = change.new.options, _on_controller(change.new, config)

    def dollars(task: tasks.Task) -> float:
        found = estimate.of(task, prices)
        if found.unpriced or found.peak is None:
            raise UnpricedError(found.unpriced[0])
        return found.peak

    def gpus(task: tasks.Task) -> float:
        each = max(map(prices.gpus, task.candidates), default=0)
        return change.most(task) * task.num_nodes * each

    ceilings = []
    if options.max_gpus is not None:
        ceilings.append(
            _Ceiling("max_gpus", options.max_gpus, gpus, lambda n: sizes.counted(f"{n:g}", "GPU"))
        )
    if (limit := options.max_cost_per_hour) is not None and prices.applies_to(change.new.task):
        ceilings.append(
            _Ceiling("max_cost_per_hour", limit, dollars, lambda n: f"{money.dollars(n)}/h")
        )
    for ceiling in ceilings:
        if not change.is_known or "controller" in change.new.unknown:
            yield f"{ceiling.name} is applied by `up`, once the size is known"
        elif not ceiling.allows(change):
            yield _exceeded(ceiling, change)


def _exceeded(ceiling: _Ceiling, change: Transition) -> str:
    """Return a warning if the change asks for no more than runs today. Otherwise raise."""
    name, limit, before = ceiling.name, ceiling.spell(ceiling.limit), change.before
    try:
        peak = _peak(change, ceiling.measure)
    except UnpricedError as cause:
        found = f"{name} is {limit}, but the peak is unknown, as {cause}"
        if _adds_no_machine(change):
            return f"{found}. It is let through, since it adds no machine"
        raise SkyServeError(f"{found}. {_NAME_A_PRICE}, or remove {name}.") from None
    found = f"the peak is {ceiling.spell(peak)}, and {name} is {limit}"
    if before and peak <= ceiling.measure(before) + _TOLERANCE:
        return f"{found}. It is let through, since that is no more than today's"
    raise SkyServeError(f"This plan is refused: {found}. {' '.join(_what_fits(ceiling, change))}")


def _adds_no_machine(change: Transition) -> bool:
    before, after = change.before, change.new.task
    if before is None or change.overlap != "nothing" or change.most(after) > change.most(before):
        return False
    return (before.candidates, before.num_nodes) == (after.candidates, after.num_nodes)


def _what_fits(ceiling: _Ceiling, change: Transition) -> Iterator[str]:
    new = change.new

    def fits(desired: Desired) -> bool:
        return ceiling.allows(dataclasses.replace(change, new=desired))

    def fits_an_update(task: tasks.Task) -> bool:
        return ceiling.allows(Transition(task, dataclasses.replace(new, task=task), "replicas"))

    if change.overlap == "replicas":
        options = dataclasses.replace(new.options, max_unavailable=1, update_mode="rolling")
        if fits(dataclasses.replace(new, options=options)):
            yield "It would fit with max_unavailable=1."
        elif not new.capabilities.makes_room:
            yield "max_unavailable won't help, as SkyPilot asks for all the new machines at once."
    largest = _largest_count(new.task, lambda task: fits(dataclasses.replace(new, task=task)))
    noun = sizes.noun(new.task)
    if largest:
        yield f"It would fit with at most {sizes.counted(largest, noun)}."
        if 0 < (later := _largest_count(new.task, fits_an_update)) < largest:
            yield f"A later rolling update would fit with at most {later}."
    elif change.before and change.overlap != "nothing":
        yield f"The old {noun}s run beside the new ones, so scaling down first lowers the peak."
    yield f"To go ahead as it is, raise {ceiling.name}."


def _largest_count(task: tasks.Task, fits: Callable[[tasks.Task], bool]) -> int:
    """The most replicas that the task may ask for. It is 0 if not even one fits."""
    counts = range(1, task.scaling.max_replicas)
    return bisect.bisect_left(counts, True, key=lambda count: not fits(_sized(task, count)))


def _sized(task: tasks.Task, count: int) -> tasks.Task:
    if task.kind == "pool":
        return tasks.Task({**task.document, "pool": {"workers": count}})
    return hold.holding(task, count + task.scaling.num_overprovision)
