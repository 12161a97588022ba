"""Making sure that only a replica's own processes answer on its port."""

import asyncio
import dataclasses
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from pulumi_skyserve.controller.process import replica_home
from pulumi_skyserve.controller.process.census import Census
from pulumi_skyserve.controller.reconcile import sharing
from pulumi_skyserve.controller.reconcile.sharing import Clash, Tenant
from pulumi_skyserve.traffic import listening

#: A replica with fewer servers and fewer processes than its peer gets this long to catch up.
_SECOND_SERVER_SECONDS = 3
_TAIL_BYTES = 1 << 16
_IN_USE = (b"address already in use", b"eaddrinuse")


@dataclasses.dataclass(frozen=True)
class Unfit:
    """The replica must not be probed yet, for the reason in `text`."""

    text: str


@dataclasses.dataclass(frozen=True)
class Elsewhere:
    """The replica listens on the declared or the alternate port, not on the one it was given."""

    port: int


class Neighbourhood:
    """The replicas of all services, by uid, and the means to see who listens where."""

    def __init__(self) -> None:
        self.census = Census()
        self.tenants: dict[str, Tenant] = {}
        self.guards: dict[str, Identity] = {}

    def __contains__(self, port: object) -> bool:
        """Whether a port is some replica's, though it may not have bound it yet."""
        return any(tenant.port == port for tenant in self.tenants.values())


class Identity:
    """Checks one replica's ports before its launch and around its probes."""

    def __init__(
        self,
        neighbourhood: Neighbourhood,
        tenant: Tenant,
        log: Path,
        evict: Callable[[Clash], None],
        count_processes: Callable[[], Awaitable[int]],
    ) -> None:
        self.tenant, self._evict, self._count_processes = tenant, evict, count_processes
        #: The inodes of the sockets on the replica's port, when they were last seen to be its own.
        self.sockets: list[int] = []
        self._around, self._log = neighbourhood, log
        self._short_since: float | None = None
        neighbourhood.tenants[tenant.uid], neighbourhood.guards[tenant.uid] = tenant, self

    def leave(self) -> None:
        del self._around.tenants[self.tenant.uid], self._around.guards[self.tenant.uid]

    async def before_launch(self) -> Clash | None:
        """Return a conflict over a hard-coded port. A replica that is exiting is waited for."""
        while self.tenant.named and self.tenant.live:
            clash = sharing.named(
                self.tenant, await self._around.census.take(), self._around.tenants
            )
            if not clash or clash.other.live:
                return clash
            await asyncio.sleep(0.1)
        return None

    async def before_probe(self, booting: bool, guessed: bool) -> Clash | Elsewhere | Unfit | None:
        """Return None if the replica may be probed. `guessed` is as in `port_rewrite.Rewrite`."""
        me, tenants = self.tenant, self._around.tenants
        known = listening.sockets(me.port) if self.sockets and not booting else None
        if known and sorted(known) == self.sockets:
            return None
        while clash := sharing.shared(me, survey := await self._around.census.take(), tenants):
            if clash.other.live:
                if sharing.gives_way(me, clash.other):
                    return clash
                self._around.guards[clash.other.uid]._evict(Clash(me, clash.port))
            await asyncio.sleep(0.05)  # Until the other has gone, a probe could reach either.
        if booting and (clash := sharing.named(me, survey, tenants)):
            return clash
        if not (listeners := survey.on(me.port)):
            others = {me.declared_port, replica_home.decoy(me.port) if guessed else 0}
            if booting and (found := others & {each.port for each in survey.of(me.uid)}):
                return Elsewhere(min(found))
            # A container's port may be forwarded with no listener, so it has to be tried.
            return None if me.uses_containers else Unfit(f"connection refused on port {me.port}")
        if not all(sharing.is_own(me, listener, tenants) for listener in listeners):
            return Unfit(f"a process that is not this replica's listens on its port {me.port}")
        self.sockets = sorted(listener.inode for listener in listeners if listener.inode)
        return None

    async def after_first_probe(self) -> Clash | Unfit | None:
        """Return None unless another replica's second server may have answered the probe."""
        survey, failed = await self._around.census.take(), self._failed_to_bind()
        if shared := sharing.shared(self.tenant, survey, self._around.tenants):
            # The replica bound that port during the probe. The next probe settles the conflict.
            return Unfit(f"it shares port {shared.port} with {shared.other.label}")
        clash = sharing.missing(self.tenant, survey, self._around.tenants, failed)
        if not clash or failed:
            return clash
        self._short_since = self._short_since or time.monotonic()
        if time.monotonic() - self._short_since > _SECOND_SERVER_SECONDS:
            peer = self._around.guards[clash.other.uid]
            if await self._count_processes() < await peer._count_processes():
                return clash
        return Unfit(f"it has no second server yet, as {clash.other.label} has on {clash.port}")

    def advice(self) -> str:
        """Return a hint to add to the message of a failed `run`, if a port may be the cause."""
        me, others = self.tenant, self._around.tenants.values()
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
