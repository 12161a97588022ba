"""Choosing a replica for a request, and the connections to it."""

import asyncio
import time
from collections.abc import Collection, Sequence
from typing import Protocol, cast

from pulumi_skyserve.traffic import listening, messages
from pulumi_skyserve.traffic.capacity import Capacity

_CONNECT_SECONDS = 10
#: This is below any common server's own limit, so that a connection is seldom closed under us.
_KEEP_ALIVE_SECONDS = 1


class ImpostorError(OSError):
    """Something else listens on the replica's port, and may have taken the connection."""


class User(Protocol):
    """The request that has a connection to a replica."""

    def from_replica(self, data: bytes) -> None: ...
    def replica_closed(self, cleanly: bool) -> None: ...
    def from_client(self) -> None: ...


class Upstream(asyncio.Protocol):
    """A connection to a replica."""

    transport: asyncio.Transport

    def __init__(self, backend: "Backend") -> None:
        self.backend = backend
        self.user: User | None = None
        #: The replica reads more slowly than we write.
        self.full = False
        self.lost = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self.user:
            self.user.from_replica(data)
        else:
            self.transport.abort()

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, error: Exception | None) -> None:
        user, self.user, self.lost = self.user, None, True
        if user:
            user.replica_closed(cleanly=error is None)

    def pause_writing(self) -> None:
        self.full = True

    def resume_writing(self) -> None:
        self.full = False
        if self.user:
            self.user.from_client()


class Backend:
    """A replica, as something that is given requests."""

    def __init__(self, target: messages.Target, capacity: Capacity) -> None:
        self.target = target
        #: The requests that it has in hand.
        self.active = 0
        #: When the daemon was last told that something is wrong with it.
        self.suspected_at = 0.0
        self._capacity = capacity
        #: Connections that await a request, each with the time since when. The newest is last.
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
        if self._spare:  # It may occupy the very thread that the new one needs.
            self._close_oldest()
        port, loop = self.target.port, asyncio.get_running_loop()
        connecting = loop.create_connection(lambda: Upstream(self), listening.LOOPBACK, port)
        _, upstream = await asyncio.wait_for(connecting, _CONNECT_SECONDS)
        # This is asked after connecting, so that nothing can take the port between the two.
        own = self.target.sockets
        if own and (listening.sockets(port) or {}).keys() - own:
            upstream.transport.abort()
            raise ImpostorError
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
        """Round robin; under `least_load`, among those with the fewest requests in hand."""
        candidates = [b for b in self.backends if b not in tried] if tried else self.backends
        if len(candidates) <= 1:
            return candidates[0] if candidates else None
        if self._least_load:
            least = min([backend.active for backend in candidates])
            candidates = [backend for backend in candidates if backend.active == least]
        self._turn += 1
        return candidates[self._turn % len(candidates)]
