"""The p90 of times to the first byte, some of which are only known to exceed a wait."""

import collections
import dataclasses
import math
from collections.abc import Iterable, Mapping

#: Each bucket's upper bound is 2% above the last, so a day's range takes about 900 of them.
_LOG_STEP = math.log(1.02)
_SHORTEST_SECONDS = 0.001


@dataclasses.dataclass(frozen=True)
class P90:
    seconds: float
    is_lower_bound: bool = False
    """Too many requests have had no first byte to say more."""

    def __str__(self) -> str:
        time = f"{self.seconds:.1f} s" if self.seconds >= 1 else f"{self.seconds * 1000:.0f} ms"
        return f"over {time}" if self.is_lower_bound else time


@dataclasses.dataclass(frozen=True)
class Histogram:
    answered: Mapping[int, int] = dataclasses.field(default_factory=dict)
    censored: Mapping[int, int] = dataclasses.field(default_factory=dict)
    """Waits that had no first byte."""

    @property
    def count(self) -> int:
        return sum(self.answered.values()) + sum(self.censored.values())

    def plus(self, answered: Iterable[float], censored: Iterable[float]) -> "Histogram":
        return Histogram(_added(self.answered, answered), _added(self.censored, censored))

    def p90(self) -> P90 | None:
        """The Kaplan-Meier estimate. The answers alone would flatter: the quick ones come first."""
        at_risk, surviving = self.count, 1.0
        if not at_risk:
            return None
        for bucket in sorted({*self.answered, *self.censored}):
            answered = self.answered.get(bucket, 0)
            surviving *= 1 - answered / at_risk
            if surviving < 0.1 + 1e-9:
                return P90(math.exp(bucket * _LOG_STEP))
            at_risk -= answered + self.censored.get(bucket, 0)
        return P90(math.exp((bucket - 1) * _LOG_STEP), is_lower_bound=True)


def _added(buckets: Mapping[int, int], times: Iterable[float]) -> Mapping[int, int]:
    new = [math.ceil(math.log(max(time, _SHORTEST_SECONDS)) / _LOG_STEP) for time in times]
    if not new:
        return buckets
    total = collections.Counter(buckets)
    total.update(new)
    return total
