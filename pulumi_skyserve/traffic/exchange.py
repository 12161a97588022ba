"""One request and its reply, or one WebSocket, on its way between a client and a replica."""

import asyncio
import time
from typing import Protocol

from pulumi_skyserve.traffic.backends import Backend, Upstream
from pulumi_skyserve.traffic.http import bodies, heads
from pulumi_skyserve.traffic.http.frames import Frames
from pulumi_skyserve.traffic.routing import Routing

#: nginx's status for a client that left before the reply began.
_CLIENT_LEFT = 499
#: A client that stalls has this long, or the stream timeout if that is longer.
_CLIENT_SECONDS = 60
#: A client that has only stopped sending looks like one that has left, until we write to it. So it
#: counts as gone once the replica has been silent for this long.
_HALF_CLOSED_SECONDS = 1


class Downstream(Protocol):
    """What an exchange needs from its client's connection."""

    transport: asyncio.Transport
    buffer: bytes
    full: bool
    finished_sending: bool

    def write(self, data: bytes) -> None: ...
    def set_buffer(self, rest: bytes) -> None: ...
    def finish(self, keep_alive: bool, unread: bool) -> None: ...


class Exchange:
    def __init__(self, client: Downstream, routing: Routing, request: heads.Request) -> None:
        self._client, self._routing, self._request = client, routing, request
        self._started = self._active_at = time.monotonic()
        self._connecting: asyncio.Task[None] | None = None
        self._upstream: Upstream | None = None
        #: True while the request is on a reused connection and no byte has come back.
        self._maybe_stale = False
        #: The part of the reply's head that has arrived.
        self._partial = b""
        self._reply: heads.Reply | None = None
        #: True if the reply is passed on in chunks.
        self._chunked = False
        self._keep_alive = request.keep_alive
        #: For a WebSocket, this follows the frames from the client and those from the replica.
        self._tunnel: tuple[Frames, Frames] | None = None
        self._over = False

    def start(self) -> None:
        self._routing.requests.add(self._started)
        if self._request.expects_continue and not self._request.body.done:
            self._client.write(heads.CONTINUE)
        backend = self._routing.rotation.choose()
        # A replica may close a kept connection at any moment, and we can't tell whether it had
        # read the request. So only one that may be repeated takes that risk.
        if backend and self._request.repeatable and (upstream := backend.reuse(self._started)):
            backend.active += 1
            self._maybe_stale = True
            self._send(upstream)
        else:
            self._connecting = asyncio.create_task(self._connect(backend))

    def from_client(self, head: bytes = b"") -> None:
        """Pass the request's bytes from the client's buffer to the replica, if it can take them."""
        upstream, client, request = self._upstream, self._client, self._request
        if not upstream or upstream.full:
            return
        payload = b""
        if client.buffer and not request.body.done:
            self._active_at = time.monotonic()
            try:
                payload, rest = request.body.take(client.buffer)
            except bodies.MalformedError as error:
                self._fail(error.status, str(error), "client")
                return
            client.set_buffer(rest)
            if self._tunnel:
                self._tunnel[0].feed(payload)
            elif request.chunked:
                payload = bodies.chunk(payload, request.body.done)
        if (head or payload) and not upstream.transport.is_closing():
            upstream.transport.write(head + payload)
        if client.finished_sending and not request.body.done:
            self.abandon()

    def from_replica(self, data: bytes) -> None:
        self._active_at, self._maybe_stale, head = time.monotonic(), False, b""
        try:
            if not self._reply:
                head, data = self._read_head(data)
                if not self._reply:
                    return
            body = self._reply.body
            payload, rest = body.take(data)
        except bodies.MalformedError as error:
            self._client.write(head)
            self._fail(502, f"The replica's reply is not valid HTTP. {error}", "replica")
            return
        if self._tunnel:
            self._tunnel[1].feed(payload)
        elif self._chunked:
            payload = bodies.chunk(payload, body.done)
        self._client.write(head + payload)
        if body.done:
            reusable = self._request.repeatable and self._reply.keep_alive and not rest
            self._end("done", reusable)
        elif head and self._tunnel:
            self.from_client()

    def replica_closed(self, cleanly: bool) -> None:
        ends_at_close = self._reply and type(self._reply.body) is bodies.Body and not self._tunnel
        if self._maybe_stale and self._upstream:
            self._maybe_stale = False
            self._connecting = asyncio.create_task(self._send_again(self._upstream.backend))
        elif cleanly and ends_at_close:
            self._client.write(bodies.LAST_CHUNK if self._chunked else b"")
            self._end("done")
        else:
            self._fail(502, "The replica broke off the request.", "replica")

    def client_finished(self) -> None:
        self._active_at = time.monotonic()
        self.from_client()

    def abandon(self) -> None:
        """End the exchange of a client that has gone. Closing the replica's connection tells it."""
        if not self._over:
            if not self._reply:
                self._count(_CLIENT_LEFT)
            self._keep_alive = False
            self._end("client")

    def throttle(self) -> None:
        """Read from the replica only while the client keeps up."""
        self._active_at = time.monotonic()
        if self._upstream and not self._upstream.transport.is_closing():
            transport = self._upstream.transport
            (transport.pause_reading if self._client.full else transport.resume_reading)()

    def expire(self, now: float, hung_up: bool) -> None:
        silent_seconds, client, upstream = now - self._active_at, self._client, self._upstream
        limit = self._routing.stream_timeout_seconds
        if hung_up and not client.full and silent_seconds > _HALF_CLOSED_SECONDS:
            self.abandon()
        elif not upstream or self._tunnel or not limit or silent_seconds < limit:
            return
        elif not client.full and (self._request.body.done or upstream.full):
            self._fail(504, "The replica did not answer in time.", "replica")
        elif silent_seconds > _CLIENT_SECONDS:
            self._fail(408, "The request's body did not arrive in time.", "client")

    async def _connect(self, backend: Backend | None) -> None:
        self._send(await self._routing.connect(backend))

    def _send(self, upstream: Upstream | None) -> None:
        self._connecting = None
        if self._over:  # A cancellation can be lost if the connection was made at the same moment.
            if upstream:
                upstream.backend.active -= 1
                upstream.transport.abort()
            return
        if not upstream:
            self._fail(503, "No replica is ready. See `pulumi-skyserve status`.", "replica")
            return
        self._upstream, upstream.receiver = upstream, self
        self._active_at = time.monotonic()
        self.from_client(self._request.head)

    async def _send_again(self, backend: Backend) -> None:
        """Retry on the same replica only, since this request may be what made it hang up."""
        try:
            upstream = await backend.connect()
        except (OSError, asyncio.TimeoutError):
            if not self._over:
                self.replica_closed(cleanly=False)
        else:
            if self._over:
                upstream.transport.abort()
            else:
                self._send(upstream)

    def _read_head(self, data: bytes) -> tuple[bytes, bytes]:
        """Return the head to send to the client, once the replica's is whole, and the rest."""
        request, searched, data = self._request, len(self._partial), self._partial + data
        while end := heads.end(data, searched):
            reply = heads.reply(data[:end], request.method)
            data, searched = data[end:], 0
            if reply.status == 101:
                if not request.websocket:
                    raise bodies.MalformedError("It changed to a protocol that wasn't asked for.")
                self._tunnel, self._keep_alive = (Frames(), Frames()), False
                request.body, reply.body, reply.streamed = bodies.Body(), bodies.Body(), True
            elif reply.status < 200:
                continue
            return self._begin_reply(reply), data
        self._partial = data
        return b"", b""

    def _begin_reply(self, reply: heads.Reply) -> bytes:
        self._reply = reply
        self._count(reply.status)
        if reply.streamed:
            self._routing.counts.streams_open += 1
            self._chunked = self._request.http11 and not self._tunnel
            self._keep_alive &= self._chunked
        self._keep_alive &= self._request.body.done and not self._routing.closing
        return reply.head(self._chunked, self._keep_alive)

    def _fail(self, status: int, text: str, ended_by: str) -> None:
        if self._reply:
            self._keep_alive = False  # A clean end would make half a reply look complete.
        else:
            self._count(status)
            self._keep_alive &= self._request.body.done and not self._routing.closing
            self._client.write(
                heads.own_reply(status, text, self._keep_alive, self._request.method)
            )
        self._end(ended_by)

    def _count(self, status: int) -> None:
        backend = self._upstream.backend if self._upstream else None
        self._routing.record(self._request, status, time.monotonic() - self._started, backend)

    def _end(self, reason: str, reusable: bool = False) -> None:
        self._over = True
        if self._connecting:
            self._connecting.cancel()
        if self._tunnel and any(frames.saw_close for frames in self._tunnel):
            reason = "done"
        if self._reply and self._reply.streamed:
            self._routing.counts.end_stream(reason)
        if upstream := self._upstream:
            self._upstream = upstream.receiver = None
            upstream.backend.active -= 1
            if reusable and not upstream.full and not self._client.full:
                upstream.backend.keep(upstream)
            elif reason == "done" and not upstream.full:
                upstream.transport.close()
            else:
                upstream.transport.abort()
        self._client.finish(self._keep_alive, unread=not self._request.body.done)
