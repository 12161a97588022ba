"""The usage records, and the requests that read them. This module does no I/O.

Time is kept by the hour, counted from 1970. Within an hour, a set of seconds is an integer with a
bit for each. So what two gateways saw of one replica is merged by `|`, and never counts twice.
"""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from pulumi_skyserve.gateway import protocol

HOUR = 3600
#: How a request ended. See `access_log.outcome`.
OUTCOMES = ("ok", "cancelled", "refused", "client_error", "server_error", "broken")
ERRORS = ("server_error", "broken")
#: The upper bounds of the histogram of the time to the first byte.
BUCKETS_MS = (10, 25, 50, 100, 175, 250, 375, 500, 750, 1000, 1500, 2500, 5000, 10_000, 30_000)
#: Stands for the keys that have no counters of their own.
OTHER_KEYS = "(other)"


class Counts(msgspec.Struct, omit_defaults=True):
    #: Requests, by their outcome.
    outcomes: dict[str, int] = {}
    prompt_tokens: int = 0
    completion_tokens: int = 0
    #: Requests that a replica worked on, and whose replies gave no tokens.
    unknown_tokens: int = 0
    #: For how long they were open at a replica.
    open_ms: int = 0
    #: Replies by the least of `BUCKETS_MS` that their first byte came within. 0 is for the rest.
    first_bytes: dict[int, int] = {}
    first_byte_ms: int = 0

    @property
    def requests(self) -> int:
        return sum(self.outcomes.values())

    def add(self, other: "Counts") -> None:
        for name in self.__struct_fields__:
            ours, theirs = getattr(self, name), getattr(other, name)
            if isinstance(ours, dict):
                ours.update({each: ours.get(each, 0) + n for each, n in theirs.items()})
            else:
                setattr(self, name, ours + theirs)


class Source(NamedTuple):
    """Whose requests, to what. A part that they lacked, such as a valid key, is empty."""

    controller: str
    service: str
    model: str
    key: str
    key_owner: str


class Series(NamedTuple):
    """The labels of a gateway's counters. The version is 0 if no replica is known."""

    controller: str
    service: str
    model: str
    version: int
    key: str


class Replica(NamedTuple):
    """The id 0 stands for any of the service's, as when its load balancer chooses."""

    controller: str
    service: str
    id: int


class Machines(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a replica's price follows from. The first four are as in `ReplicaRow`."""

    resources: str = ""
    cloud: str = ""
    region: str = ""
    is_spot: bool = False
    #: The parts of its task that choose machines, as JSON. Empty if they are unknown.
    task: str = ""


class Hour(msgspec.Struct):
    """What one gateway recorded in one hour. The sets of seconds are packed."""

    requests: list[tuple[Source, Counts]] = []
    #: When each replica had a request open, and when it had machines.
    busy: list[tuple[Replica, bytes]] = []
    running: list[tuple[Replica, Machines, bytes]] = []


class Page(msgspec.Struct):
    hours: dict[int, Hour]
    #: The next hour that has records, if one has.
    next_hour: int | None


class Counters(msgspec.Struct):
    is_running: bool
    #: The controller, the service and the model of each route.
    routes: list[tuple[str, str, str]]
    series: list[tuple[Series, Counts]]


class ReadUsage(protocol.Request[Page]):
    """The hours from `start` up to `stop`, without that one."""

    start: int
    stop: int
    reply = Page


class ReadCounters(protocol.Request[Counters]):
    reply = Counters


def seconds(first: int, last: int) -> Iterator[tuple[int, int]]:
    """Each hour that these seconds and those between fall in, with its set of them."""
    for hour in range(first // HOUR, last // HOUR + 1):
        low, high = max(first - hour * HOUR, 0), min(last + 1 - hour * HOUR, HOUR)
        yield hour, (1 << high) - (1 << low)


def pack(bits: int) -> bytes:
    return zlib.compress(bits.to_bytes(HOUR // 8, "little"))


def unpack(packed: bytes) -> int:
    return int.from_bytes(zlib.decompress(packed), "little")


def label(parts: Sequence[Any]) -> str:
    """What a record is stored under."""
    return msgspec.json.encode(parts).decode()
