"""What a load balancer counts: its metrics, and the demand that the autoscaler follows."""

import bisect
import collections

import msgspec

#: The upper bounds of the histogram of the time to a reply's headers.
BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
WINDOW_SECONDS = 60
_METHODS = frozenset(("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"))


class Counts(msgspec.Struct):
    """A service's traffic metrics. Plain numbers cost a request less than Prometheus's classes."""

    #: The number of requests, by method and class of status, as in "GET 2xx".
    requests: dict[str, int] = msgspec.field(default_factory=lambda: {"GET 2xx": 0})
    #: The histogram has a count for each of `BUCKETS`, and one for longer times.
    buckets: list[int] = msgspec.field(default_factory=lambda: [0] * (len(BUCKETS) + 1))
    seconds: float = 0.0
    streams_open: int = 0
    #: The number of streams that have ended, by who ended them.
    streams_closed: dict[str, int] = msgspec.field(
        default_factory=lambda: {"done": 0, "client": 0, "replica": 0}
    )

    def add_request(self, method: str, status: int, seconds: float) -> None:
        key = f"{method if method in _METHODS else 'other'} {status // 100}xx"
        self.requests[key] = self.requests.get(key, 0) + 1
        self.buckets[bisect.bisect_left(BUCKETS, seconds)] += 1
        self.seconds += seconds

    def end_stream(self, reason: str) -> None:
        self.streams_open -= 1
        self.streams_closed[reason] += 1


class RequestWindow:
    """Counts the last minute's requests, a second at a time."""

    def __init__(self) -> None:
        self._seconds: collections.deque[list[int]] = collections.deque(maxlen=WINDOW_SECONDS + 1)

    def add(self, now: float) -> None:
        if self._seconds and self._seconds[-1][0] == int(now):
            self._seconds[-1][1] += 1
        else:
            self._seconds.append([int(now), 1])

    def count(self, now: float) -> int:
        return sum(count for second, count in self._seconds if second > now - WINDOW_SECONDS)
