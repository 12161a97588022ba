"""Deciding whether replicas conflict over this machine's ports. This module does no I/O."""

import dataclasses
import re
from collections.abc import Collection, Iterator, Mapping

from pulumi_skyserve.controller.process import port_rewrite
from pulumi_skyserve.controller.process.port_listeners import Listener, ListenerTable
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


class PortUser:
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
        self.named = port_rewrite.possible_ports(self.script, task.envs) - {declared}

    @property
    def port(self) -> int:
        return self.record.port

    @property
    def live(self) -> bool:
        return self.record.status in statuses.REPLICA_LIVE

    def resembles(self, other: "PortUser") -> bool:
        """Whether the two can be expected to start the same servers."""
        same_service = self.record.service == other.record.service
        if self.script == other.script:
            return same_service or self.digests == other.digests
        own, theirs = (len(_IN_BACKGROUND.findall(each.script)) for each in (self, other))
        return same_service and own >= theirs > 0


@dataclasses.dataclass(frozen=True)
class Conflict:
    other: PortUser
    port: int

    def __str__(self) -> str:
        return (
            f"it needs port {self.port}, where {self.other.label} listens, and would have been "
            "mistaken for it. Replicas share this machine's network: have `run` serve on the port "
            "in $SKYSERVE_PORT, and give any other server a Unix socket under ~ or a port that "
            "depends on $SKYPILOT_SERVE_REPLICA_ID. Or keep to one replica, with max_unavailable=1"
        )


PortUsers = Mapping[str, PortUser]


def is_own(me: PortUser, listener: Listener, users: PortUsers) -> bool:
    process = listener.process
    if process and process.uid in users:
        return process.uid == me.uid
    if process and f"{process.cwd}/".startswith(f"{me.folder}/"):
        return True
    # No other replica was told this port, so a listener under `sudo` or in a container is ours.
    indirect = not process or me.uses_containers or _CONTAINERS.search(process.program)
    return bool(indirect) and listener.port == me.port != me.declared_port


def shared_port(me: PortUser, table: ListenerTable, users: PortUsers) -> Conflict | None:
    """Find a port on which both this replica and another listen, as SO_REUSEPORT allows."""
    ports = {listener.port for listener in table.of(me.uid)}
    return next(_used_by_others(me, ports, table, users), None)


def must_stop(me: PortUser, other: PortUser) -> bool:
    """Whether `me` must stop. The replica that has had traffic stays, or else the older one."""
    own, theirs = ((not r.routed, r.launched_at, r.uid) for r in (me.record, other.record))
    return own > theirs


def hard_coded_port(me: PortUser, table: ListenerTable, users: PortUsers) -> Conflict | None:
    """Find a port that the task spells out, and on which another replica has a second server."""
    ports = me.named - {listener.port for listener in table.of(me.uid)}
    conflicts = _used_by_others(me, ports, table, users)
    return next((c for c in conflicts if c.port not in (c.other.port, c.other.declared_port)), None)


def missing_second_server(
    me: PortUser, table: ListenerTable, users: PortUsers, failed_to_bind: bool
) -> Conflict | None:
    """Find a second server that another replica has, and that this one should have but lacks.

    The other replica's server may then have answered this one's probe. A replica should have such a
    server if it resembles the other, declares the port, or tried to bind a port that was taken.
    """
    own = {listener.port for listener in table.of(me.uid)} - {me.port}
    for other in users.values():
        listeners = table.of(other.uid) if other is not me else []
        fronts = {listener.process for listener in listeners if listener.port == other.port}
        alike = bool(listeners) and me.resembles(other)
        theirs = {
            each.port
            for each in listeners
            if each.port != other.port
            and (
                failed_to_bind
                or (alike and each.process not in fronts)
                or any(each.port in span and len(span) <= _FEW_PORTS for span in me.opened)
            )
        }
        if (theirs and not own) or (alike and _count_fixed(own) < _count_fixed(theirs)):
            return Conflict(other, min(theirs - own))
    return None


def _used_by_others(
    me: PortUser, ports: Collection[int], table: ListenerTable, users: PortUsers
) -> Iterator[Conflict]:
    for port in sorted(ports):
        for listener in table.on(port):
            other = users.get(listener.process.uid) if listener.process else None
            if other and other is not me:
                yield Conflict(other, port)


def _count_fixed(ports: Collection[int]) -> int:
    return sum(port < _EPHEMERAL for port in ports)
