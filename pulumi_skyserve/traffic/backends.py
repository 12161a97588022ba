"""Choosing a replica for a request, and the connections to it."""

import asyncio
import time
from collections.abc import Collection, Sequence
from typing import Protocol, cast

from pulumi_skyserve.traffic import listening, messages
from pulumi_skyserve.traffic.capacity import Capacity

_CONNECT_SECONDS = 10
#: Common servers keep an idle connection for longer, so they seldom close one as we reuse it.
_KEEP_ALIVE_SECONDS = 1


class PortTakenError(OSError):
    """Another process listens on the replica's port, and may have accepted the connection."""


class Receiver(Protocol):
    """What a connection to a replica needs from the exchange that is using it."""

    def from_replica(self, data: bytes) -> None: ...
    def replica_closed(self, cleanly: bool) -> None: ...
    def from_client(self) -> None: ...


class Upstream(asyncio.Protocol):
    """A connection to a replica."""

    transport: asyncio.Transport

    def __init__(self, backend: "Backend") -> None:
        self.backend = backend
        self.receiver: Receiver | None = None
        #: True while the replica reads more slowly than we write.
        self.full = False
        self.lost = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self.receiver:
            self.receiver.from_replica(data)
        else:
            self.transport.abort()

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, error: Exception | None) -> None:
        receiver, self.receiver, self.lost = self.receiver, None, True
        if receiver:
            receiver.replica_closed(cleanly=error is None)

    def pause_writing(self) -> None:
        self.full = True

    def resume_writing(self) -> None:
        self.full = False
        if self.receiver:
            self.receiver.from_client()


class Backend:
    """A replica that can be sent requests, with its idle connections."""

    def __init__(self, target: messages.Target, capacity: Capacity) -> None:
        self.target = target
        #: The number of requests in flight to the replica.
        self.active = 0
        #: When the daemon was last told that a connection to the replica failed.
        self.suspected_at = 0.0
        #: Whether its last reply was a 5xx, and the rotation's turn when it was last chosen.
        self.is_failing, self.chosen_at = False, 0
        self._capacity = capacity
        #: The idle connections, each with the time at which it became idle. The newest is last.
        self._spare: list[tuple[Upstream, float]] = []

    def reuse(self, now: float) -> Upstream | None:
        while self._spare:
            upstream, since = self._spare.pop()
            self._capacity.spare -= 1
            if now - since < _KEEP_ALIVE_SECONDS and not upstream.lost:
                return upstream
            upstream.transport.close()
        return None

    async def connect(self) -> Upstream:
        if self._spare:  # An idle connection may occupy the server thread that the new one needs.
            self._close_oldest()
        port, loop = self.target.port, asyncio.get_running_loop()
        connecting = loop.create_connection(lambda: Upstream(self), listening.LOOPBACK, port)
        _, upstream = await asyncio.wait_for(connecting, _CONNECT_SECONDS)
        # We check after connecting, so that no process can take the port between check and use.
        own = self.target.sockets
        if own and (listening.sockets(port) or {}).keys() - own:
            upstream.transport.abort()
            raise PortTakenError
        if upstream.lost:
            raise ConnectionResetError
        return upstream

    def keep(self, upstream: Upstream) -> None:
        if self._capacity.spare < self._capacity.most_spare:
            self._capacity.spare += 1
            self._spare.append((upstream, time.monotonic()))
        else:
            upstream.transport.close()

    def expire(self, now: float) -> None:
        while self._spare and now - self._spare[0][1] >= _KEEP_ALIVE_SECONDS:
            self._close_oldest()

    def _close_oldest(self) -> None:
        self._capacity.spare -= 1
        self._spare.pop(0)[0].transport.close()


class Rotation:
    """The backends that take traffic."""

    def __init__(self, least_load: bool) -> None:
        self._least_load = least_load
        self.backends: Sequence[Backend] = ()
        self._turn = 0

    def choose(self, tried: Collection[Backend] = ()) -> Backend | None:
        """Pick the next backend in turn. With `least_load`, only the least busy ones are picked."""
        candidates = [b for b in self.backends if b not in tried] if tried else self.backends
        if len(candidates) <= 1:
            return candidates[0] if candidates else None
        self._turn += 1
        if self._least_load:
            # One that fails at once is never busy, so it waits until the others have had a turn.
            rested = self._turn - len(candidates)
            due = [b for b in candidates if not b.is_failing or b.chosen_at <= rested]
            candidates = due or candidates
            least = min([backend.active for backend in candidates])
            candidates = [backend for backend in candidates if backend.active == least]
        chosen = candidates[self._turn % len(candidates)]
        chosen.chosen_at = self._turn
        return chosen
