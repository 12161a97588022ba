"""Choosing a replica for a request, and counting what each one has in hand."""

import asyncio
from collections.abc import Collection, Sequence

LOOPBACK = "127.0.0.1"


class Backend:
    """A replica or worker, as something that is given requests or jobs."""

    def __init__(self, replica_id: int, port: int) -> None:
        self.replica_id = replica_id
        self.port = port
        self.active = 0
        #: Set when a connection to it is refused, so that it is probed at once.
        self.suspect = asyncio.Event()
        #: Set while it has no request or job in hand.
        self.idle = asyncio.Event()
        self.idle.set()

    def acquire(self) -> None:
        self.active += 1
        self.idle.clear()

    def release(self) -> None:
        self.active -= 1
        if not self.active:
            self.idle.set()


class Rotation:
    """The backends that take traffic."""

    def __init__(self, least_load: bool) -> None:
        self._least_load = least_load
        self.backends: Sequence[Backend] = ()
        self._turn = 0

    def choose(self, tried: Collection[Backend] = ()) -> Backend | None:
        """Round robin; under `least_load`, among those with the fewest requests in hand."""
        candidates = [backend for backend in self.backends if backend not in tried]
        if not candidates:
            return None
        if self._least_load:
            least = min(backend.active for backend in candidates)
            candidates = [backend for backend in candidates if backend.active == least]
        self._turn += 1
        return candidates[self._turn % len(candidates)]
