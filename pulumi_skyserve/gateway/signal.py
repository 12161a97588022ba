"""How many cheap requests make SkyServe's autoscaler want the right count. It does no I/O.

The autoscaler divides the rate of the last minute by `target_qps_per_replica`, and rounds up. So a
load is counted in replicas here, unrounded, and the rates of several gateways add up.
"""

import dataclasses
import math

from pulumi_skyserve.model import scaling

#: The autoscaler counts the requests of this long.
WINDOW_SECONDS = 60
#: A service that is in use gets at least one request in each window, however small its load.
_KEEP_AWAKE_SECONDS = 50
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


class Signal:
    """What one gateway sends for one service."""

    def __init__(self) -> None:
        #: The replicas that this gateway's own traffic needed in the last sample.
        self.load = 0.0
        self._owed = 0.0
        self._quiet_seconds, self._is_used = math.inf, False
        self._uncounted, self._top_up = _Shortfall(), _Shortfall()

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

        self._owed = min(
            self._owed + added * targets.qps * seconds, targets.full_rate * WINDOW_SECONDS
        )
        self._is_used |= bool(sample.new or sample.open)
        self._quiet_seconds += seconds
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
