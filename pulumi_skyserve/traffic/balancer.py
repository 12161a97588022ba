"""A service's load balancer."""

import asyncio
import collections
import socket
import ssl
import time
from collections.abc import Awaitable, Callable

import aiohttp
from aiohttp import web

from pulumi_skyserve import task as tasks
from pulumi_skyserve.traffic import backends, proxy

_ATTEMPTS = 3
#: nginx's status for a client that left before the reply began.
_CLIENT_LEFT = 499
#: A request that finds no replica awaits this, for so many seconds at most, in case one starts.
Wake = Callable[[float], Awaitable[None]]
WINDOW_SECONDS = 60


class RequestWindow:
    """Counts the last minute's requests, a second at a time."""

    def __init__(self) -> None:
        self._seconds: collections.deque[list[int]] = collections.deque(maxlen=WINDOW_SECONDS + 1)

    def add(self, now: float) -> None:
        if self._seconds and self._seconds[-1][0] == int(now):
            self._seconds[-1][1] += 1
        else:
            self._seconds.append([int(now), 1])

    def count(self, now: float) -> int:
        return sum(count for second, count in self._seconds if second > now - WINDOW_SECONDS)


class Balancer:
    def __init__(
        self, task: tasks.Task, meter: proxy.Meter, log: Callable[[str], None], wake: Wake
    ) -> None:
        self.rotation = backends.Rotation(task.load_balancing_policy != "round_robin")
        self.requests = RequestWindow()
        #: Requests that are waiting for a first replica.
        self.held = 0
        self._hold_seconds = task.stream_timeout_seconds
        self._meter, self._log, self._wake = meter, log, wake
        self._proxy = proxy.Proxy(task.stream_timeout_seconds, meter)
        self._handler = web.Server(
            self._handle, handler_cancellation=True, auto_decompress=False, access_log=None
        )
        self._server: asyncio.Server | None = None

    async def start(self, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
        loop = asyncio.get_running_loop()
        self._log(f"listening on port {listener.getsockname()[1]}")
        self._server = await loop.create_server(self._handler, sock=listener, ssl=tls, backlog=1024)

    async def close(self, grace_seconds: float) -> None:
        """Stop listening, and let the requests in hand finish."""
        if self._server:
            self._server.close()
        self._handler.pre_shutdown()
        await self._handler.shutdown(grace_seconds)
        await self._proxy.close()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        started = time.monotonic()
        self.requests.add(started)
        backend: backends.Backend | None = None
        counted = False

        def count(status: int) -> None:
            nonlocal counted
            if not counted:
                counted, seconds = True, time.monotonic() - started
                self._meter.request(request.method, status, seconds)
                where = f"replica {backend.replica_id}" if backend else "no replica"
                path = request.rel_url.raw_path  # The query is left out, as it may hold a key.
                self._log(f"{request.method} {path} {status} {seconds:.3f}s {where}")

        def fail(status: int, text: str) -> web.Response:
            count(status)
            return web.Response(status=status, text=text + "\n")

        try:
            body = await proxy.small_body(request)
            tried: list[backends.Backend] = []
            while len(tried) < _ATTEMPTS and (backend := await self._choose(tried)):
                backend.acquire()
                try:
                    return await self._proxy.forward(request, body, backend.port, count)
                except proxy.NeverSentError:
                    tried.append(backend)
                    backend.suspect.set()
                finally:
                    backend.release()
            return fail(503, "No replica is ready. See `pulumi-skyserve status`.")
        except asyncio.TimeoutError:
            return fail(504, "The replica did not answer in time.")
        except (aiohttp.ClientError, ConnectionError):
            left = request.transport is None or request.transport.is_closing()
            return fail(_CLIENT_LEFT if left else 502, "The replica broke off the request.")
        finally:
            count(_CLIENT_LEFT)

    async def _choose(self, tried: list[backends.Backend]) -> backends.Backend | None:
        if not self.rotation.backends:
            self.held += 1
            try:
                await self._wake(self._hold_seconds)
            finally:
                self.held -= 1
        return self.rotation.choose(tried)
