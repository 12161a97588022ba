"""Shares each service's bill among the keys that used it. This module does no I/O.

A second of a replica is idle if no gateway had a request open at it. In each hour, a service's
other seconds go to the keys in proportion to how long their requests were open.
"""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Sequence

from pulumi_skyserve.gateway.usage import records
from pulumi_skyserve.gateway.usage.records import Counts, Machines, Replica, Source

#: A controller and a service's name.
Service = tuple[str, str]
#: Dollars an hour for one replica, if that is known.
Price = Callable[[Service, Machines], float | None]


@dataclasses.dataclass(frozen=True)
class Cost:
    #: Of replicas, and the part of those that has no price.
    seconds: float = 0
    unpriced_seconds: float = 0
    #: For the part that has one.
    dollars: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.seconds + other.seconds,
            self.unpriced_seconds + other.unpriced_seconds,
            self.dollars + other.dollars,
        )

    def __mul__(self, part: float) -> "Cost":
        return Cost(self.seconds * part, self.unpriced_seconds * part, self.dollars * part)


class Bill:
    def __init__(self, price: Price) -> None:
        self.counts: dict[Source, Counts] = collections.defaultdict(Counts)
        self.shares: dict[Source, Cost] = collections.defaultdict(Cost)
        self.idle: dict[Service, Cost] = collections.defaultdict(Cost)
        self.totals: dict[Service, Cost] = collections.defaultdict(Cost)
        self._price = price
        #: Each replica's price when its machines were last described.
        self._prices: dict[Replica, float | None] = {}

    def add(self, seen: Sequence[records.Hour]) -> None:
        """Add the next hour, as each gateway saw it."""
        busy: dict[Replica, int] = collections.defaultdict(int)
        open_ms: dict[Service, int] = collections.defaultdict(int)
        requests = [each for hour in seen for each in hour.requests]
        for hour in seen:
            for replica, packed in hour.busy:
                busy[replica] |= records.unpack(packed)
        for source, counts in requests:
            self.counts[source].add(counts)
            open_ms[source[:2]] += counts.open_ms
        used: dict[Service, Cost] = collections.defaultdict(Cost)
        for replica, price, bits in self._running(seen, busy):
            service = replica[:2]
            working = bits & (busy.get(replica, 0) | busy.get(replica._replace(id=0), 0))
            used[service] += _cost(working, price)
            self.idle[service] += _cost(bits & ~working, price)
            self.totals[service] += _cost(bits, price)
        for source, counts in requests:
            if counts.open_ms:
                self.shares[source] += used[source[:2]] * (counts.open_ms / open_ms[source[:2]])

    def _running(
        self, seen: Sequence[records.Hour], busy: dict[Replica, int]
    ) -> Iterable[tuple[Replica, float | None, int]]:
        """Each second of each replica once, with a price if any gateway's record gives one."""
        described, others = [], [(replica, bits) for replica, bits in busy.items() if replica.id]
        for replica, machines, packed in (each for hour in seen for each in hour.running):
            if machines.resources or machines.task:
                price = self._price(replica[:2], machines)
                described.append((replica, price, records.unpack(packed)))
            else:
                others.append((replica, records.unpack(packed)))
        described.sort(key=lambda each: each[1] is None)
        self._prices |= {replica: price for replica, price, _ in reversed(described)}
        # A replica that had a request was running, even if its controller was not asked just then.
        assumed = [(replica, self._prices.get(replica), bits) for replica, bits in others]
        counted: dict[Replica, int] = collections.defaultdict(int)
        for replica, price, bits in (*described, *assumed):
            yield replica, price, bits & ~counted[replica]
            counted[replica] |= bits


def _cost(bits: int, price: float | None) -> Cost:
    seconds = bits.bit_count()
    if price is None:
        return Cost(seconds, seconds)
    return Cost(seconds, 0, price * seconds / records.HOUR)
