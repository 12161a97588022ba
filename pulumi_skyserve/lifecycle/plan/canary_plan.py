"""What a plan says of its canary."""

from pulumi_skyserve.lifecycle.canary.verdict import requests_needed
from pulumi_skyserve.lifecycle.plan import hold_size
from pulumi_skyserve.lifecycle.plan.sizes import Transition, counted, is_fixed

#: A canary's replica that has this many times a live one's load may well fail as slow.
_OVERLOAD = 2


def lines(change: Transition) -> list[str]:
    canary = change.canary
    assert canary is not None
    if not change.is_known:
        return [f"canary: for at most {_time(canary.max_seconds)}; its size is not known yet"]
    live = _live_count(change)
    share, used = hold_size.canary_share(canary, live), _used(change)
    needed = requests_needed(share, canary.max_error_increase)
    if hold_size.baseline_replicas(share, live, used):
        needed = round(requests_needed(0.5, canary.max_error_increase) / (2 * share))
    beside = "" if is_fixed(change.new.task) else f" (when beside {counted(live, 'live one')})"
    unit = "conversations" if change.new.options.route.affinity else "requests"
    return [
        f"canary: {percent(share)} of the {unit} go to "
        f"{counted(used, 'new replica')}{beside}, for at most "
        f"{_time(canary.max_seconds)}; a pass needs about {needed:,} {unit} in all"
    ]


def warnings(change: Transition) -> list[str]:
    if not (change.canary and change.is_known):
        return []
    load = hold_size.canary_load(change.canary, _live_count(change)) / _used(change)
    if load < _OVERLOAD:
        return []
    return [
        f"each of the canary's replicas gets {load:.3g} times a live one's load, so it may fail "
        "as slow. Lower `share`"
    ]


def percent(fraction: float) -> str:
    return f"{100 * fraction:.3g}%"


def _live_count(change: Transition) -> int:
    assert change.before is not None
    ended = change.tried if change.makes_room and change.overlap != "service" else 0
    return max(1, change.before.scaling.least - ended)


def _used(change: Transition) -> int:
    assert change.canary is not None
    return max(1, min(change.tried, hold_size.canary_replicas(change.canary, _live_count(change))))


def _time(seconds: float) -> str:
    return f"{seconds:g} s" if seconds % 60 else f"{seconds / 60:g} min"
