"""One service's listening socket, and the clients that it has accepted."""

import asyncio
import contextlib
import socket
import ssl
import time
from collections.abc import Callable

from pulumi_skyserve.traffic.capacity import Capacity
from pulumi_skyserve.traffic.client import Client
from pulumi_skyserve.traffic.routing import Routing

_ACCEPTS_AT_ONCE = 32
_PAUSE_SECONDS = 0.05
_HANDSHAKE_SECONDS = 10
#: A connection that was used or opened this recently may have a request on its way.
_FRESH_SECONDS = 1


class Endpoint:
    def __init__(
        self,
        listener: socket.socket,
        routing: Routing,
        capacity: Capacity,
        make_room: Callable[["Endpoint"], None],
    ) -> None:
        """`make_room` is called when a client is waiting and there is no room for it."""
        self.listener, self.routing = listener, routing
        #: The number of clients, including those that are still in their TLS handshake.
        self.client_count = 0
        self._capacity, self._make_room = capacity, make_room
        self._loop = asyncio.get_running_loop()
        self._tls: ssl.SSLContext | None = None
        self._clients: set[Client] = set()
        #: The handshakes in progress, each with its start time.
        self._handshakes: dict[asyncio.Task[None], float] = {}
        self._sweeping = False
        listener.setblocking(False)
        capacity.listeners += 1

    def open(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        self._listen()

    def stop_listening(self) -> None:
        if not self.routing.closing:
            self.routing.closing = True
            self._loop.remove_reader(self.listener.fileno())
            self.listener.close()
            self._capacity.listeners -= 1

    async def close(self, seconds: float) -> None:
        """Stop listening, close idle connections, and give requests `seconds` to finish."""
        self.stop_listening()
        deadline = time.monotonic() + seconds
        while self.client_count and time.monotonic() < deadline:
            self.close_idle(self.client_count, idle_seconds=0)
            await asyncio.sleep(_PAUSE_SECONDS)
        for task in list(self._handshakes):
            task.cancel()
        for client in list(self._clients):
            client.transport.abort()
        self.routing.expire(float("inf"))
        await self.routing.log.flush()

    def close_idle(self, most: int, idle_seconds: float = _FRESH_SECONDS) -> None:
        """Close up to `most` idle connections, starting with those that were idle longest."""
        cutoff = time.monotonic() - idle_seconds
        for task in [task for task, since in self._handshakes.items() if since <= cutoff][:most]:
            task.cancel()
        idle = [c for c in self._clients if c.idle_since <= cutoff and c.idle]
        for client in sorted(idle, key=lambda each: each.idle_since)[:most]:
            client.transport.abort()

    def _listen(self) -> None:
        if not self.routing.closing:
            self._loop.add_reader(self.listener.fileno(), self._accept)

    def _pause(self) -> None:
        """Stop accepting for a moment. New clients wait in the kernel's queue."""
        self._loop.remove_reader(self.listener.fileno())
        self._loop.call_later(_PAUSE_SECONDS, self._listen)

    def _accept(self) -> None:
        if not self._capacity.admits(self.client_count):
            self._make_room(self)
            self._pause()
            return
        for _ in range(_ACCEPTS_AT_ONCE):
            try:
                connection, (address, _) = self.listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError:
                self._pause()
                return
            self._count(1)
            task = asyncio.create_task(self._handshake(connection, address))
            self._handshakes[task] = time.monotonic()
            task.add_done_callback(self._handshake_ended)
            if not self._capacity.admits(self.client_count):
                return

    async def _handshake(self, connection: socket.socket, address: str) -> None:
        scheme = "https" if self._tls else "http"
        forwarding = f"X-Forwarded-For: {address}\r\nX-Forwarded-Proto: {scheme}\r\n".encode()
        with contextlib.suppress(OSError):
            await self._loop.connect_accepted_socket(
                lambda: Client(self.routing, forwarding, self._track),
                connection,
                ssl=self._tls,
                ssl_handshake_timeout=_HANDSHAKE_SECONDS if self._tls else None,
            )

    def _handshake_ended(self, task: asyncio.Task[None]) -> None:
        del self._handshakes[task]
        self._count(-1)

    def _track(self, client: Client) -> None:
        if not client.lost:
            self._clients.add(client)
            self._count(1)
            if not self._sweeping:
                self._sweep()
        elif client in self._clients:
            self._clients.remove(client)
            self._count(-1)

    def _count(self, change: int) -> None:
        self.client_count += change
        self._capacity.clients += change

    def _sweep(self) -> None:
        """Enforce every client's time limits, which is cheaper than a timer for each request."""
        now = time.monotonic()
        for client in list(self._clients):
            client.expire(now)
        self._sweeping = bool(self._clients)
        if self._sweeping:
            # The more clients there are, the longer a sweep takes, and the less often it runs.
            self._loop.call_later(max(0.25, len(self._clients) / 2000), self._sweep)
