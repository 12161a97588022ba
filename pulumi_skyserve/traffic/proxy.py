"""Passing one request, or one WebSocket, to one replica."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import Protocol

import aiohttp
from aiohttp import hdrs, web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from pulumi_skyserve.traffic.backends import LOOPBACK

#: Bodies up to this size are read whole; larger ones are streamed.
_SMALL_BODY = 1 << 16
#: This is below any common server's own limit, so that a connection is never closed under us.
_KEEP_ALIVE_SECONDS = 1
_HOP_BY_HOP = frozenset(
    ("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection")
) | {"te", "trailer", "transfer-encoding", "upgrade", "expect"}
_AUTOMATIC = (hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.USER_AGENT, hdrs.CONTENT_TYPE)


class Meter(Protocol):
    """Where a load balancer counts its traffic."""

    def request(self, method: str, status: int, seconds: float) -> None: ...

    def stream_opened(self) -> None: ...

    def stream_closed(self, reason: str) -> None: ...


class NeverSentError(Exception):
    """No connection was made, so another replica can safely have the request."""


class Proxy:
    def __init__(self, stream_timeout: float, meter: Meter) -> None:
        self._meter = meter
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=stream_timeout or None),
            auto_decompress=False,
            skip_auto_headers=_AUTOMATIC,
        )
        # aiohttp would send a GET or PUT again after a disconnect, though it may have run.
        self._session._retry_connection = False

    async def forward(
        self,
        request: web.BaseRequest,
        body: bytes | None,
        port: int,
        on_head: Callable[[int], None],
    ) -> web.StreamResponse:
        """`body` is from `small_body`. `on_head` gets the reply's status, before its body."""
        url = URL(f"http://{LOOPBACK}:{port}{request.rel_url.raw_path_qs}", encoded=True)
        headers = _end_to_end(request.headers)
        headers.add("X-Forwarded-For", request.remote or "")
        headers.setdefault("X-Forwarded-Proto", request.scheme)
        try:
            if request.headers.get(hdrs.UPGRADE, "").lower() == "websocket":
                return await self._websocket(request, url, headers, on_head)
            streamed = request.content.iter_any() if body is None else None
            reply = await self._session.request(
                request.method, url, headers=headers, data=body or streamed, allow_redirects=False
            )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            raise NeverSentError from None
        async with reply:  # Leaving early closes the connection, which tells the replica.
            on_head(reply.status)
            return await self._relay(request, reply)

    async def close(self) -> None:
        await self._session.close()

    async def _relay(
        self, request: web.BaseRequest, reply: aiohttp.ClientResponse
    ) -> web.StreamResponse:
        headers = _end_to_end(reply.headers)
        if reply.content.is_eof() and request.method != hdrs.METH_HEAD:
            body = reply.content.read_nowait()
            return web.Response(
                status=reply.status, reason=reply.reason, headers=headers, body=body
            )
        response = web.StreamResponse(status=reply.status, reason=reply.reason, headers=headers)
        with self._stream(counted=reply.content_length is None) as end:
            await response.prepare(request)
            while True:
                try:
                    chunk = await reply.content.readany()
                except (aiohttp.ClientError, asyncio.TimeoutError):
                    end("replica")
                    if request.transport:  # A clean end would pass half a reply off as whole.
                        request.transport.close()
                    return response
                if not chunk:
                    end("done")
                    await response.write_eof()
                    return response
                await response.write(chunk)

    async def _websocket(
        self,
        request: web.BaseRequest,
        url: URL,
        headers: CIMultiDict[str],
        on_head: Callable[[int], None],
    ) -> web.StreamResponse:
        offered = ",".join(headers.getall(hdrs.SEC_WEBSOCKET_PROTOCOL, ())).split(",")
        try:
            replica = await self._session.ws_connect(
                url,
                headers=[(k, v) for k, v in headers.items() if "sec-websocket" not in k.lower()],
                protocols=[protocol.strip() for protocol in offered if protocol.strip()],
                max_msg_size=0,
            )
        except aiohttp.WSServerHandshakeError as error:
            status = error.status if error.status >= 400 else 502
            on_head(status)
            return web.Response(status=status, text="The replica did not accept the WebSocket.\n")
        async with replica:
            protocols = [replica.protocol] if replica.protocol else []
            client = web.WebSocketResponse(protocols=protocols, max_msg_size=0, compress=False)
            await client.prepare(request)
            on_head(101)
            with self._stream(counted=True) as end:
                await _splice(client, replica, end)
            return client

    @contextlib.contextmanager
    def _stream(self, counted: bool) -> Iterator[Callable[[str], None]]:
        """Yields a function that takes the reason for the end. By default the client left."""
        reasons = ["client"]
        if counted:
            self._meter.stream_opened()
        try:
            yield reasons.append
        finally:
            if counted:
                self._meter.stream_closed(reasons[-1])


async def small_body(request: web.BaseRequest) -> bytes | None:
    """The request's body, or None if it is to be streamed."""
    if request.headers.get(hdrs.EXPECT, "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    if not request.body_exists:
        return b""
    length = request.content_length
    return await request.content.read() if length is not None and length <= _SMALL_BODY else None


Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


async def _splice(client: Socket, replica: Socket, end: Callable[[str], None]) -> None:
    pumps = {
        asyncio.create_task(_pump(client, replica)): ("client", replica),
        asyncio.create_task(_pump(replica, client)): ("replica", client),
    }
    try:
        done, _ = await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        first = done.pop()
        side, other = pumps[first]
        farewell = first.result()
        end("done" if farewell else side)
        code, reason = farewell or (aiohttp.WSCloseCode.INTERNAL_ERROR, "")
        await other.close(code=code, message=reason.encode())
    finally:
        for pump in pumps:
            pump.cancel()


async def _pump(source: Socket, sink: Socket) -> tuple[int, str] | None:
    """Copy messages. Return the close code and reason, or None if the source just vanished."""
    with contextlib.suppress(ConnectionError):
        while True:
            message = await source.receive()
            if message.type == aiohttp.WSMsgType.TEXT:
                await sink.send_str(message.data)
            elif message.type == aiohttp.WSMsgType.BINARY:
                await sink.send_bytes(message.data)
            elif message.type == aiohttp.WSMsgType.CLOSE:
                return message.data or aiohttp.WSCloseCode.OK, message.extra or ""
            else:
                break
    return None


def _end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    dropped = _HOP_BY_HOP
    if named := headers.get(hdrs.CONNECTION):
        dropped = dropped | {name.strip().lower() for name in named.split(",")}
    return CIMultiDict([item for item in headers.items() if item[0].lower() not in dropped])
