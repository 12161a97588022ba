"""Whether a canary has passed, with no I/O. `docs/reference/canary-verdict.md` gives the method.

evidence = fold(Evidence(), batch, canary)  # And so on, for each batch.
verdict = judge(evidence, canary, elapsed_seconds)
"""

import dataclasses
import math
from typing import Literal

from pulumi_skyserve.lifecycle.canary import e_values
from pulumi_skyserve.lifecycle.canary.evidence import (
    LEAST_TIMED,
    SLOW_TOLERANCE,
    Evidence,
    Side,
    fold,
)
from pulumi_skyserve.model.canary import Canary

__all__ = ["Evidence", "Side", "Verdict", "fold", "judge", "requests_needed"]

Decision = Literal["pass", "fail", "undecided", "continue"]
Cause = Literal["errors", "slowness", "time_up", "thin_traffic"]

#: Either harm fails a version, so each has half of the 5%. A pass needs both safeties.
_HARM, _SAFETY = 40, 20
#: The harm of one failed request on the canary, at a share of a half, is just over this.
_SUSPECT = 1.5
#: However badly the live version does, the canary must have answered this many.
_LEAST_SUCCESSES = 20
#: A queue starts empty, so it must also have answered this many for each that is open.
_LEAST_TURNOVERS = 5
#: The rate of traffic is not judged on less.
_LEAST_RATE_SECONDS = 60

_REASONS: dict[Cause | None, str] = {
    "errors": "fails more requests than the live version",
    "slowness": "is slower than the live version by more than `max_slowdown` allows",
    "time_up": "reached no verdict within `max_seconds`",
    "thin_traffic": "has too little traffic for a verdict within `max_seconds`",
}


@dataclasses.dataclass(frozen=True)
class Verdict:
    decision: Decision
    """The caller applies `Canary.undecided` to `undecided`."""
    cause: Cause | None
    """Why it failed or is undecided."""
    canary: Side
    live: Side
    conversations: int = 0

    @property
    def counts(self) -> str:
        """Both sides' counts and times, for a progress line."""
        text = f"canary: {self.canary}; live: {self.live}"
        return f"{text}; conversations: {self.conversations:,}" if self.conversations else text

    def __str__(self) -> str:
        state = "passed" if self.decision == "pass" else "has no verdict yet"
        return f"the canary {_REASONS.get(self.cause, state)} ({self.counts})"


def judge(evidence: Evidence, canary: Canary, elapsed_seconds: float) -> Verdict:
    """It may be asked after every batch. The first decision other than `continue` stands."""
    decision, cause = _decide(evidence, canary, elapsed_seconds)
    conversations = len(evidence.error_conversations.first_requests)
    return Verdict(decision, cause, evidence.canary, evidence.live, conversations)


def requests_needed(share: float, max_error_increase: float) -> int:
    """About how many requests or conversations a pass needs on both sides, if none fails."""
    for_slowness = LEAST_TIMED / (1 - share) + _successes_needed(SLOW_TOLERANCE) / share
    return math.ceil(max(_successes_needed(max_error_increase) / share, for_slowness))


def _successes_needed(tolerance: float) -> int:
    return max(e_values.successes_needed(tolerance, _SAFETY), _LEAST_SUCCESSES)


def _decide(evidence: Evidence, canary: Canary, elapsed: float) -> tuple[Decision, Cause | None]:
    if evidence.error_harm.reaches(_HARM):
        return "fail", "errors"
    if evidence.slow_harm.reaches(_HARM):
        return "fail", "slowness"
    if (
        evidence.canary.succeeded >= max(_LEAST_SUCCESSES, _LEAST_TURNOVERS * evidence.canary.open)
        and evidence.error_safety.reaches(_SAFETY)
        and evidence.slow_safety.reaches(_SAFETY)
    ):
        return "pass", None
    if elapsed >= canary.max_seconds:
        return "undecided", "time_up"
    if _is_too_thin(evidence, canary, elapsed):
        return "undecided", "thin_traffic"
    return "continue", None


def _is_too_thin(evidence: Evidence, canary: Canary, elapsed: float) -> bool:
    if elapsed < max(_LEAST_RATE_SECONDS, canary.max_seconds / 10):
        return False
    if evidence.error_harm.reaches(_SUSPECT) or evidence.slow_harm.reaches(_SUSPECT):
        return False  # A failure needs few requests, and giving up might let the version through.
    seen = evidence.draws
    highest_rate = (seen + 3 * math.sqrt(seen) + 3) / elapsed
    needed = _successes_needed(canary.max_error_increase)
    if evidence.live.failed:  # Each of those is evidence for the canary.
        needed = _LEAST_SUCCESSES
    return (seen + highest_rate * (canary.max_seconds - elapsed)) * evidence.share < needed
