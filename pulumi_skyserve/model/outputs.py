"""The outputs of a service and of a pool. `pulumi-skyserve status --json` prints the same."""

import dataclasses
from typing import Any

import msgspec

from pulumi_skyserve.model.address import Address
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot


@dataclasses.dataclass(frozen=True)
class ReplicaInfo:
    """One replica of a service, or one worker of a pool."""

    replica_id: int
    """Its number, which is never used again."""
    version: int
    """The version that it runs."""
    status: str
    """SkyServe's word for its state, such as `STARTING` or `READY`."""
    endpoint: str | None = None
    """Its own URL, once it has one."""

    @classmethod
    def of(cls, row: ReplicaRow) -> "ReplicaInfo":
        return cls(row.replica_id, row.version, row.status, row.endpoint)


@dataclasses.dataclass(frozen=True)
class SharedOutputs:
    name: str
    """The name on the controller."""
    controller: str
    """The address of the controller that runs it."""
    status: str
    """SkyServe's word for its state, such as `READY`."""
    version: int
    """The newest version."""
    active_versions: list[int]
    """The versions that take traffic or jobs."""
    replica_info: list[ReplicaInfo]
    """Its replicas or workers, as last seen."""


@dataclasses.dataclass(frozen=True)
class ServiceOutputs(SharedOutputs):
    endpoint: str | None
    """The load balancer's URL, with its scheme."""
    ready_replicas: int
    """How many replicas were ready when last seen."""


@dataclasses.dataclass(frozen=True)
class PoolOutputs(SharedOutputs):
    ready_workers: int
    """How many workers were ready when last seen."""


def of(seen: Snapshot, controller: Address) -> dict[str, Any]:
    """The outputs as plain data."""
    shared = SharedOutputs(
        name=seen.name,
        controller=str(controller),
        status=seen.status,
        version=seen.version,
        active_versions=list(seen.active_versions),
        replica_info=[ReplicaInfo.of(row) for row in seen.replicas],
    )
    found = (
        PoolOutputs(**vars(shared), ready_workers=seen.ready_count)
        if seen.kind == "pool"
        else ServiceOutputs(**vars(shared), endpoint=seen.endpoint, ready_replicas=seen.ready_count)
    )
    return dict(msgspec.to_builtins(found))
