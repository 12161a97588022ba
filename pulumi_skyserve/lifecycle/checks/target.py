"""Sending a probe or a check to one replica, or to a service's endpoint."""

import dataclasses
import functools
import socket
import ssl
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING
from urllib import parse

import tenacity

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.checks.replies import ConnectFailure, NoReply
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model.check import MAX_BODY_BYTES, Check
from pulumi_skyserve.replies.reply import Reply

if TYPE_CHECKING:
    import httpx

_CONNECT_SECONDS = 5
#: What a proxy says when it can't, or won't, pass a request on.
_FROM_PROXY = (407, 502, 503, 504)
#: What SkyServe's load balancer says while it has yet to learn of the new replicas.
_LAGGING = (500, 502, 503)


@dataclasses.dataclass(frozen=True)
class Target:
    ctx: Context
    url: str
    #: How long to retry a retriable error. Only a load balancer needs retries.
    retry_seconds: float = 0
    #: The only certificate to trust. It won't name the endpoint's address, so that isn't checked.
    certificate: Path | None = None
    #: How long to wait for the URL's name to resolve, on top of `retry_seconds`.
    dns_seconds: float = 0

    def answers(self, path: str) -> bool:
        """Whether a replica that is ready can be reached there. The request carries no secret."""
        reply = self._send(Check(path), _CONNECT_SECONDS)
        return isinstance(reply, Reply) and not self._is_from_proxy(reply, ready=True)

    def probe(self, task: tasks.Task) -> NoReply | None:
        """Send the task's readiness probe. Return what went wrong, if anything."""
        probe = task.probe
        request = Check.of_probe(probe)

        def timeout(waited: float) -> float:
            # SkyServe never answers a request that it is retrying when its first replica arrives.
            # So give up early on the first ones, and allow each later one more time.
            early = 1 + waited / 2 if self.retry_seconds else probe.timeout_seconds
            return min(probe.timeout_seconds, early)

        reply = self._persist(request, timeout)
        if isinstance(reply, NoReply):
            return reply
        fault = request.fault(reply.status, reply.body)
        connect_failure = ConnectFailure.PROXY_ERROR if self._is_from_proxy(reply) else None
        return NoReply(fault, connect_failure=connect_failure) if fault else None

    def ask(self, check: Check, least_seconds: float = 0) -> Reply | NoReply:
        return self._persist(check, lambda _: max(check.limit_seconds, least_seconds))

    def _persist(self, check: Check, timeout: Callable[[float], float]) -> Reply | NoReply:
        def is_unresolved(reply: Reply | NoReply) -> bool:
            return isinstance(reply, NoReply) and reply.connect_failure is ConnectFailure.UNRESOLVED

        def is_retriable(reply: Reply | NoReply) -> bool:
            if isinstance(reply, NoReply):
                return reply.retriable
            return reply.status in _LAGGING and reply.status != check.status

        def send(waited: float) -> Reply | NoReply:
            return self._send(check, timeout(waited))

        return self._retry(
            lambda _: self._retry(send, is_retriable, self.retry_seconds),
            is_unresolved,
            self.dns_seconds,
        )

    def _retry(
        self,
        send: Callable[[float], Reply | NoReply],
        again: Callable[[Reply | NoReply], bool],
        seconds: float,
    ) -> Reply | NoReply:
        """Retry for up to `seconds`. `send` receives the time that earlier attempts took."""
        started = self.ctx.now()
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(again),
            stop=lambda _: self.ctx.now() - started >= seconds,
            wait=tenacity.wait_fixed(0.5),
            sleep=self.ctx.sleep,
            before_sleep=lambda _: self.ctx.report.progress(f"waiting for {self.url} to answer"),
            retry_error_callback=lambda attempt: attempt.outcome and attempt.outcome.result(),
        )
        return retrying(lambda: send(self.ctx.now() - started))

    def _send(self, check: Check, timeout: float) -> Reply | NoReply:
        import httpx  # Imported late, so that a preview, which sends nothing, stays fast.

        self.ctx.check_cancelled()
        try:
            with httpx.Client(
                timeout=httpx.Timeout(timeout, connect=_CONNECT_SECONDS),
                verify=self._trust,
                trust_env=not self._is_local,
                follow_redirects=check.status == httpx.codes.OK,  # SkyServe's probe follows them.
            ) as client:
                return self._read(client, check, timeout)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            return NoReply(
                f"{check} could not connect: {error}", True, self._connect_failure(error)
            )
        except httpx.ProxyError as error:
            return NoReply(
                f"{check} got no further than the proxy: {error}", True, ConnectFailure.PROXY_ERROR
            )
        except (httpx.TimeoutException, TimeoutError):
            return NoReply(f"{check} got no whole answer in {timeout:.0f} s", retriable=True)
        except httpx.RemoteProtocolError:
            return NoReply(f"{check} got an answer that was cut short, or is not HTTP")
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            # The error's own text is left out, since it can quote a header.
            return NoReply(f"{check} failed: {type(error).__name__}")

    def _read(self, client: "httpx.Client", check: Check, timeout: float) -> Reply:
        url, body, started = self.url + check.path, bytearray(), time.perf_counter()
        headers = check.sent_headers
        with client.stream(check.method, url, content=check.body, headers=headers) as reply:
            for chunk in reply.iter_bytes():
                self.ctx.check_cancelled()
                body += chunk
                if time.perf_counter() - started > timeout:
                    raise TimeoutError
                if len(body) > MAX_BODY_BYTES:
                    break
        seconds, kind = time.perf_counter() - started, reply.headers.get("Content-Type", "").lower()
        return Reply(reply.status_code, bytes(body), seconds, kind, len(body) > MAX_BODY_BYTES)

    def _connect_failure(self, error: BaseException) -> ConnectFailure | None:
        """Classify a connection error. Return None if the server's own machine refused it."""
        while error.__context__ and not isinstance(error, OSError):
            error = error.__context__
        if isinstance(error, socket.gaierror):
            return ConnectFailure.UNRESOLVED
        is_refusal = isinstance(error, ConnectionRefusedError) and not self._has_proxy
        return None if is_refusal else ConnectFailure.DROPPED

    def _is_from_proxy(self, reply: Reply, ready: bool = False) -> bool:
        """Whether a proxy sent this. A starting replica may send the same; a `ready` one won't."""
        if self._has_proxy and reply.status == 403:  # A proxy's rules may forbid the address.
            return "html" in reply.content_type
        return reply.status in _FROM_PROXY and (ready or self._has_proxy)

    @property
    def _is_local(self) -> bool:
        return parse.urlsplit(self.url).hostname in ("127.0.0.1", "localhost")

    @property
    def _has_proxy(self) -> bool:
        from urllib import request

        url, proxies = parse.urlsplit(self.url), request.getproxies()
        is_set = url.scheme in proxies or "all" in proxies
        return is_set and not self._is_local and not request.proxy_bypass(url.netloc)

    @functools.cached_property
    def _trust(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self.certificate:
            context.load_verify_locations(self.certificate)
            context.check_hostname = False
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        elif self.url.startswith("https:"):
            context.load_default_certs()
        return context
