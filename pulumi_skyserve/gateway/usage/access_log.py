"""Sums up lines of Envoy's access log. This module does no I/O."""

import bisect
import collections
import contextlib
import dataclasses
import datetime

import msgspec

from pulumi_skyserve.gateway.usage import records
from pulumi_skyserve.gateway.usage.records import Counts, Replica, Series, Source

_HOUR_MS = records.HOUR * 1000
#: Envoy's flags for a reply that ended on the replica's side, or fell silent, after its status.
_BROKEN = frozenset(("UPE", "UT", "UC", "UR", "LR", "SI"))
_UPGRADED = 101
#: A replica may claim any number of tokens. One beyond this is no count.
_MOST_TOKENS = 1 << 40


class Line(msgspec.Struct):
    """The fields of `listener.LOG_FIELDS` that are recorded."""

    start: datetime.datetime
    key: str | None = None
    key_owner: str | None = None
    model: str | None = None
    controller: str | None = None
    service: str | None = None
    version: int | None = None
    replica: int | None = None
    status: int | None = None
    flags: str | None = None
    duration_ms: int | None = None
    first_byte_ms: int | None = None
    prompt_tokens: float | None = None
    completion_tokens: float | None = None


_decoder = msgspec.json.Decoder(Line, strict=False)


@dataclasses.dataclass
class Batch:
    """The first two are by hour."""

    requests: dict[tuple[int, Source], Counts]
    busy: dict[tuple[int, Replica], int]
    series: dict[Series, Counts]


def outcome(line: Line) -> str:
    """A broken stream and one that its client left both have the status 200, so flags decide."""
    status, flags = line.status or 0, (line.flags or "").split(",")
    if status == _UPGRADED:  # Either side ends a WebSocket by closing it.
        return "ok"
    if status >= 500:
        return "server_error"
    if line.service and not _BROKEN.isdisjoint(flags):
        return "broken"
    if status >= 400:
        return "client_error" if line.service else "refused"
    return "cancelled" if "DC" in flags or not status else "ok"


def summed(text: bytes) -> Batch:
    """A request counts in the hour in which it ended, and its time in each that it was open in."""
    groups = collections.defaultdict(list)
    for line in filter(None, map(_parsed, text.splitlines())):
        start = round(line.start.timestamp() * 1000)
        end = start + max(1, line.duration_ms or 0)
        names = (line.controller, line.service, line.model, line.key, line.key_owner)
        groups[(end - 1) // _HOUR_MS, names, line.version, line.replica].append((line, start, end))
    batch = Batch(
        collections.defaultdict(Counts),
        collections.defaultdict(int),
        collections.defaultdict(Counts),
    )
    for (hour, names, version, replica_id), group in groups.items():
        source, counts = Source(*(name or "" for name in names)), Counts()
        for line, _, _ in group:
            _count(counts, line)
        batch.series[Series(*source[:3], version or 0, source.key)].add(counts)
        counts.first_bytes, counts.first_byte_ms = {}, 0  # Only the counters keep these.
        batch.requests[hour, source].add(counts)
        if source.service:
            replica = Replica(source.controller, source.service, replica_id or 0)
            _add_time(batch, source, replica, [(start, end) for _, start, end in group])
    return batch


def _parsed(text: bytes) -> Line | None:
    """An Envoy that was killed may leave half a line, to which the next one adds its first."""
    try:
        return _decoder.decode(text)
    except (msgspec.DecodeError, UnicodeError):
        with contextlib.suppress(msgspec.DecodeError, ValueError):
            return _decoder.decode(text[text.rindex(b'{"') :])
    return None


def _count(counts: Counts, line: Line) -> None:
    ended = outcome(line)
    counts.outcomes[ended] = counts.outcomes.get(ended, 0) + 1
    if not line.service or (line.status or 0) >= 400:
        return
    prompt, completion = line.prompt_tokens or 0, line.completion_tokens or 0
    if 0 < prompt + completion < _MOST_TOKENS:
        counts.prompt_tokens += int(prompt)
        counts.completion_tokens += int(completion)
    else:
        counts.unknown_tokens += 1
    if line.first_byte_ms is not None:
        index = bisect.bisect_left(records.BUCKETS_MS, line.first_byte_ms)
        bound = records.BUCKETS_MS[index] if index < len(records.BUCKETS_MS) else 0
        counts.first_bytes[bound] = counts.first_bytes.get(bound, 0) + 1
        counts.first_byte_ms += line.first_byte_ms


def _add_time(batch: Batch, source: Source, replica: Replica, spans: list[tuple[int, int]]) -> None:
    for start, end in spans:
        for hour in range(start // _HOUR_MS, (end - 1) // _HOUR_MS + 1):
            within = min(end, (hour + 1) * _HOUR_MS) - max(start, hour * _HOUR_MS)
            batch.requests[hour, source].open_ms += within
    for first, last in {(start // 1000, (end - 1) // 1000) for start, end in spans}:
        for hour, bits in records.seconds(first, last):
            batch.busy[hour, replica] |= bits
