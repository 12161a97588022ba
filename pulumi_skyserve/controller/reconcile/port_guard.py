"""Making sure that only a replica's own processes answer on its port."""

import asyncio
import dataclasses
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from pulumi_skyserve.controller.process import replica_home
from pulumi_skyserve.controller.process.port_listeners import ListenerLookup
from pulumi_skyserve.controller.reconcile import port_conflicts
from pulumi_skyserve.controller.reconcile.port_conflicts import Conflict, PortUser
from pulumi_skyserve.controller.reconcile.probe import ProbeFailure
from pulumi_skyserve.traffic import listening

#: A replica with fewer servers and fewer processes than its peer gets this long to catch up.
_SECOND_SERVER_SECONDS = 3
_TAIL_BYTES = 1 << 16
_IN_USE = (b"address already in use", b"eaddrinuse")


@dataclasses.dataclass(frozen=True)
class WrongPort:
    """The replica listens on the declared or the alternate port, not on the one it was given."""

    port: int


#: With a `ProbeFailure`, the replica must not be probed yet.
Problem = Conflict | WrongPort | ProbeFailure


class PortRegistry:
    """The replicas of all services, by uid, and the means to see who listens where."""

    def __init__(self) -> None:
        self.listeners = ListenerLookup()
        self.users: dict[str, PortUser] = {}
        self.guards: dict[str, PortGuard] = {}

    def __contains__(self, port: object) -> bool:
        """Whether a port is some replica's, though it may not have bound it yet."""
        return any(user.port == port for user in self.users.values())


class PortGuard:
    """Checks one replica's ports before its launch and around its probes."""

    def __init__(
        self,
        registry: PortRegistry,
        user: PortUser,
        log: Path,
        evict: Callable[[Conflict], None],
        count_processes: Callable[[], Awaitable[int]],
    ) -> None:
        self.user, self._evict, self._count_processes = user, evict, count_processes
        #: The inodes of the sockets on the replica's port, when they were last seen to be its own.
        self.sockets: list[int] = []
        self._registry, self._log = registry, log
        self._lacking_since: float | None = None
        registry.users[user.uid], registry.guards[user.uid] = user, self

    def unregister(self) -> None:
        del self._registry.users[self.user.uid], self._registry.guards[self.user.uid]

    async def before_launch(self) -> Conflict | None:
        """Return a conflict over a hard-coded port. A replica that is exiting is waited for."""
        me, registry = self.user, self._registry
        while me.named and me.live:
            table = await registry.listeners.current()
            conflict = port_conflicts.hard_coded_port(me, table, registry.users)
            if not conflict or conflict.other.live:
                return conflict
            await asyncio.sleep(0.1)
        return None

    async def before_probe(self, booting: bool, guessed: bool) -> Problem | None:
        """Return None if the replica may be probed. `guessed` is as in `port_rewrite.Rewrite`."""
        me, users = self.user, self._registry.users
        known = listening.sockets(me.port) if self.sockets and not booting else None
        if known and sorted(known) == self.sockets:
            return None
        table = await self._registry.listeners.current()
        while conflict := port_conflicts.shared_port(me, table, users):
            if conflict.other.live:
                if port_conflicts.must_stop(me, conflict.other):
                    return conflict
                self._registry.guards[conflict.other.uid]._evict(Conflict(me, conflict.port))
            await asyncio.sleep(0.05)  # Until the other has gone, a probe could reach either.
            table = await self._registry.listeners.current()
        if booting and (conflict := port_conflicts.hard_coded_port(me, table, users)):
            return conflict
        if not (listeners := table.on(me.port)):
            others = {me.declared_port, replica_home.alternate_port(me.port) if guessed else 0}
            if booting and (found := others & {each.port for each in table.of(me.uid)}):
                return WrongPort(min(found))
            if me.uses_containers:  # Its port may be forwarded with no listener, so try it.
                return None
            return ProbeFailure(f"connection refused on port {me.port}")
        if not all(port_conflicts.is_own(me, listener, users) for listener in listeners):
            return ProbeFailure(
                f"a process that is not this replica's listens on its port {me.port}"
            )
        self.sockets = sorted(listener.inode for listener in listeners if listener.inode)
        return None

    async def after_first_probe(self) -> Problem | None:
        """Return None unless another replica's second server may have answered the probe."""
        me, users = self.user, self._registry.users
        table, failed = await self._registry.listeners.current(), self._failed_to_bind()
        if shared := port_conflicts.shared_port(me, table, users):
            # The replica bound that port during the probe. The next probe settles the conflict.
            return ProbeFailure(f"it shares port {shared.port} with {shared.other.label}")
        conflict = port_conflicts.missing_second_server(me, table, users, failed)
        if not conflict or failed:
            return conflict
        self._lacking_since = self._lacking_since or time.monotonic()
        if time.monotonic() - self._lacking_since > _SECOND_SERVER_SECONDS:
            peer = self._registry.guards[conflict.other.uid]
            if await self._count_processes() < await peer._count_processes():
                return conflict
        return ProbeFailure(
            f"it has no second server yet, as {conflict.other.label} has on {conflict.port}"
        )

    def port_hint(self) -> str:
        """Return a hint to add to the message of a failed `run`, if a port may be the cause."""
        me, others = self.user, self._registry.users.values()
        taken = any(other is not me and other.port == me.declared_port for other in others)
        if me.record.routed or not (taken or self._failed_to_bind()):
            return ""
        return (
            f". Replicas share this machine's network, so only one can bind port "
            f"{me.declared_port}, or any other fixed port: have `run` listen on the port in "
            "$SKYSERVE_PORT"
        )

    def _failed_to_bind(self) -> bool:
        try:
            with self._log.open("rb") as file:
                file.seek(max(0, file.seek(0, 2) - _TAIL_BYTES))
                tail = file.read().lower()
        except OSError:
            return False
        return any(words in tail for words in _IN_USE)
