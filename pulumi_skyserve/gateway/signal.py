"""How many cheap requests make SkyServe's autoscaler want the right count. It does no I/O.

The autoscaler divides the rate of the last minute by `target_qps_per_replica`, and rounds up. So a
load is counted in replicas here, unrounded, and the rates of several gateways add up.
"""

import collections
import dataclasses
import math

from pulumi_skyserve.model import scaling

#: The autoscaler counts the requests of this long.
WINDOW_SECONDS = 60
#: A service that is in use gets at least one request in each window, however small its load.
_KEEP_AWAKE_SECONDS = 50
#: How long a count takes to reach the autoscaler, and its decision to come back, at most.
_LAG_SECONDS = 45
_MOST_GAIN = 1.5
#: Left out of a load, in replicas, so that one of exactly 2 isn't now and then rounded up to 3.
_TOLERANCE = 0.1
#: How far a burst of load may make up for a lull after it, in replicas for one window.
_CARRIED = 0.25


@dataclasses.dataclass(frozen=True)
class Sample:
    """A service's traffic at one gateway."""

    #: The time since the last sample, and the requests that began in it.
    seconds: float
    new: int
    #: The requests that are open or waiting now.
    open: int
    #: The new requests went through the service's own load balancer, which has counted them.
    is_counted: bool = False


@dataclasses.dataclass(frozen=True)
class Targets:
    qps: float
    #: The rate at which the service has its most replicas.
    full_rate: float
    concurrency: float | None = None
    #: The count that the autoscaler has chosen, if the signal should be corrected by that.
    chosen: int | None = None
    upscale_delay_seconds: float = 0

    @property
    def max_replicas(self) -> int:
        return round(self.full_rate / self.qps)


class Signal:
    """What one gateway sends for one service."""

    def __init__(self) -> None:
        #: The replicas that this gateway's own traffic needed in the last sample.
        self.load = 0.0
        self._owed = 0.0
        self._quiet_seconds, self._is_used = math.inf, False
        self._uncounted, self._top_up = _Shortfall(), _Shortfall()
        self._gain = _Gain()

    def step(self, sample: Sample, targets: Targets, scheduled: int = 0, others: float = 0) -> int:
        """Return how many requests to send now. `others` is the load of the other gateways."""
        seconds, by_rate = sample.seconds, sample.new / sample.seconds / targets.qps
        counted = by_rate if sample.is_counted else 0
        wanted = 0 if targets.qps == scaling.SUPPLIED_QPS else by_rate
        if targets.concurrency:
            wanted = sample.open / targets.concurrency
            wanted -= _TOLERANCE * min(1, wanted)
        added = self._uncounted.of(wanted - counted, seconds)
        self.load = counted + added
        # Half a replica less is rounded up to the count, with room for error on both sides.
        added += self._top_up.of(scheduled - 0.5 - self.load - others, seconds) if scheduled else 0
        added *= self._gain.of(counted + added + others, seconds, targets)

        self._owed = min(
            self._owed + added * targets.qps * seconds, targets.full_rate * WINDOW_SECONDS
        )
        self._quiet_seconds += seconds
        if self._quiet_seconds > WINDOW_SECONDS - _KEEP_AWAKE_SECONDS:
            self._is_used |= bool(sample.new or sample.open)
        count = min(math.floor(round(self._owed, 6)), math.ceil(2 * targets.full_rate * seconds))
        self._owed -= count
        if count or counted:
            self._quiet_seconds, self._is_used = 0, False
        elif self._is_used and self._quiet_seconds >= _KEEP_AWAKE_SECONDS:
            self._quiet_seconds, self._is_used, count = 0, False, 1
        return count

    def undelivered(self) -> None:
        """Note that a request was lost, which may have been the one to wake the service."""
        self._quiet_seconds = math.inf


class _Shortfall:
    """What a count lacks. A small surplus is carried on, or uneven traffic would be overcounted."""

    def __init__(self) -> None:
        self._surplus = 0.0

    def of(self, replicas: float, seconds: float) -> float:
        lacking = replicas * seconds - self._surplus
        self._surplus = min(max(0, -lacking), _CARRIED * WINDOW_SECONDS)
        return max(0, lacking) / seconds


class _Gain:
    """Makes up for the requests that SkyServe's load balancer drops from its count.

    It drops those that arrive while it reports to its controller, which a busy one takes long over.
    The autoscaler has counted at most what it chose, so the gain never exceeds the true loss.
    """

    def __init__(self) -> None:
        self._value, self._needed = 1.0, 0
        #: The length of each sample in the last window, and the replicas that it asked for.
        self._window: collections.deque[tuple[float, float]] = collections.deque()
        #: For how long the autoscaler has chosen too few, and the least that was asked meanwhile.
        self._short_seconds, self._least = 0.0, math.inf

    def of(self, replicas: float, seconds: float, targets: Targets) -> float:
        self._window.append((seconds, replicas))
        while sum(each for each, _ in self._window) > WINDOW_SECONDS + seconds / 2:
            self._window.popleft()
        asked = sum(length * count for length, count in self._window) / WINDOW_SECONDS
        asked, chosen = min(asked, targets.max_replicas), targets.chosen or 0
        needed = math.ceil(asked)
        if needed != self._needed or not chosen:
            self._short_seconds, self._least, self._needed = 0, math.inf, needed
        if chosen > needed:
            self._value = 1
        elif 0 < chosen < needed:
            self._short_seconds += seconds
            self._least = min(self._least, asked)
            if self._short_seconds > targets.upscale_delay_seconds + _LAG_SECONDS:
                self._value = min(self._value * self._least / chosen, _MOST_GAIN)
                self._short_seconds, self._least = -WINDOW_SECONDS, math.inf
        return self._value
