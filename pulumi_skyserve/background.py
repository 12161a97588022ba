"""Calls that a run makes once, in the background, and waits only so long for."""

import threading
import time
from collections.abc import Callable, Hashable, Iterable
from concurrent import futures
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Result = TypeVar("Result")


class Calls(Generic[Key, Result]):
    def __init__(self, call: Callable[[Key], Result]) -> None:
        self._call, self._lock = call, threading.Lock()
        self._begun: dict[Key, tuple[futures.Future[Result], float]] = {}

    def begin(self, keys: Iterable[Key]) -> None:
        with self._lock:
            for key in set(keys) - self._begun.keys():
                future: futures.Future[Result] = futures.Future()
                self._begun[key] = future, time.monotonic()
                work = (future, lambda key=key: self._call(key))
                threading.Thread(target=fill, args=work, daemon=True).start()

    def result(self, key: Key, seconds: float) -> Result:
        """Return or raise what the call did. Raise `TimeoutError` at `seconds` after it began."""
        self.begin([key])
        future, began = self._begun[key]
        if not futures.wait([future], max(0, began + seconds - time.monotonic())).done:
            raise TimeoutError
        return future.result()


def fill(future: futures.Future[Result], call: Callable[[], Result]) -> None:
    try:
        future.set_result(call())
    except BaseException as error:  # Whoever waits for the result gets it.
        future.set_exception(error)
