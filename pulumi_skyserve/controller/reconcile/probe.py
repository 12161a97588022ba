"""Readiness probes, and the checks and settling time that a new replica must pass."""

import asyncio
import dataclasses
import time
from collections.abc import Awaitable, Callable

import aiohttp

from pulumi_skyserve.controller.store.stored_version import Version
from pulumi_skyserve.model import hold
from pulumi_skyserve.model.check import MAX_BODY_BYTES, Check
from pulumi_skyserve.traffic.listening import LOOPBACK

_CHECK_SECONDS = 60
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
        request = Check(probe.path, probe.post_data, probe.headers or {})
        failure = await self._send(port, request, probe.timeout_seconds)
        if failure and version.hold and not failure.refused:
            return ProbeFailure(hold.FAULT)
        return failure

    async def check_and_settle(
        self,
        port: int,
        version: Version,
        probe: Callable[[Version], Awaitable[ProbeFailure | None]],
    ) -> str | None:
        """Run the version's checks, then probe for `settle_seconds`. Return any failure."""
        timeout = max(_CHECK_SECONDS, version.task.probe.timeout_seconds)
        for check in version.checks:
            if failure := await self._send(port, check, timeout):
                return f"failed a check: {failure.text}"
        settle = version.record.settle_seconds
        deadline = time.monotonic() + settle
        while (left := deadline - time.monotonic()) > 0:
            await asyncio.sleep(min(left, max(_SETTLING_INTERVAL, min(1, settle / 20))))
            if failure := await probe(version):
                return f"passed its probe, then relapsed within {settle:g} s: {failure.text}"
        return None

    async def close(self) -> None:
        await self._session.close()

    async def _send(self, port: int, check: Check, timeout: float) -> ProbeFailure | None:
        try:
            async with self._session.request(
                check.method,
                f"http://{LOOPBACK}:{port}{check.path}",
                json=check.post_data,
                headers=check.headers,
                timeout=aiohttp.ClientTimeout(total=timeout),
                allow_redirects=check.status == 200,  # SkyServe's probe follows them.
            ) as reply:
                body = bytearray()
                while len(body) < MAX_BODY_BYTES and (chunk := await reply.content.readany()):
                    body += chunk
        except aiohttp.ClientConnectorError:
            return ProbeFailure(f"{check}: connection refused on port {port}", refused=True)
        except asyncio.TimeoutError:
            return ProbeFailure(f"{check}: no answer in {timeout:g} s")
        except (aiohttp.ClientError, ValueError) as error:
            return ProbeFailure(f"{check}: {type(error).__name__}")  # Its text can quote a header.
        fault = check.fault(reply.status, bytes(body))
        return ProbeFailure(fault) if fault else None
