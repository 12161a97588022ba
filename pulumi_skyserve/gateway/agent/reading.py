"""Asks one controller about its services, and resolves their addresses. These calls block."""

import contextlib
import dataclasses
import os
import socket
import threading
import urllib.parse
from collections.abc import Mapping, Sequence

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import connect, status
from pulumi_skyserve.client.errors import ControllerError, UnreachableError
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.client.skypilot import credentials
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway import backends
from pulumi_skyserve.gateway.backends import Backend, Service
from pulumi_skyserve.gateway.records import StoredRoute
from pulumi_skyserve.model import address, sky_config
from pulumi_skyserve.model.snapshot import Snapshot

_STATUS_SECONDS = 60
#: The `full_rate` of a service whose task the server hides from us.
_UNKNOWN_RATE = 100
_connecting = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Reading:
    #: None if nothing is known of it.
    service: Service | None
    problem: str = ""
    #: The bearer tokens that versions were found to have.
    backend_keys: dict[int, str] = dataclasses.field(default_factory=dict, repr=False)
    oldest_version: int = 0


class Reader:
    def __init__(self, controller: str) -> None:
        self._address = address.parse(controller)
        self._open: tuple[Controller, str] | None = None
        #: The newest task of each service, which is slow to parse, by its hash and version.
        self._tasks: dict[tuple[str, int], tasks.Task] = {}

    def read(
        self, entries: Sequence[StoredRoute], known: Mapping[str, Service], token: str
    ) -> list[Reading]:
        try:
            controller = self._connected(token)
            names = sorted({each.route.service for each in entries})
            found = controller.status("service", names, _STATUS_SECONDS)
            if why := controller.why_empty("service"):  # Its replicas may well be serving.
                raise UnreachableError(why)
        except SkyServeError as error:
            self.close()  # The next attempt reads the login again.
            return [_unknown(known.get(each.route.service_id), error) for each in entries]
        live = {(seen.name, seen.hash): seen for seen in found}
        newest = {(seen.hash, seen.version) for seen in found}
        self._tasks = {each: task for each, task in self._tasks.items() if each in newest}
        return [
            self._reading(
                each,
                live.get((each.route.service, each.route.hash)),
                known.get(each.route.service_id, Service()),
            )
            for each in entries
        ]

    def close(self) -> None:
        if self._open:
            self._open[0].close()
            self._open = None

    def _connected(self, token: str) -> Controller:
        if self._open and self._open[1] != token:
            self.close()
        if self._open is None:
            self._open = _connect(self._address, token), token
        return self._open[0]

    def _reading(self, entry: StoredRoute, seen: Snapshot | None, was: Service) -> Reading:
        if seen is None:
            return Reading(Service(), f"{entry.route.service!r} is no longer on {self._address}")
        try:
            status.with_replicas(seen)
        except ControllerError as error:
            return _unknown(was, error)
        routed = {each.replica_id for each in was.replicas}
        known = (*was.replicas, *was.starting, was.endpoint)
        earlier = {each.url: each.ip for each in known if each}
        replicas, starting = (
            tuple(_resolve(r.endpoint or "", earlier, r.version, r.replica_id) for r in rows)
            for rows in (backends.choose(seen, routed), backends.starting(seen))
        )
        task = self._task(seen)
        rate, target = (_UNKNOWN_RATE, 0) if seen.withheld else (was.full_rate, was.target_qps)
        if task:
            target = task.scaling.target_qps
            rate = target * task.scaling.max_replicas
        endpoint = _resolve(seen.endpoint, earlier) if seen.endpoint else None
        service = Service(seen.version, replicas, endpoint, rate, starting, target)
        if task and entry.route.scaling and not seen.stored.hold:
            delay = task.scaling.upscale_delay_seconds
            service = dataclasses.replace(service, upscale_delay_seconds=delay, chosen=seen.target)
        keys = _keys_of_renumbered(entry, was, service)
        key = task.secrets.get(entry.route.options.backend_key or "") if task else None
        if key and key.isprintable():
            keys[seen.version] = key
        oldest = min((row.version for row in seen.replicas if row.live), default=0)
        return Reading(service, "", keys, oldest)

    def _task(self, seen: Snapshot) -> tasks.Task | None:
        with contextlib.suppress(SkyServeError):
            if (seen.hash, seen.version) not in self._tasks and seen.stored.task:
                self._tasks[seen.hash, seen.version] = seen.stored.task
        return self._tasks.get((seen.hash, seen.version))


def _unknown(was: Service | None, error: SkyServeError) -> Reading:
    """What was known still holds, except for a count that the autoscaler may have changed."""
    return Reading(was and dataclasses.replace(was, chosen=None), str(error))


def _connect(where: address.Address, token: str) -> Controller:
    """A transport takes its token from the environment, once, when it is made."""
    ours = {credentials.TOKEN: token, sky_config.ENDPOINT: str(where)} if token else {}
    with _connecting:
        theirs = {name: os.environ[name] for name in ours if name in os.environ}
        os.environ.update(ours)
        try:
            return connect.connect(where, start=False)
        finally:
            for name in ours:
                del os.environ[name]
            os.environ.update(theirs)


def _keys_of_renumbered(entry: StoredRoute, was: Service, now: Service) -> dict[int, str]:
    """A version that keeps a replica has that replica's secrets, as after a rollback."""
    before = {each.replica_id: each.version for each in was.replicas}
    return {
        each.version: entry.backend_key(before[each.replica_id])
        for each in now.replicas
        if before.get(each.replica_id, each.version) != each.version
        and each.version not in entry.backend_keys
    }


def _resolve(
    url: str, earlier: Mapping[str, str], version: int = 0, replica_id: int = 0
) -> Backend:
    """A name keeps its earlier address for as long as it has that one, or no answer."""
    url = url if "://" in url else f"http://{url}"
    ips, port = [], 0
    with contextlib.suppress(OSError, ValueError):
        parts = urllib.parse.urlsplit(url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
        found = socket.getaddrinfo(parts.hostname or "", port, type=socket.SOCK_STREAM)
        ips = [
            str(each[4][0]) for each in sorted(found, key=lambda each: each[0] != socket.AF_INET)
        ]
    ip = earlier.get(url, "")
    return Backend(url, ips[0] if ips and ip not in ips else ip, port, version, replica_id)
