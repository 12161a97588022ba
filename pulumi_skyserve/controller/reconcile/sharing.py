"""Deciding whether replicas conflict over this machine's ports. This module does no I/O."""

import dataclasses
import re
from collections.abc import Collection, Iterator, Mapping

from pulumi_skyserve.controller.process import rewrite
from pulumi_skyserve.controller.process.census import Listener, Survey
from pulumi_skyserve.controller.store.records import ReplicaRecord
from pulumi_skyserve.controller.store.stored_version import Version
from pulumi_skyserve.model import statuses
from pulumi_skyserve.task.normal.ports import spans

#: With these programs, a system service opens the port, and not the replica's own processes.
_CONTAINERS = re.compile(r"docker|podman|nerdctl|rootless|gvproxy|vpnkit|orbstack", re.IGNORECASE)
_IN_BACKGROUND = re.compile(r"(?<![&>|])&(?![&>])")
#: A port from here up may be one that the kernel picked.
_EPHEMERAL = 32768
#: A longer range in `resources.ports` says little about what the task binds.
_FEW_PORTS = 16


class Tenant:
    """A replica of any service, from its launch until its processes are gone."""

    def __init__(self, record: ReplicaRecord, version: Version, folder: str) -> None:
        task = version.task
        self.record, self.uid, self.folder = record, record.uid, folder
        self.label = f"replica {record.replica_id} of {record.service!r}"
        self.script, self.digests = task.run or "", version.digests
        self.uses_containers = bool(_CONTAINERS.search(self.script))
        self.declared_port = declared = task.port or 0
        listed = {span for each in task.candidates for span in spans(each.get("ports"))}
        #: The other ports in the task's `resources.ports`.
        self.opened = [range(first, last + 1) for first, last in listed - {(declared, declared)}]
        #: The other numbers in the task's script and variables that may be ports.
        self.named = rewrite.possible_ports(self.script, task.envs) - {declared}

    @property
    def port(self) -> int:
        return self.record.port

    @property
    def live(self) -> bool:
        return self.record.status in statuses.REPLICA_LIVE

    def resembles(self, other: "Tenant") -> bool:
        """Whether the two can be expected to start the same servers."""
        same_service = self.record.service == other.record.service
        if self.script == other.script:
            return same_service or self.digests == other.digests
        own, theirs = (len(_IN_BACKGROUND.findall(each.script)) for each in (self, other))
        return same_service and own >= theirs > 0


@dataclasses.dataclass(frozen=True)
class Clash:
    other: Tenant
    port: int

    def __str__(self) -> str:
        return (
            f"it needs port {self.port}, where {self.other.label} listens, and would have been "
            "mistaken for it. Replicas share this machine's network: have `run` serve on the port "
            "in $SKYSERVE_PORT, and give any other server a Unix socket under ~ or a port that "
            "depends on $SKYPILOT_SERVE_REPLICA_ID. Or keep to one replica, with max_unavailable=1"
        )


Tenants = Mapping[str, Tenant]


def is_own(me: Tenant, listener: Listener, tenants: Tenants) -> bool:
    holder = listener.holder
    if holder and holder.uid in tenants:
        return holder.uid == me.uid
    if holder and f"{holder.cwd}/".startswith(f"{me.folder}/"):
        return True
    # No other replica was told this port, so a listener under `sudo` or in a container is ours.
    indirect = not holder or me.uses_containers or _CONTAINERS.search(holder.program)
    return bool(indirect) and listener.port == me.port != me.declared_port


def shared(me: Tenant, survey: Survey, tenants: Tenants) -> Clash | None:
    """Find a port on which both this replica and another listen, as SO_REUSEPORT allows."""
    ports = {listener.port for listener in survey.of(me.uid)}
    return next(_held_by_others(me, ports, survey, tenants), None)


def gives_way(me: Tenant, other: Tenant) -> bool:
    """Whether `me` must stop. The replica that has had traffic stays, or else the older one."""
    own, theirs = ((not r.routed, r.launched_at, r.uid) for r in (me.record, other.record))
    return own > theirs


def named(me: Tenant, survey: Survey, tenants: Tenants) -> Clash | None:
    """Find a port that the task spells out, and on which another replica has a second server."""
    ports = me.named - {listener.port for listener in survey.of(me.uid)}
    clashes = _held_by_others(me, ports, survey, tenants)
    return next((c for c in clashes if c.port not in (c.other.port, c.other.declared_port)), None)


def missing(me: Tenant, survey: Survey, tenants: Tenants, failed_to_bind: bool) -> Clash | None:
    """Find a second server that another replica has, and that this one should have but lacks.

    The other replica's server may then have answered this one's probe. A replica should have such a
    server if it resembles the other, declares the port, or tried to bind a port that was taken.
    """
    own = {listener.port for listener in survey.of(me.uid)} - {me.port}
    for other in tenants.values():
        listeners = survey.of(other.uid) if other is not me else []
        fronts = {listener.holder for listener in listeners if listener.port == other.port}
        alike = bool(listeners) and me.resembles(other)
        theirs = {
            each.port
            for each in listeners
            if each.port != other.port
            and (
                failed_to_bind
                or (alike and each.holder not in fronts)
                or any(each.port in span and len(span) <= _FEW_PORTS for span in me.opened)
            )
        }
        if (theirs and not own) or (alike and _fixed(own) < _fixed(theirs)):
            return Clash(other, min(theirs - own))
    return None


def _held_by_others(
    me: Tenant, ports: Collection[int], survey: Survey, tenants: Tenants
) -> Iterator[Clash]:
    for port in sorted(ports):
        for listener in survey.on(port):
            other = tenants.get(listener.holder.uid) if listener.holder else None
            if other and other is not me:
                yield Clash(other, port)


def _fixed(ports: Collection[int]) -> int:
    return sum(port < _EPHEMERAL for port in ports)
