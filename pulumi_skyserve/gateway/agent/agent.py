"""Starts the agent's parts. An unexpected error ends it, and the supervisor starts another."""

import asyncio
import contextlib
import functools
import logging
import os
from pathlib import Path

from pulumi_skyserve import log_writer
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway import protocol
from pulumi_skyserve.gateway.agent import load, peers, requests, usage
from pulumi_skyserve.gateway.agent.following import Followers
from pulumi_skyserve.gateway.agent.routing import Routing
from pulumi_skyserve.gateway.folder import Folder

_TICK_SECONDS = 0.2
#: An Envoy that keeps failing is started at most this often.
_RESTART_SECONDS = 1
#: A new Envoy waits this long for the controllers, since stored addresses may be out of date.
_FIRST_STATUS_SECONDS = 10
_REQUEST_BYTES = 16 << 20


async def run(folder: Folder) -> None:
    folder.prepare()
    routing = Routing(folder)
    followers, signals = Followers(routing), load.Signals(routing)
    await routing.waiting_room.serve(folder.waiting_socket)
    await routing.discovery.serve(folder.discovery_socket, [peers.answering(signals.loads)])
    answer = functools.partial(_answer, requests.Handler(routing, followers, signals))
    await asyncio.start_unix_server(answer, folder.agent_socket, limit=_REQUEST_BYTES)
    await asyncio.gather(
        followers.run(),
        _keep_envoy_running(routing, followers),
        _release_backends(routing),
        signals.run(),
        usage.run(routing),
        _bound_logs(folder),
    )


async def _answer(
    handler: requests.Handler, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        try:
            _, request = protocol.read(await reader.readline())
            writer.write(protocol.answer(await handler.handle(request)))
        except SkyServeError as error:
            writer.write(protocol.failure(error))
        except Exception:
            logging.exception("A request failed")
            log = handler.routing.folder.agent_log
            writer.write(
                protocol.failure(SkyServeError(f"This is a bug in pulumi-skyserve. See {log}."))
            )
        await writer.drain()


async def _keep_envoy_running(routing: Routing, followers: Followers) -> None:
    if not routing.envoy.is_running:
        routes = [each.route for each in routing.stored.routes.values()]
        await followers.refresh(routes, _FIRST_STATUS_SECONDS)
    while routing.folder.store.exists():
        if not routing.envoy.is_running:
            logging.warning("Starting Envoy")
            routing.envoy.start()
            await asyncio.sleep(_RESTART_SECONDS)
        await asyncio.sleep(_TICK_SECONDS)
    routing.envoy.kill()  # Without its folder, nobody could stop it or revoke a key.
    raise SkyServeError("The gateway's folder was deleted.")


async def _release_backends(routing: Routing) -> None:
    while True:
        await routing.release_idle()
        await asyncio.sleep(_TICK_SECONDS)


async def _bound_logs(folder: Folder) -> None:
    """Their writers keep them open, so a log that is too long is copied aside and emptied."""

    def rotate(path: Path) -> None:
        with contextlib.suppress(OSError):
            if path.stat().st_size > log_writer.LIMIT_BYTES:
                log_writer.older(path).write_bytes(path.read_bytes()[-log_writer.LIMIT_BYTES :])
                os.truncate(path, 0)

    while True:
        rotate(folder.agent_log)
        rotate(folder.envoy_log)
        await asyncio.sleep(60)
