"""Asking a service's own endpoint, where the controller's word is not enough."""

import dataclasses
import ssl
from collections.abc import Callable
from pathlib import Path

import httpx
import tenacity

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model.check import MAX_BODY_BYTES, Check

_CONNECT_SECONDS = 5
_CHECK_SECONDS = 60
#: What SkyServe's load balancer says while it has yet to learn of the new replicas.
_LAGGING = (500, 502, 503)


@dataclasses.dataclass(frozen=True)
class Fault:
    text: str
    #: It may pass, since the load balancer may only be behind.
    may_pass: bool = False


@dataclasses.dataclass(frozen=True)
class Endpoint:
    ctx: Context
    url: str
    #: How long a fault that may pass is tried again.
    patience: float
    #: The one certificate to trust. An endpoint is named by its address, which it won't carry.
    certificate: Path | None = None

    def probe(self, task: tasks.Task) -> str | None:
        """Send the task's readiness probe. Return what went wrong, if anything."""
        probe = task.probe
        # SkyServe never answers a request that it is retrying when its first replica arrives.
        # So give up early on the first ones, and allow each later one more time.
        request = Check(probe.path, probe.post_data, probe.headers)
        return self._persist(request, lambda waited: min(probe.timeout_seconds, 1 + waited / 2))

    def check(self, check: Check) -> str | None:
        return self._persist(check, lambda _: _CHECK_SECONDS)

    def _persist(self, check: Check, timeout: Callable[[float], float]) -> str | None:
        started = self.ctx.now()
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda fault: fault is not None and fault.may_pass),
            stop=lambda _: self.ctx.now() - started >= self.patience,
            wait=tenacity.wait_fixed(0.5),
            sleep=self.ctx.sleep,
            before_sleep=lambda _: self.ctx.report.progress(f"waiting for {self.url} to answer"),
            retry_error_callback=lambda attempt: attempt.outcome and attempt.outcome.result(),
        )
        fault = retrying(lambda: self._send(check, timeout(self.ctx.now() - started)))
        return f"at {self.url}, {fault.text}" if fault else None

    def _send(self, check: Check, timeout: float) -> Fault | None:
        self.ctx.check_cancelled()
        try:
            with httpx.stream(
                check.method,
                self.url + check.path,
                json=check.post_data,
                headers=check.headers,
                timeout=httpx.Timeout(timeout, connect=_CONNECT_SECONDS),
                verify=self._trust(),
                trust_env=httpx.URL(self.url).host not in ("127.0.0.1", "localhost"),
            ) as reply:
                body = bytearray()
                for chunk in reply.iter_bytes():
                    body += chunk
                    if len(body) >= MAX_BODY_BYTES:
                        break
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            return Fault(f"{check} could not connect: {error}", may_pass=True)
        except httpx.ReadTimeout:
            return Fault(f"{check} got no answer in {timeout:.0f} s", may_pass=True)
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            return Fault(f"{check} failed: {type(error).__name__}")  # Its text can quote a header.
        fault = check.fault(reply.status_code, bytes(body))
        return Fault(fault, reply.status_code in _LAGGING) if fault else None

    def _trust(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self.certificate:
            context.load_verify_locations(self.certificate)
            context.check_hostname = False
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        elif self.url.startswith("https:"):
            context.load_default_certs()
        return context
