"""Sending a probe or a check to one replica, or to a service's endpoint."""

import dataclasses
import functools
import ssl
import time
from collections.abc import Callable
from pathlib import Path

import httpx
import tenacity

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.checks.replies import Reply
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model.check import MAX_BODY_BYTES, Check

_CONNECT_SECONDS = 5
#: What SkyServe's load balancer says while it has yet to learn of the new replicas.
_LAGGING = (500, 502, 503)


@dataclasses.dataclass(frozen=True)
class NoReply:
    text: str
    #: It may pass, since the load balancer may only be behind.
    may_pass: bool = False
    #: Nothing came from the machine at all, not even a refusal.
    unreached: bool = False


@dataclasses.dataclass(frozen=True)
class Target:
    ctx: Context
    url: str
    #: How long a fault that may pass is tried again. Only a load balancer needs that.
    patience: float = 0
    #: The one certificate to trust. An endpoint is named by its address, which it won't carry.
    certificate: Path | None = None

    def answers(self, path: str) -> bool:
        """Whether a server can be reached there. The request carries no secret."""
        return isinstance(self._send(Check(path), _CONNECT_SECONDS), Reply)

    def probe(self, task: tasks.Task) -> NoReply | None:
        """Send the task's readiness probe. Return what went wrong, if anything."""
        probe = task.probe
        request = Check(probe.path, probe.post_data, probe.headers)

        def timeout(waited: float) -> float:
            # SkyServe never answers a request that it is retrying when its first replica arrives.
            # So give up early on the first ones, and allow each later one more time.
            early = 1 + waited / 2 if self.patience else probe.timeout_seconds
            return min(probe.timeout_seconds, early)

        reply = self._persist(request, timeout)
        if isinstance(reply, NoReply):
            return reply
        fault = request.fault(reply.status, reply.body)
        return NoReply(fault) if fault else None

    def ask(self, check: Check, least_seconds: float = 0) -> Reply | NoReply:
        return self._persist(check, lambda _: max(check.limit_seconds, least_seconds))

    def _persist(self, check: Check, timeout: Callable[[float], float]) -> Reply | NoReply:
        def may_pass(reply: Reply | NoReply) -> bool:
            if isinstance(reply, NoReply):
                return reply.may_pass
            return reply.status in _LAGGING and reply.status != check.status

        started = self.ctx.now()
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(may_pass),
            stop=lambda _: self.ctx.now() - started >= self.patience,
            wait=tenacity.wait_fixed(0.5),
            sleep=self.ctx.sleep,
            before_sleep=lambda _: self.ctx.report.progress(f"waiting for {self.url} to answer"),
            retry_error_callback=lambda attempt: attempt.outcome and attempt.outcome.result(),
        )
        return retrying(lambda: self._send(check, timeout(self.ctx.now() - started)))

    def _send(self, check: Check, timeout: float) -> Reply | NoReply:
        self.ctx.check_cancelled()
        try:
            with httpx.Client(
                timeout=httpx.Timeout(timeout, connect=_CONNECT_SECONDS),
                verify=self._trust,
                trust_env=httpx.URL(self.url).host not in ("127.0.0.1", "localhost"),
                follow_redirects=check.status == httpx.codes.OK,  # SkyServe's probe follows them.
            ) as client:
                return self._read(client, check, timeout)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            unreached = "refused" not in str(error).lower()
            return NoReply(f"{check} could not connect: {error}", True, unreached)
        except httpx.TimeoutException:
            return NoReply(f"{check} got no whole answer in {timeout:.0f} s", may_pass=True)
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            # Its text can quote a header.
            return NoReply(f"{check} failed: {type(error).__name__}")

    def _read(self, client: httpx.Client, check: Check, timeout: float) -> Reply:
        url, body, started = self.url + check.path, bytearray(), time.perf_counter()
        with client.stream(check.method, url, json=check.post_data, headers=check.headers) as reply:
            for chunk in reply.iter_bytes():
                self.ctx.check_cancelled()
                body += chunk
                if time.perf_counter() - started > timeout:
                    raise httpx.ReadTimeout("The stream went on.")
                if len(body) > MAX_BODY_BYTES:
                    break
        seconds, kind = time.perf_counter() - started, reply.headers.get("Content-Type", "").lower()
        return Reply(reply.status_code, bytes(body), seconds, kind, len(body) > MAX_BODY_BYTES)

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
