"""Reading several sources at once, under one deadline."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent import futures
from typing import Any, Generic, TypeVar

from pulumi_skyserve.errors import SkyServeError

#: Under Prometheus's default timeout of 10 s, with room to write the reply.
DEADLINE_SECONDS = 8.0
#: A read that hangs past its deadline keeps its thread, so only this many may be open.
_OPEN_AT_ONCE = 8

Answer = TypeVar("Answer")

log = logging.getLogger("pulumi_skyserve.exporter")


class LateError(SkyServeError):
    def __init__(self) -> None:
        super().__init__("no answer within the scrape's deadline")


class Readers:
    """A fixed set of functions that each read one source, given the seconds that are left."""

    def __init__(self, readers: Mapping[str, Callable[[float], Any]]) -> None:
        self._readers = readers
        self._slots = {label: threading.Semaphore(_OPEN_AT_ONCE) for label in readers}
        self._outages = Outages()

    def read(self, seconds: float) -> dict[str, Any]:
        """The answers by label. One that failed or came late is left out, and logged."""
        deadline = time.monotonic() + seconds
        pending: dict[str, futures.Future[Any]] = {}
        for label in self._readers:
            pending[label] = futures.Future()
            # An executor won't do, as its hung threads would hold up the process's exit.
            arguments = (label, deadline, pending[label])
            threading.Thread(target=self._answer, args=arguments, daemon=True).start()
        done, _ = futures.wait(pending.values(), max(0, deadline - time.monotonic()))
        answers = {}
        for label, future in pending.items():
            error = future.exception() if future in done else LateError()
            self._outages.note(label, error)
            if error is None:
                answers[label] = future.result()
        return answers

    def _answer(self, label: str, deadline: float, future: "futures.Future[Any]") -> None:
        if not self._slots[label].acquire(timeout=max(0, deadline - time.monotonic())):
            return
        try:
            future.set_result(self._readers[label](max(0, deadline - time.monotonic())))
        except Exception as error:
            future.set_exception(error)
        finally:
            self._slots[label].release()


class Latest(Generic[Answer]):
    """The last answer of one source. A read may outlast its caller, and then serves the next."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._lock = threading.Lock()
        self._reading: threading.Thread | None = None
        self._answer: Answer | None = None
        self._outages = Outages()

    def get(self, read: Callable[[], Answer], seconds: float) -> Answer | None:
        """Start `read` unless one is under way, and wait for it this long at most."""
        with self._lock:
            if self._reading is None or not self._reading.is_alive():
                self._reading = threading.Thread(target=self._read, args=[read], daemon=True)
                self._reading.start()
            reading = self._reading
        reading.join(max(0, seconds))
        return self._answer

    def _read(self, read: Callable[[], Answer]) -> None:
        try:
            self._answer = read()
        except Exception as error:
            self._outages.note(self._label, error)
        else:
            self._outages.note(self._label, None)


class Outages:
    """Logs only the start and the end of each, so that the log stays small."""

    def __init__(self) -> None:
        self._failing: dict[str, bool] = {}

    def note(self, label: str, error: BaseException | None) -> None:
        was_failing = self._failing.get(label)
        self._failing[label] = error is not None
        if error and not was_failing:
            # Only our own errors are known to quote no secret.
            cause = error if isinstance(error, SkyServeError) else type(error).__name__
            log.warning("Can't read %s: %s", label, cause)
        elif was_failing and not error:
            log.info("Reading %s again.", label)
