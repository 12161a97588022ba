"""Extracts a log's own lines from what SkyPilot prints for it."""

import collections
import contextlib
import itertools
import re
from collections.abc import Callable, Generator, Iterable, Iterator

from pulumi_skyserve.client import colours, errors
from pulumi_skyserve.client.skypilot import remote
from pulumi_skyserve.model.snapshot import LogTarget, Snapshot

#: Asks SkyPilot for a log, given `follow` and `tail`, and yields it in pieces of any size.
Fetch = Callable[[bool, int | None], Generator[str, None, None]]

_CONTROL = re.compile(r"<sky-payload[^>]*>.*?</sky-payload>\n?")
_BANNER = re.compile(r"Start streaming logs for |Waiting for task resources on ")
_NO_LOG = re.compile(
    r"(Replica|Worker) \d+ doesn't exist\.$"
    r"|(Service|Pool) '\S+' (does not exist\.$|is still initializing)"
)
_REMOVED = re.compile(r"Failed to find replica \S+\. Please use")
#: Extra lines fetched before a tail, to make up for banners or to find where a quoted task begins.
_LEAD = {"replica": 10, "load_balancer": 10, "controller": 2000}


def read(
    fetch: Fetch,
    live: Snapshot,
    target: LogTarget,
    replica_id: int | None,
    follow: bool,
    tail: int | None,
) -> Iterator[str]:
    if (target == "replica") != (replica_id is not None):
        raise errors.RefusedError("A replica's log needs a replica's id, and no other log does.")
    if target == "load_balancer" and live.kind == "pool":
        raise errors.RefusedError("A pool has no load balancer.")

    def lines(follow: bool, tail: int | None) -> Iterator[str]:
        with _explaining_removal(replica_id), contextlib.closing(fetch(follow, tail)) as pieces:
            yield from remote.without_tasks(_own_lines(_split(pieces)))

    if tail is None:
        yield from lines(follow, None)
    elif not follow:
        yield from collections.deque(lines(False, tail + _LEAD[target]), maxlen=tail)
    else:
        # SkyPilot ignores `follow` if given `tail`. So read to the end, then follow from there.
        last, count = collections.deque[str](maxlen=tail), 0
        for line in lines(False, None):
            last.append(line)
            count += 1
        yield from last
        yield from itertools.islice(lines(True, None), count, None)


@contextlib.contextmanager
def _explaining_removal(replica_id: int | None) -> Iterator[None]:
    try:
        yield
    except errors.ControllerError as error:
        if not _REMOVED.search(str(error)):
            raise
        raise errors.RefusedError(
            f"Replica {replica_id} has been removed. SkyPilot keeps the log only of one that "
            "crashed, not of one that was retired, as after a failed check."
        ) from None


def _split(pieces: Iterable[str]) -> Iterator[str]:
    rest = ""
    for piece in pieces:
        *whole, rest = (rest + piece).split("\n")
        yield from (line.removesuffix("\r") + "\n" for line in whole)
    if rest:
        yield f"{rest}\n"


def _own_lines(lines: Iterable[str]) -> Iterator[str]:
    """Leave out colours, SkyPilot's own remarks, and the blank lines that it ends a log with."""
    blank, started = 0, False
    for raw in lines:
        line = colours.CODE.sub("", _CONTROL.sub("", raw))
        if line == "\n":
            blank += 1
        elif _REMOVED.search(line) or (not started and _NO_LOG.match(line)):
            raise errors.RefusedError(line.strip())
        elif line and not _BANNER.match(line):
            yield from itertools.repeat("\n", blank)
            yield line
            blank, started = 0, True
