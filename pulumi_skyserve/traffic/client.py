"""One client's connection, which carries its requests in turn."""

import asyncio
import select
import time
from collections.abc import Callable
from typing import cast

from pulumi_skyserve.traffic.exchange import Exchange
from pulumi_skyserve.traffic.http import heads
from pulumi_skyserve.traffic.http.bodies import MalformedError
from pulumi_skyserve.traffic.routing import Routing

#: How long a client may take to send a request's head, from its last reply or its connecting.
_IDLE_SECONDS = 75
#: Closing with unread input would reset the connection and lose the reply, so we first read on.
_LINGER_SECONDS = 5
_BUFFER_BYTES = 2 * heads.LIMIT_BYTES
_HUNG_UP = getattr(select, "POLLRDHUP", select.POLLHUP)


class Client(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(
        self, routing: Routing, forwarding: bytes, on_change: Callable[["Client"], None]
    ) -> None:
        """`on_change` is called when the client has connected, and again when it is `lost`."""
        self.exchange: Exchange | None = None
        #: The bytes that have arrived and have not been passed on.
        self.buffer = b""
        #: True while the client reads more slowly than we write.
        self.full = False
        #: True once the client has closed its sending side. It may still read.
        self.finished_sending = False
        self.lost = False
        self.idle_since = time.monotonic()
        self._routing, self._forwarding, self._on_change = routing, forwarding, on_change
        self._searched = 0
        self._paused = False
        self._closing = self._lingering = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._on_change(self)

    def data_received(self, data: bytes) -> None:
        if self._closing:
            return
        self.buffer += data
        if self.exchange:
            self.exchange.from_client()
        else:
            self._next_request()
        if len(self.buffer) > _BUFFER_BYTES and not self._paused:
            self._paused = True
            self.transport.pause_reading()

    def eof_received(self) -> bool:
        self.finished_sending = True
        if self.exchange:
            self.exchange.client_finished()
        elif self._closing:
            self.transport.close()
        else:
            self._next_request()
        return self.transport.can_write_eof()  # TLS can't stay half open.

    def connection_lost(self, _: Exception | None) -> None:
        self.lost = self._closing = True
        if self.exchange:
            self.exchange.abandon()
        self._on_change(self)

    def pause_writing(self) -> None:
        self.full = True
        if self.exchange:
            self.exchange.throttle()

    def resume_writing(self) -> None:
        self.full = False
        self.idle_since = time.monotonic()
        if self.exchange:
            self.exchange.throttle()
        else:
            asyncio.get_running_loop().call_soon(self._next_request)

    def write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    def set_buffer(self, rest: bytes) -> None:
        """Replace the buffer with its unconsumed `rest`, and read on if there is now room."""
        self.buffer = rest
        if self._paused and len(rest) <= _BUFFER_BYTES and not self.transport.is_closing():
            self._paused = False
            self.transport.resume_reading()

    def finish(self, keep_alive: bool, unread: bool) -> None:
        """End the current exchange. With `unread`, the client may still be sending its request."""
        self.exchange, self.idle_since = None, time.monotonic()
        if not keep_alive:
            self._close(linger=unread or bool(self.buffer))
        elif self.buffer or self.finished_sending:
            asyncio.get_running_loop().call_soon(self._next_request)

    @property
    def idle(self) -> bool:
        """Whether the connection can be closed without cutting off a request or a reply."""
        return not self.exchange and not self.transport.get_write_buffer_size()

    def expire(self, now: float) -> None:
        if self.exchange:
            self.exchange.expire(now, self.finished_sending or self._hung_up_unread())
            return
        limit = _LINGER_SECONDS if self._lingering and self.idle else _IDLE_SECONDS
        if now - self.idle_since > limit:
            self.transport.abort()

    def _hung_up_unread(self) -> bool:
        """Poll for a hang-up, which the event loop doesn't report while reading is paused."""
        if not self._paused or self.transport.is_closing():
            return False
        poll = select.poll()
        poll.register(self.transport.get_extra_info("socket").fileno(), _HUNG_UP)
        return bool(poll.poll(0))

    def _next_request(self) -> None:
        if self.exchange or self._closing or self.full:
            return
        data = self.buffer.lstrip(b"\r\n")
        try:
            if not (end := heads.end(data, self._searched)):
                self._searched = len(data)
                self.set_buffer(data)
                if self.finished_sending:
                    self._close(linger=False)
                return
            request = heads.request(data[:end], self._forwarding)
        except MalformedError as error:
            self.write(heads.own_reply(error.status, str(error), keep_alive=False))
            self.finish(keep_alive=False, unread=True)
            return
        self._searched = 0
        self.set_buffer(data[end:])
        self.exchange = Exchange(self, self._routing, request)
        self.exchange.start()

    def _close(self, linger: bool) -> None:
        self._closing = True
        self.set_buffer(b"")
        if self.transport.is_closing():
            return
        if linger and not self.finished_sending and self.transport.can_write_eof():
            self._lingering = True
            self.transport.write_eof()
        else:
            self.transport.close()
