"""Connects a run on this machine to a replica, by a socket in the gateway's private folder.

The first line names the replica's host and port. The rest is passed on as it is.
"""

import asyncio
import contextlib
from pathlib import Path

import msgspec

from pulumi_skyserve.gateway.folder import Folder
from pulumi_skyserve.home import socket_path

_CONNECT_SECONDS = 3


class Tunnel:
    def __init__(self, folder: Folder) -> None:
        self._socket = socket_path(folder.root / "tunnel.sock")
        self._server: asyncio.Task[asyncio.Server] | None = None

    async def open(self) -> Path:
        self._server = self._server or asyncio.create_task(
            asyncio.start_unix_server(_connect, self._socket)
        )
        await self._server
        return self._socket


async def _connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    faults = (OSError, asyncio.TimeoutError, msgspec.DecodeError)
    with contextlib.closing(writer), contextlib.suppress(*faults):
        host, port = msgspec.json.decode(await reader.readline(), type=tuple[str, int])
        connecting = asyncio.open_connection(host, port)
        theirs, to_them = await asyncio.wait_for(connecting, _CONNECT_SECONDS)
        with contextlib.closing(to_them):
            await asyncio.gather(_copy(reader, to_them), _copy(theirs, writer))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        try:
            while block := await reader.read(1 << 16):
                writer.write(block)
                await writer.drain()
        finally:
            writer.write_eof()
