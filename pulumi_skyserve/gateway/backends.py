"""Where a route's requests may go, by what its controller says. This module does no I/O."""

import dataclasses
from collections.abc import Collection

from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot


@dataclasses.dataclass(frozen=True)
class Backend:
    """A replica, or a service's own load balancer."""

    #: Its URL as the controller gives it, and the address and port that this resolved to.
    url: str
    ip: str
    port: int
    #: Both are 0 for a load balancer.
    version: int = 0
    replica_id: int = 0


@dataclasses.dataclass(frozen=True)
class Service:
    """What the agent last learned of a service."""

    version: int = 0
    #: The replicas that may get traffic. One whose name doesn't resolve has no `ip`.
    replicas: tuple[Backend, ...] = ()
    endpoint: Backend | None = None
    #: The request rate at which it scales to its most replicas; 0 if it doesn't scale on that.
    full_rate: float = 0
    #: The replicas that are not ready yet, which includes held ones. Only a canary sends to them.
    starting: tuple[Backend, ...] = ()
    #: Its `target_qps_per_replica`; 0 if it has none, or the server hides its task.
    target_qps: float = 0
    upscale_delay_seconds: float = 0
    #: The count that its autoscaler has chosen. None if that is unknown now, or a hold fixes it.
    chosen: int | None = None

    def backends(self, via: str) -> list[Backend]:
        """A load balancer with no replica is left out, so that the next priority takes over."""
        if via == "replicas":
            return [each for each in self.replicas if each.ip]
        return [self.endpoint] if self.endpoint and self.endpoint.ip and self.replicas else []


def choose(seen: Snapshot, routed: Collection[int]) -> list[ReplicaRow]:
    """The replicas that may get traffic, given the ids of those that have it now.

    They are the ready ones of the active versions. A held replica is never ready. In an update that
    keeps replicas, SkyPilot renumbers them before their new version is active, so one that has
    traffic keeps it. If that leaves none, any ready one will do, unless its version has failed.
    """
    if seen.status == statuses.SHUTTING_DOWN:
        return []
    ready = [r for r in seen.replicas if r.ready and r.endpoint]
    newest = max(seen.active_versions, default=0)
    chosen = [
        row
        for row in ready
        if row.version in seen.active_versions
        or (row.replica_id in routed and row.version > newest)
    ]
    return chosen or [row for row in ready if not _has_failed(seen, row.version)]


def starting(seen: Snapshot) -> list[ReplicaRow]:
    return [row for row in seen.replicas if row.status == statuses.STARTING and row.endpoint]


def _has_failed(seen: Snapshot, version: int) -> bool:
    if seen.rollout_error and version == seen.version:
        return True
    return any(r.version == version and r.status in statuses.REPLICA_FATAL for r in seen.replicas)
