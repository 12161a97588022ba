"""Envoy's admin interface. It has no login, so it is on a socket in the private folder."""

import asyncio
import contextlib
import dataclasses
import json
from pathlib import Path
from typing import Any

import aiohttp

from pulumi_skyserve.client.errors import ControllerError

_TIMEOUT = aiohttp.ClientTimeout(total=10)

#: A backend's address and port. None is the agent, for the requests that found no backend.
Place = tuple[str, int] | None


@dataclasses.dataclass(frozen=True)
class Requests:
    open: int = 0
    total: int = 0


class Admin:
    def __init__(self, socket: Path) -> None:
        connector = aiohttp.UnixConnector(str(socket), force_close=True)
        self._session = aiohttp.ClientSession("http://envoy", connector=connector, timeout=_TIMEOUT)

    async def is_listening(self) -> bool:
        with contextlib.suppress(ControllerError):
            await self._call("GET", "/ready")
            return bool(await self._call("GET", "/listeners"))
        return False

    async def listener_error(self) -> str:
        """Why Envoy last rejected the listener, if it did."""
        with contextlib.suppress(ControllerError):
            dump = await self._json("/config_dump", resource="dynamic_listeners")
            errors = (each.get("error_state", {}) for each in dump.get("configs", ()))
            return next((each["details"] for each in errors if each.get("details")), "")
        return ""

    async def requests(self, cluster: str) -> dict[tuple[str, Place], Requests]:
        """The requests in the clusters whose names begin so, by cluster and place."""
        found = {}
        reply = await self._json("/clusters", format="json", filter=f"{cluster}.*")
        for each in reply.get("cluster_statuses", ()):
            for host in each.get("host_statuses", ()):
                where = host["address"].get("socket_address")
                place = (where["address"], where["port_value"]) if where else None
                stats = {stat["name"]: int(stat.get("value", 0)) for stat in host["stats"]}
                found[each["name"], place] = Requests(stats["rq_active"], stats["rq_total"])
        return found

    async def reopen_logs(self) -> None:
        """Have Envoy start a new access log, after the present one has been renamed."""
        await self._call("POST", "/reopen_logs")

    async def _json(self, path: str, **query: str) -> Any:
        return json.loads(await self._call("GET", path, **query))

    async def _call(self, method: str, path: str, **query: str) -> bytes:
        try:
            async with self._session.request(method, path, params=query) as response:
                response.raise_for_status()
                return await response.read()
        except (aiohttp.ClientError, asyncio.TimeoutError):
            raise ControllerError("The gateway's Envoy doesn't answer.") from None
