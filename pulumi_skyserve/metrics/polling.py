"""Reading slow sources in the background, so that a scrape never waits past its deadline."""

import logging
import math
import threading
import time
from collections.abc import Callable, Collection
from typing import Any, Generic, TypeVar

from pulumi_skyserve.errors import SkyServeError

#: How long a scrape waits: under Prometheus's default timeout, with room to write the reply.
DEADLINE_SECONDS = 8.0
#: How long one read may take. It outlasts the scrape that started it, and serves the next.
READ_SECONDS = 120.0
#: An older value is no longer current, and a read that has hung this long is abandoned.
MAX_AGE_SECONDS = 300.0
_LATE = "no answer within the scrape's deadline"

Value = TypeVar("Value")

log = logging.getLogger("pulumi_skyserve.exporter")


class Poller(Generic[Value]):
    """Keeps the last value that `read` returned. Only one read is open at a time."""

    def __init__(self, label: str, read: Callable[[], Value]) -> None:
        self.last: Value | None = None
        #: Seconds that the last read took, even if it failed.
        self.duration = 0.0
        self._label, self._read = label, read
        self._lock = threading.Lock()
        self._thread = threading.Thread()
        self._started_at = self._value_at = -math.inf
        #: Why there is no current value.
        self._problem = ""

    @property
    def age(self) -> float:
        """Seconds since the last value was asked for."""
        return time.monotonic() - self._value_at

    @property
    def current(self) -> Value | None:
        """The last value, unless it is too old or a later read has failed."""
        return None if self._problem or self.age > MAX_AGE_SECONDS else self.last

    def start(self, since: float) -> threading.Thread:
        """Start a read, unless one is open or has started since that time."""
        with self._lock:
            now = time.monotonic()
            is_open = self._thread.is_alive() and now - self._started_at < MAX_AGE_SECONDS
            if not is_open and self._started_at < since:
                self._started_at = now
                # An executor won't do, as its hung threads would hold up the process's exit.
                self._thread = threading.Thread(target=self._run, args=[now], daemon=True)
                self._thread.start()
            return self._thread

    def log_if_missing(self) -> None:
        with self._lock:
            if self.current is None and not self._problem:
                self._report(_LATE)

    def _run(self, started_at: float) -> None:
        try:
            self.last, self._value_at, problem = self._read(), started_at, ""
        except Exception as error:  # Only our own errors are known to quote no secret.
            problem = (isinstance(error, SkyServeError) and str(error)) or type(error).__name__
        with self._lock:
            self.duration = time.monotonic() - started_at
            self._report(problem)

    def _report(self, problem: str) -> None:
        """Only an outage's start, first cause and end are logged, so that the log stays small."""
        if problem and self._problem in ("", _LATE):
            log.warning("Can't read %s: %s", self._label, problem)
        elif self._problem and not problem:
            log.info("Reading %s again.", self._label)
        self._problem = problem


def refresh(pollers: Collection[Poller[Any]], seconds: float) -> None:
    """Read them all at once, and wait this long at most."""
    began = time.monotonic()
    for _ in range(2):  # A read that was already open may miss a change, so another follows it.
        for thread in [poller.start(since=began) for poller in pollers]:
            thread.join(max(0, began + seconds - time.monotonic()))
    for poller in pollers:
        poller.log_if_missing()
