"""Keeps Envoy in step with the stored records, and with what the controllers have said."""

import asyncio
import collections
import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable

import msgspec
import psutil

from pulumi_skyserve.client.errors import ControllerError, RefusedError
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway import folder as folders
from pulumi_skyserve.gateway import shares
from pulumi_skyserve.gateway.agent.waiting import Rules
from pulumi_skyserve.gateway.agent.waiting_room import WaitingRoom
from pulumi_skyserve.gateway.backends import Backend, Service
from pulumi_skyserve.gateway.envoy import config
from pulumi_skyserve.gateway.envoy.admin import Admin
from pulumi_skyserve.gateway.envoy.canary_logs import CanaryLogs
from pulumi_skyserve.gateway.envoy.discovery import Discovery
from pulumi_skyserve.gateway.envoy.process import Envoy
from pulumi_skyserve.gateway.records import Stored, StoredRoute

#: A backend, with its `ServiceRoute.service_id`.
Use = tuple[str, Backend]

_CONFIRM_SECONDS = 45
#: The time of the boot moves a little whenever the clock is set.
_BOOT_SLACK_SECONDS = 10


@dataclasses.dataclass(frozen=True)
class _Remembered:
    """What the next agent needs, to carry on while a controller is down."""

    booted_at: float = 0
    services: dict[str, Service] = dataclasses.field(default_factory=dict)
    used: frozenset[Use] = frozenset()


class Routing:
    def __init__(self, folder: folders.Folder) -> None:
        self.folder = folder
        #: The records that Envoy was last given, and the last that it accepted.
        self.stored = self._good = folder.load()
        self.envoy, self.admin = Envoy(folder), Admin(folder.admin_socket)
        self.discovery = Discovery()
        self.waiting_room = WaitingRoom(self.discovery)
        self._remembered = _recall(folder)
        #: By `ServiceRoute.service_id`.
        self.services = dict(self._remembered.services)
        #: The backends that Envoy routes to, and those too at which it may have requests open.
        self._routed: set[Use] = set()
        self._used = set(self._remembered.used)
        #: The canaries' leases, by the token of the route whose requests each one shares.
        self.grants: dict[str, shares.Grant] = {}
        self.canary_logs = CanaryLogs(folder.access_log.parent)
        self._changing = asyncio.Lock()
        self._is_closing_port = False
        self._publish()

    def service(self, entry: StoredRoute) -> Service:
        return self.services.get(entry.route.service_id, Service())

    def waiting(self, model: str) -> int:
        """How many requests are waiting for the model's first replica."""
        return self.waiting_room.count(config.cluster_name(model))

    async def change(self, edit: Callable[[Stored], Stored]) -> None:
        """Store a change once Envoy has accepted it. Otherwise go back to the last good records."""
        async with self._changing:
            wanted = edit(self.stored)
            try:
                await self._apply(wanted)
                self._save(self.stored)
            except SkyServeError:
                with contextlib.suppress(SkyServeError):
                    await self._apply(self._good)
                raise

    async def remove(self, edit: Callable[[Stored], Stored]) -> None:
        """Store a removal first, so that it holds even for an Envoy that can't listen just now."""
        async with self._changing:
            self._save(edit(self.stored))
            self.stored = self._good
            self._publish()
            if await self.admin.is_listening():
                await self.confirm()

    def share(self, grants: dict[str, shares.Grant]) -> None:
        self.grants = grants
        self._publish()

    def learn(self, services: dict[str, Service], edit: Callable[[Stored], Stored]) -> None:
        """Take in what a controller has said, even during a change. `edit` adds backend keys."""
        if (good := edit(self._good)) != self._good:
            self._good = good
            _try_write(lambda: self._save(good))
        stored, services = edit(self.stored), self.services | services
        if (stored, services) != (self.stored, self.services):
            self.stored, self.services = stored, services
            self._publish()

    async def problem(self, seconds: float) -> str:
        """Why Envoy doesn't serve what it was given, after a wait of `seconds` at most."""
        deadline = time.monotonic() + seconds
        while True:
            await self.discovery.settled(deadline - time.monotonic())
            if rejected := self.discovery.rejected:
                why = await self.admin.listener_error() if config.LISTENERS in rejected else ""
                return f"Envoy rejected the configuration: {why or f'its {rejected[0][0]}'}"
            if self.discovery.is_live and await self.admin.is_listening():
                return ""
            if time.monotonic() > deadline:
                return f"Envoy has not taken the configuration. See {self.folder.envoy_log}"
            await asyncio.sleep(0.02)

    async def open_requests(self, entry: StoredRoute) -> dict[int, int]:
        """A service's open requests, by version."""
        ours = {use for use in self._used if use[0] == entry.route.service_id}
        routed = {_place(use): use[1].version for use in ours & self._routed}
        # A replica that was only renumbered is in both, and counts under its new version.
        left = {_place(use): use[1].version for use in ours if _place(use) not in routed}
        found: collections.Counter[int] = collections.Counter()
        if routed and self.envoy.is_running:
            requests = await self.admin.requests(config.cluster_name(entry.route.model))
            for (_, place), counts in requests.items():
                if place in routed:
                    found[routed[place]] += counts.open
        if left:
            connections = await asyncio.to_thread(self.envoy.connections)
            for place, version in left.items():
                found[version] += connections[place]
        return dict(+found)

    async def release_idle(self) -> None:
        """Forget the backends that Envoy no longer routes to, once their requests have ended."""
        left = self._used - self._routed
        if left and self.discovery.is_live:
            connections = await asyncio.to_thread(self.envoy.connections)
            routed = set(map(_place, self._routed))
            idle = {use for use in left if _place(use) in routed or not connections[_place(use)]}
            self._used -= idle - self._routed
            self._remember()

    async def _apply(self, stored: Stored) -> None:
        was, now = self.stored.settings.listen, stored.settings.listen
        self.stored = stored
        if was.port == now.port and was.host != now.host:  # Two can't have one port at once.
            self._is_closing_port = True
            self.discovery.publish({config.LISTENERS: []})
            await self.discovery.settled(_CONFIRM_SECONDS)
            self._is_closing_port = False
        self._publish()
        await self.confirm()

    async def confirm(self) -> None:
        if problem := await self.problem(_CONFIRM_SECONDS):
            raise (RefusedError if self.discovery.rejected else ControllerError)(f"{problem}.")

    def _publish(self) -> None:
        grants, members = self.grants.values(), list[shares.Member]()
        groups = config.members(self.stored, self.services)
        for group in groups.values():
            parts = shares.of_model(group, grants, self.stored, self.services)
            members += [each.member for each in parts] or group
        self._routed = {(e.route.service_id, each) for e, backends in members for each in backends}
        self._used |= self._routed
        self._remember()
        if not self._is_closing_port:
            paths = self.folder.access_log, self.folder.waiting_socket
            self.discovery.publish(config.resources(self.stored, self.services, *paths, grants))
            self.waiting_room.follow(Rules.of(groups, self.stored.keys.values()))

    def _save(self, stored: Stored) -> None:
        self.folder.save(stored)
        self._good = stored

    def _remember(self) -> None:
        entries = [*self.stored.routes.values(), *self._good.routes.values()]
        routes = {each.route.service_id for each in entries}
        self.services = {name: each for name, each in self.services.items() if name in routes}
        now = _Remembered(self._remembered.booted_at, self.services, frozenset(self._used))
        _try_write(self._claim_local_replicas)
        if now != self._remembered:
            self._remembered = now
            _try_write(lambda: folders.write(self.folder.replicas, now))

    def _claim_local_replicas(self) -> None:
        """The local controller sees only its own balancer's requests, so tell it of ours."""
        self.folder.claims.mkdir(exist_ok=True)
        wanted = {
            str(each.port) for name, each in self._used if _is_local(name) and each.replica_id
        }
        present = {each.name for each in self.folder.claims.iterdir()}
        for port in wanted - present:
            (self.folder.claims / port).touch()
        for port in present - wanted:
            (self.folder.claims / port).unlink()


def _recall(folder: folders.Folder) -> _Remembered:
    """No local replica outlives a reboot, and anything may have its port afterwards."""
    found, booted_at = _Remembered(), psutil.boot_time()
    with contextlib.suppress(OSError, msgspec.DecodeError):
        found = msgspec.json.decode(folder.replicas.read_bytes(), type=_Remembered)
    if abs(found.booted_at - booted_at) < _BOOT_SLACK_SECONDS or Envoy(folder).is_running:
        return dataclasses.replace(found, booted_at=booted_at)
    return _Remembered(booted_at, {n: s for n, s in found.services.items() if not _is_local(n)})


def _is_local(service_id: str) -> bool:
    return service_id.startswith("local ")


def _place(use: Use) -> tuple[str, int]:
    return use[1].ip, use[1].port


def _try_write(write: Callable[[], None]) -> None:
    """A full disk must not keep Envoy from following the replicas."""
    try:
        write()
    except (OSError, SkyServeError) as error:
        logging.error("%s", error)
