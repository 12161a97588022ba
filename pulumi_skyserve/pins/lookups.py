"""The look-ups of one run. Each is made once, beside the others, and is given up after a while."""

import dataclasses
import pkgutil
import threading
import time
from collections.abc import Iterable
from concurrent import futures

from pulumi_skyserve.pins.query import SECONDS, Query, UnavailableError

#: They are imported late, as their libraries take longer to load than a whole preview's work.
_CLIENTS = {"model": "hub:commit", "workdir": "git:commit", "image": "registry:digest"}


class Lookups:
    def __init__(self, seconds: float = SECONDS) -> None:
        self._seconds, self._lock = seconds, threading.Lock()
        self._begun: dict[Query, tuple[futures.Future[str], float]] = {}

    def begin(self, queries: Iterable[Query]) -> None:
        with self._lock:
            for query in set(queries) - self._begun.keys():
                answer: futures.Future[str] = futures.Future()
                self._begun[query] = answer, time.monotonic() + self._seconds
                threading.Thread(target=_ask, args=(query, answer), daemon=True).start()

    def target(self, query: Query) -> str:
        """Return the commit or the digest, or raise `UnavailableError`."""
        self.begin([query])
        answer, deadline = self._begun[query]
        if not futures.wait([answer], max(0, deadline - time.monotonic())).done:
            raise UnavailableError(f"there was no answer within {self._seconds:g} s")
        return answer.result()


def _ask(query: Query, answer: futures.Future[str]) -> None:
    try:
        if query.obstacle:
            raise UnavailableError(query.obstacle)
        target = pkgutil.resolve_name(f"{__package__}.{_CLIENTS[query.reference.kind]}")(query)
        if not dataclasses.replace(query.reference, ref=target).is_fixed:
            raise UnavailableError("the answer named no commit or digest")
        answer.set_result(target)
    except BaseException as error:  # Whoever waits for the answer gets it.
        answer.set_exception(error)
