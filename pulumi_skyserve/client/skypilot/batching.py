"""Shares one status request among the threads that want a status at about the same time.

Each status costs SkyPilot a stored request and a command on its controller. A caller always gets
the answer to a request that was sent after it asked, so sharing never returns stale data.
"""

import copy
import dataclasses
import functools
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import errors, retrying

Records = Sequence[Mapping[str, Any]]
Names = Sequence[str] | None
#: Makes one attempt at a status request, given its time limit in seconds.
Attempt = Callable[[float], Records]

#: The pause between requests grows by this much for each extra service that is being watched.
_GAP_SECONDS, _LONGEST_GAP = 0.15, 3.0
#: A service counts as watched for this long after its status was last requested.
_RECENT_SECONDS = 15.0


@dataclasses.dataclass
class _Batch:
    due: float
    wanted: list[Names] = dataclasses.field(default_factory=list)
    is_over: bool = False
    records: Records | None = None
    error: errors.ControllerError | None = None


def by_kind(
    link: retrying.Link, attempts: Callable[[tasks.Kind, Names], Attempt]
) -> dict[tasks.Kind, "Batcher"]:
    kinds: tuple[tasks.Kind, ...] = ("service", "pool")
    return {kind: Batcher(link, functools.partial(attempts, kind)) for kind in kinds}


class Batcher:
    """The statuses of one controller's services, or of its pools."""

    def __init__(self, link: retrying.Link, attempts: Callable[[Names], Attempt]) -> None:
        self._link, self._attempts = link, attempts
        self._changed = threading.Condition()
        self._next: _Batch | None = None
        self._in_flight = False
        self._last_ended = 0.0
        self._asked_at: dict[str, float] = {}

    def read(self, names: Names, timeout: float | None = None, within: float = 0) -> Records:
        """Return the records, after waiting up to `within` seconds to share a request.

        Only the first attempt is shared, so in an outage each caller follows its own retry policy.
        """
        if names is not None and not names:
            return []
        alone = self._attempts(names)
        if timeout is not None:
            return self._link.repeat(alone, timeout)

        def shared(seconds: float) -> Records:
            batch = self._join(names, within, seconds)
            if batch.records is not None:
                return [each for each in batch.records if not names or each.get("name") in names]
            if batch.error and (
                len(batch.wanted) == 1 or isinstance(batch.error, errors.TransientError)
            ):
                raise copy.copy(batch.error)
            return alone(seconds)  # Another service may have caused the failure.

        first = iter([shared])

        def attempt(seconds: float) -> Records:
            return next(first, alone)(seconds)

        return self._link.repeat(attempt)

    def _join(self, names: Names, within: float, seconds: float) -> _Batch:
        """Join the next batch and wait for it. The first thread to find it due sends it."""
        with self._changed:
            now = time.monotonic()
            batch = self._next = self._next or _Batch(now + within)
            batch.due = min(batch.due, now + within)
            batch.wanted.append(names)
            self._asked_at.update(dict.fromkeys(names or (), now))
            while not batch.is_over and (left := self._seconds_until(batch)) > 0:
                if not self._changed.wait(min(left, retrying.TICK_SECONDS)):
                    retrying.current().check_cancelled()
            if batch.is_over:
                return batch
            self._next, self._in_flight = None, True
        self._send(batch, seconds)
        return batch

    def _seconds_until(self, batch: _Batch) -> float:
        if self._in_flight:
            return retrying.TICK_SECONDS
        now = time.monotonic()
        self._asked_at = {n: at for n, at in self._asked_at.items() if now < at + _RECENT_SECONDS}
        gap = min(_LONGEST_GAP, _GAP_SECONDS * (len(self._asked_at) - 1))
        return max(batch.due, self._last_ended + gap) - now

    def _send(self, batch: _Batch, seconds: float) -> None:
        names = sorted({name for each in batch.wanted for name in each or ()})
        try:
            batch.records = self._attempts(None if None in batch.wanted else names)(seconds)
        except errors.ControllerError as error:
            batch.error = error
        finally:
            with self._changed:
                batch.is_over, self._in_flight, self._last_ended = True, False, time.monotonic()
                self._changed.notify_all()
