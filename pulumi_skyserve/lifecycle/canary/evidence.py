"""Folds what gateways report into totals. They grow only with open requests and conversations."""

import collections
import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pulumi_skyserve.lifecycle.canary.e_values import Harm, Safety
from pulumi_skyserve.lifecycle.canary.latency import P90, Histogram
from pulumi_skyserve.lifecycle.canary.trials import Conversations, Trials
from pulumi_skyserve.model.canary import Canary, Observation

#: The rise in the fraction of slow requests that must be ruled out.
SLOW_TOLERANCE = 0.05
#: A slowdown under this passes, whatever its ratio.
_NOISE_SECONDS = 0.02
#: The live version's p90 is used once it rests on this many requests.
LEAST_TIMED = 20
#: After this long, a lower bound on it will do: a live version that hangs can't block its fix.
_P90_WAIT_SECONDS = 60
#: Both are chosen by simulation. A queue's busy period does not grow with a replica's slots.
_BUNCH_PER_OPEN, _LONGEST_BUNCH = 6, 16
#: A conversation that began before the canary finds nothing of itself in a new replica's cache. So
#: for this long, or a tenth of `max_seconds`, a conversation's first request is not timed.
_WARM_UP_SECONDS = 120


@dataclasses.dataclass(frozen=True)
class Side:
    """The requests of the canary, or of the live version."""

    succeeded: int = 0
    failed: int = 0
    left: int = 0
    open: int = 0
    p90: P90 | None = None
    """Of the time to the first byte."""

    @property
    def requests(self) -> int:
        return self.succeeded + self.failed + self.left + self.open

    def __str__(self) -> str:
        text = f"{self.failed:,} of {self.requests:,} failed"
        return f"{text}, p90 {self.p90}" if self.p90 else text


class _Open(NamedTuple):
    last: Observation
    live_p90: float | None
    """What its time is judged by. None once it has been, or if there was none when it began."""


@dataclasses.dataclass(frozen=True)
class Evidence:
    """What a canary has shown so far. It starts as `Evidence()`."""

    canary: Side = Side()
    live: Side = Side()
    error_harm: Harm = dataclasses.field(default_factory=Harm)
    error_safety: Safety = dataclasses.field(default_factory=Safety)
    slow_harm: Harm = dataclasses.field(default_factory=Harm)
    slow_safety: Safety = dataclasses.field(default_factory=Safety)
    error_conversations: Conversations = dataclasses.field(default_factory=Conversations)
    slow_conversations: Conversations = dataclasses.field(default_factory=Conversations)
    draws: int = 0
    """How often a side was drawn: once for each conversation, and for each other request."""
    share: float = 0.5
    """That of the latest report."""
    seconds: float = 0
    """When the latest request began."""
    batches: int = 0
    concurrency: float = 0
    """The mean of how many requests a canary like the live version would have open."""
    canary_times: Histogram = dataclasses.field(default_factory=Histogram)
    live_times: Histogram = dataclasses.field(default_factory=Histogram)
    open: Mapping[str, _Open] = dataclasses.field(default_factory=dict)


def fold(evidence: Evidence, observations: Iterable[Observation], canary: Canary) -> Evidence:
    """Add a batch. An open request that it leaves out stays as it was last reported."""
    # With a share of 0 or 1, nothing was left to chance.
    batch = {seen.id: seen for seen in observations if 0 < seen.share < 1}
    if not batch:
        return evidence
    unreported = [entry.last for key, entry in evidence.open.items() if key not in batch]
    requests = [*unreported, *batch.values()]
    new, new_times, _ = _side(evidence, [seen for seen in requests if seen.to_canary], True)
    live, live_times, timed = _side(
        evidence, [seen for seen in requests if not seen.to_canary], False
    )
    seconds = max(evidence.seconds, *(seen.began for seen in requests))
    p90_now = _usable_p90(live, timed, seconds)
    share = requests[-1].share
    odds = share / (1 - share)
    batches = evidence.batches + 1
    concurrency = evidence.concurrency + (live.open * odds - evidence.concurrency) / batches
    bunch = _bunch_size(concurrency, per_second=live.requests * odds / max(seconds, 1))

    errors = Trials(evidence.error_conversations, weight=1)
    slowness = Trials(evidence.slow_conversations, weight=1 / bunch)
    warm_at = min(_WARM_UP_SECONDS, canary.max_seconds / 10)
    still_open, draws = {}, evidence.draws
    for seen in requests:
        if seen.id in evidence.open:
            live_p90 = evidence.open[seen.id].live_p90
        else:
            is_draw = errors.is_first(seen)
            draws += is_draw
            live_p90 = None if seen.conversation and is_draw and seen.began < warm_at else p90_now
        if seen.outcome == "open":
            errors.add_open(seen)
        elif seen.outcome != "left":
            errors.add(seen, seen.outcome == "failed")
        if live_p90 is not None:
            slow = _is_slow(seen, live_p90, canary)
            if slow is not None:
                slowness.add(seen, slow)
                live_p90 = None
            elif seen.outcome == "open":
                slowness.add_open(seen)
        if seen.outcome == "open":
            still_open[seen.id] = _Open(seen, live_p90)

    return Evidence(
        canary=new,
        live=live,
        error_harm=evidence.error_harm.plus(errors.for_harm),
        error_safety=evidence.error_safety.plus(
            errors.ended, errors.open, canary.max_error_increase
        ),
        slow_harm=evidence.slow_harm.plus(slowness.for_harm),
        slow_safety=evidence.slow_safety.plus(slowness.ended, slowness.open, SLOW_TOLERANCE),
        error_conversations=errors.conversations,
        slow_conversations=slowness.conversations,
        draws=draws,
        share=share,
        seconds=seconds,
        batches=batches,
        concurrency=concurrency,
        canary_times=new_times,
        live_times=live_times,
        open=still_open,
    )


def _side(
    evidence: Evidence, requests: list[Observation], is_canary: bool
) -> tuple[Side, Histogram, int]:
    """A side's new totals, its times, and how many requests its p90 rests on."""
    side = evidence.canary if is_canary else evidence.live
    times = evidence.canary_times if is_canary else evidence.live_times
    answered, abandoned, waiting = [], [], []
    for seen in requests:
        earlier = evidence.open.get(seen.id)
        if seen.outcome == "failed" or (earlier and earlier.last.first_byte_seconds is not None):
            continue  # A quick error is no quick answer, and no request is timed twice.
        if seen.first_byte_seconds is not None:
            answered.append(seen.first_byte_seconds)
        elif seen.outcome == "open":
            waiting.append(seen.waited_seconds)
        elif seen.outcome == "left":
            abandoned.append(seen.waited_seconds)
        else:
            answered.append(seen.waited_seconds)
    times = times.plus(answered, abandoned)
    with_waiting = times.plus((), waiting)
    outcomes = collections.Counter([seen.outcome for seen in requests])
    side = Side(
        succeeded=side.succeeded + outcomes["succeeded"],
        failed=side.failed + outcomes["failed"],
        left=side.left + outcomes["left"],
        open=outcomes["open"],
        p90=with_waiting.p90(),
    )
    return side, times, with_waiting.count


def _usable_p90(live: Side, timed: int, seconds: float) -> float | None:
    if live.p90 is None or timed < LEAST_TIMED:
        # Any answer is quicker than those of a live version that only fails.
        return math.inf if live.failed >= LEAST_TIMED else None
    if live.p90.is_lower_bound and seconds < _P90_WAIT_SECONDS:
        return None
    return live.p90.seconds


def _bunch_size(concurrency: float, per_second: float) -> float:
    """How many of the canary's slow requests one queue, or one pause of a second, could explain.

    It goes by the live version's load, or a canary that hangs would discount its own evidence.
    """
    return max(min(1 + _BUNCH_PER_OPEN * concurrency, _LONGEST_BUNCH), per_second)


def _is_slow(seen: Observation, live_p90: float, canary: Canary) -> bool | None:
    """Whether it went without an answer for too long. None if that is not known."""
    if seen.outcome == "failed":
        return True  # Or a side that fails at once would have fewer slow requests for it.
    limit = live_p90
    if seen.to_canary:
        limit = max(live_p90 * canary.max_slowdown, live_p90 + _NOISE_SECONDS)
    if seen.first_byte_seconds is not None:
        return seen.first_byte_seconds > limit
    if seen.outcome == "succeeded":  # It had no body.
        return seen.waited_seconds > limit
    if seen.outcome == "left":
        limit = live_p90  # Or a client's short timeout would hide a canary that hangs.
    return True if seen.waited_seconds > limit else None
