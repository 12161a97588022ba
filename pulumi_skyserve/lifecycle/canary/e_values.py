"""Two sequential tests of whether bad requests are more common on the canary.

Each is an e-value: a product of one factor for each request, whose mean is at most 1 if its null
hypothesis holds. By Ville's inequality it then ever reaches `x` with a chance of at most `1/x`,
however often it is looked at. Each is the mean of several products, which are kept as logarithms.
"""

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

Logs = tuple[float, ...]

#: How many times as common bad requests might be on the canary.
_RATIOS = (1.5, 2, 4, 8, 32)
#: How much of the safety a bad request on the canary takes away.
_STAKES = (0.1, 0.25, 0.5, 0.75, 0.95)
_ONE: Logs = (0.0,) * 5


class Trial(NamedTuple):
    """A request, as much of it as a test needs."""

    second: int
    """When it began."""
    to_canary: bool
    share: float
    bad: bool


@dataclasses.dataclass(frozen=True)
class Harm:
    """Evidence against the canary's being as good as the live version."""

    logs: Logs = _ONE

    def plus(self, trials: Mapping[Trial, float]) -> "Harm":
        logs = self.logs
        for trial, weight in trials.items():
            if trial.bad:
                logs = _times(logs, _harm(trial.to_canary, trial.share), weight)
        return Harm(logs)

    def reaches(self, threshold: float) -> bool:
        return _reaches(self.logs, threshold)


@dataclasses.dataclass(frozen=True)
class Safety:
    """Evidence against the canary's being worse by a tolerance.

    Requests count in the order in which they began, and an open one as the worst that it could
    become. Otherwise quick successes would pass a version before its slow failures came in.
    """

    ended: Mapping[int, Logs] = dataclasses.field(default_factory=dict)
    """By the second in which they began. Seconds with no open request between them are merged."""
    open: Mapping[int, Logs] = dataclasses.field(default_factory=dict)

    def plus(
        self, ended: Mapping[Trial, int], still_open: Mapping[Trial, int], tolerance: float
    ) -> "Safety":
        worst = _by_second({}, still_open, tolerance)
        products = _by_second(self.ended, ended, tolerance)
        merged: dict[int, Logs] = {}
        start = None
        for second in sorted({*products, *worst}):
            if start is None or second in worst:
                start = second
            merged[start] = _times(merged.get(start, _ONE), products.get(second, _ONE))
            if second in worst:
                start = None
        return Safety(merged, worst)

    def reaches(self, threshold: float) -> bool:
        """Whether all requests do, or those that began before some open one."""
        logs = _ONE
        for second in sorted(self.ended):
            if second in self.open:
                if _reaches(logs, threshold):
                    return True
                logs = _times(logs, self.open[second])
            logs = _times(logs, self.ended[second])
        return _reaches(logs, threshold)


def successes_needed(tolerance: float, threshold: float) -> int:
    """How many good requests on the canary bring safety to a threshold, if none anywhere is bad."""
    factors = [math.log1p(stake * tolerance) for stake in _STAKES]
    too_few, enough = 0, math.ceil(math.log(threshold) / min(factors))
    while enough - too_few > 1:
        count = (too_few + enough) // 2
        if _reaches(_times(_ONE, factors, count), threshold):
            enough = count
        else:
            too_few = count
    return enough


@functools.lru_cache(maxsize=64)
def _harm(to_canary: bool, share: float) -> Logs:
    """A bad request's likelihood ratio. Between equals it is the canary's with chance `share`."""
    return tuple(math.log((r if to_canary else 1) / (share * r + 1 - share)) for r in _RATIOS)


@functools.lru_cache(maxsize=64)
def _safety(to_canary: bool, share: float, bad: bool, tolerance: float) -> Logs:
    """The gain's mean is `share` times what the rise in bad requests leaves of the tolerance.

    A good request on the live version gains nothing, since it says nothing of the canary.
    """
    gain = tolerance - bad if to_canary else bad * share / (1 - share)
    return tuple(math.log1p(stake * gain) for stake in _STAKES)


def _by_second(
    earlier: Mapping[int, Logs], trials: Mapping[Trial, int], tolerance: float
) -> dict[int, Logs]:
    products = dict(earlier)
    for (second, to_canary, share, bad), count in trials.items():
        factors = _safety(to_canary, share, bad, tolerance)
        products[second] = _times(products.get(second, _ONE), factors, count)
    return products


def _times(logs: Logs, factors: Iterable[float], power: float = 1) -> Logs:
    return tuple([log + power * factor for log, factor in zip(logs, factors, strict=True)])


def _reaches(logs: Logs, threshold: float) -> bool:
    total = threshold * len(logs)
    return max(logs) >= math.log(total) or sum(map(math.exp, logs)) >= total
