"""Answers a request on the gateway's own machine, through the agent wherever one runs."""

import contextlib
import dataclasses
import fcntl
import functools
import itertools
import os
import random
import socket
from collections.abc import Iterator
from typing import Any

import tenacity

from pulumi_skyserve import processes
from pulumi_skyserve.client.errors import ControllerError, RefusedError, UnreachableError
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway import launcher, protocol, records
from pulumi_skyserve.gateway.envoy import binary
from pulumi_skyserve.gateway.errors import GoneError
from pulumi_skyserve.gateway.folder import Folder
from pulumi_skyserve.gateway.usage import answers as usage
from pulumi_skyserve.home import Home, make_private
from pulumi_skyserve.model.gateway import Key, RouteStatus, ServiceRoute
from pulumi_skyserve.task.errors import printable

#: How long an agent may take to start, and to answer.
_START_SECONDS, _REPLY_SECONDS = 60, 180
#: Below the ports of outgoing connections and of local replicas, so it stays free in a restart.
_FREE_PORTS = range(8100, 9000)
_STOPPED = "it is not running"


def answer(home: Home, line: bytes) -> bytes:
    try:
        name, request = protocol.read(line)
        return protocol.answer(handle(home, name, request))
    except SkyServeError as error:
        return protocol.failure(error)


def handle(home: Home, name: str, request: protocol.Request[Any]) -> object:
    if isinstance(request, protocol.CheckHost):
        binary.find()
        return None
    if isinstance(request, protocol.Create):
        return _create(home, request)
    folder = Folder(home, name)
    _require(folder)
    with processes.locked(folder.start_lock):
        _require(folder)
        if isinstance(request, protocol.Delete):
            return _delete(folder, request)
        if isinstance(request, usage.Request):
            return usage.answer(folder, request)
        if not launcher.is_started(folder):
            with contextlib.suppress(_NeedsAgentError):
                return _while_stopped(folder, request)
        launcher.start(folder)
    return protocol.ask(functools.partial(_to_agent, folder), name, request)


class _NeedsAgentError(Exception):
    pass


def _require(folder: Folder) -> None:
    if folder.store.exists():
        return
    where = f"{folder.home.root} on {socket.gethostname()}"
    if folder.was_made_here:
        raise GoneError(f"{folder.name} is no longer in {where}. Run `pulumi up --refresh`.")
    raise UnreachableError(
        f"{folder.name} is not in {where}, and was made on another machine or with another "
        "SKYSERVE_HOME. Run this where it was made."
    )


def _while_stopped(folder: Folder, request: protocol.Request[Any]) -> object:
    """Reads and removals use the stored records, so a gateway that can't start blocks neither."""
    stored = folder.load()
    match request:
        case protocol.Describe():
            routes = [
                RouteStatus(each.route, each.standby, problem="the gateway is stopped")
                for each in stored.routes.values()
            ]
            settings, keys = stored.settings.summary(), list(stored.keys.values())
            return protocol.Description(folder.name, stored.owner, settings, routes, keys, _STOPPED)
        case protocol.RemoveRoute(token):
            folder.save(records.without_route(stored, token))
            return records.losing_access(stored, token)
        case protocol.RemoveKey(token):
            folder.save(records.without_key(stored, token))
            return None
    raise _NeedsAgentError


def _create(home: Home, request: protocol.Create) -> object:
    binary.find()
    owner, settings = request.owner, request.settings
    with _creating(home):
        others = {}
        for each in Folder.all(home):
            with contextlib.suppress(SkyServeError):
                others[each.name] = each.load()
        for name, stored in others.items():
            if (stored.owner.name, stored.owner.backend) == (owner.name, owner.backend):
                return handle(home, name, protocol.Configure(owner.name, owner, settings))
        if not settings.listen.port:
            port = _free_port({each.settings.listen.port for each in others.values()})
            settings = dataclasses.replace(settings, listen=records.Listen("127.0.0.1", port))
        folder = Folder.new(home, request.resource_name)
        folder.prepare()
        folder.save(records.Stored(owner, settings))
    try:
        return handle(home, folder.name, protocol.Configure(owner.name, owner, settings))
    except SkyServeError as error:
        if not isinstance(error, RefusedError):  # It names a log, which goes with the folder.
            logs = [each for each in (folder.agent_log, folder.envoy_log) if each.exists()]
            endings = [each.read_text(errors="replace").splitlines()[-5:] for each in logs]
            error.args = ("\n  ".join([str(error), *itertools.chain(*endings)]),)
        launcher.purge(folder)
        raise


@contextlib.contextmanager
def _creating(home: Home) -> Iterator[None]:
    """Creates take turns. The lock is on the folder itself, so that a delete leaves no file."""
    for each in (home.root, home.gateways):
        make_private(each)
    descriptor = os.open(home.gateways, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _delete(folder: Folder, request: protocol.Delete) -> bool:
    stored, owner = folder.load(), request.owner
    if stored.owner.token != owner.token:
        return False
    users: list[ServiceRoute | Key] = [each.route for each in stored.routes.values()]
    users += stored.keys.values()
    others = {
        each.owner
        for each in users
        if not each.owner.startswith(request.stack) or each.backend not in ("", owner.backend)
    }
    if others:
        raise RefusedError(
            f"The gateway still has routes or keys of {printable(', '.join(sorted(others)))}, so "
            "it was left running. Take it out of their `gateways` first. If those stacks are gone "
            f"for good, run `pulumi-skyserve gateway stop {folder.name} --purge` on its machine."
        )
    launcher.purge(folder)
    return True


def _free_port(promised: set[int]) -> int:
    for port in random.sample(_FREE_PORTS, len(_FREE_PORTS)):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            if port not in promised:
                return port
    raise RefusedError(f"No port is free from {_FREE_PORTS[0]} to {_FREE_PORTS[-1]}. Set `listen`.")


def _to_agent(folder: Folder, line: bytes) -> bytes:
    """Send a request until an agent answers it. One that dies is soon started again."""

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type((ConnectionError, FileNotFoundError)),
        stop=tenacity.stop_after_delay(_START_SECONDS),
        wait=tenacity.wait_fixed(0.05),
        reraise=True,
    )
    def attempt() -> bytes:
        if not launcher.is_started(folder):
            raise ControllerError(f"The gateway has stopped. See {folder.agent_log}.")
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_REPLY_SECONDS)
            connection.connect(str(folder.agent_socket))
            connection.sendall(line)
            with connection.makefile("rb") as replies:
                if not (reply := replies.readline()).endswith(b"\n"):
                    raise ConnectionResetError
                return reply

    try:
        return attempt()
    except OSError:
        raise UnreachableError(
            f"The gateway's agent doesn't answer. See {folder.agent_log}."
        ) from None
