"""Readiness probes, and the checks and settling time that a new replica must pass."""

import asyncio
import dataclasses
import time
from collections.abc import Awaitable, Callable

import aiohttp

from pulumi_skyserve.controller.store.stored_version import Version
from pulumi_skyserve.model import hold
from pulumi_skyserve.model.check import MAX_BODY_BYTES, Check
from pulumi_skyserve.redaction.redactor import Redactor
from pulumi_skyserve.replies.reply import Reply
from pulumi_skyserve.traffic.listening import LOOPBACK

_SETTLING_INTERVAL = 0.1


@dataclasses.dataclass(frozen=True)
class ProbeFailure:
    text: str
    #: True if nothing listens on the port.
    refused: bool = False


class Prober:
    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def probe(self, port: int, version: Version) -> ProbeFailure | None:
        probe = version.task.probe
        request = Check.of_probe(probe)
        reply = await self._send(port, request, probe.timeout_seconds)
        if isinstance(reply, ProbeFailure):
            failure = reply
        elif fault := request.fault(reply.status, reply.body):
            failure = ProbeFailure(fault)
        else:
            return None
        if version.hold and not failure.refused:
            return ProbeFailure(hold.FAULT)
        return failure

    async def check_and_settle(
        self,
        port: int,
        version: Version,
        probe: Callable[[Version], Awaitable[ProbeFailure | None]],
    ) -> str | None:
        """Run the version's checks, then probe for `settle_seconds`. Return any failure."""
        for check in version.checks:
            if fault := await self._check(port, version, check):
                return f"failed a check: {fault}"
        settle = version.record.settle_seconds
        deadline = time.monotonic() + settle
        while (left := deadline - time.monotonic()) > 0:
            await asyncio.sleep(min(left, max(_SETTLING_INTERVAL, min(1, settle / 20))))
            if failure := await probe(version):
                return f"passed its probe, then relapsed within {settle:g} s: {failure.text}"
        return None

    async def close(self) -> None:
        await self._session.close()

    async def _check(self, port: int, version: Version, check: Check) -> str | None:
        """Judge as the provider does where it has nothing to compare with."""
        from pulumi_skyserve.replies.verdicts import Judge  # Few daemons ever run a check.

        judge, replies = Judge(check, Redactor(version.secret_values).text), []
        timeout = max(check.limit_seconds, version.task.probe.timeout_seconds)
        for _ in range(check.repeat):
            reply = await self._send(port, check, timeout)
            if isinstance(reply, ProbeFailure):
                return reply.text
            if fault := await asyncio.to_thread(judge.of_reply, reply):  # It can have megabytes.
                return _first_sentence(fault)
            replies.append(Reply(reply.status, b"", reply.seconds))
        return _first_sentence(fault) if (fault := judge.of_times(replies)) else None

    async def _send(self, port: int, check: Check, timeout: float) -> Reply | ProbeFailure:
        started = time.perf_counter()
        try:
            async with self._session.request(
                check.method,
                f"http://{LOOPBACK}:{port}{check.path}",
                data=check.body,
                headers=check.sent_headers,
                timeout=aiohttp.ClientTimeout(total=timeout),
                allow_redirects=check.status == 200,  # SkyServe's probe follows them.
            ) as reply:
                body = bytearray()
                while len(body) <= MAX_BODY_BYTES and (chunk := await reply.content.readany()):
                    body += chunk
        except aiohttp.ClientConnectorError:
            return ProbeFailure(f"{check}: connection refused on port {port}", refused=True)
        except asyncio.TimeoutError:
            return ProbeFailure(f"{check}: no answer in {timeout:g} s")
        except aiohttp.ClientPayloadError:
            return ProbeFailure(f"{check}: its answer was cut short")
        except (aiohttp.ClientError, ValueError) as error:
            return ProbeFailure(f"{check}: {type(error).__name__}")  # Its text can quote a header.
        seconds, kind = time.perf_counter() - started, reply.headers.get("Content-Type", "").lower()
        return Reply(reply.status, bytes(body), seconds, kind, len(body) > MAX_BODY_BYTES)


def _first_sentence(fault: str) -> str:
    """A replica's status is one line, and leaves out the start of the reply."""
    return fault.partition("\n")[0].removesuffix(".")
