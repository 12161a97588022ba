"""The operations of the `Replica` resource, which is attached to one live replica."""

import dataclasses

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import manual_changes, watching
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.errors import RolloutError
from pulumi_skyserve.lifecycle.ownership import lookup
from pulumi_skyserve.lifecycle.replica import attachments
from pulumi_skyserve.lifecycle.replica.attachments import Attachment
from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.model.outputs import ReplicaInfo
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot


@dataclasses.dataclass(frozen=True)
class ReplicaSpec:
    service: str
    controller: Address
    replica_id: int | None = None
    #: The digest of the resource's `triggers`.
    triggers: str | None = None
    purge: bool = False
    #: The replicas that the stack's earlier `Replica`s of this service are attached to.
    taken: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True)
class ReplicaState:
    wanted: ReplicaSpec
    kind: tasks.Kind
    identity: str | None
    attachment: Attachment
    outputs: ReplicaInfo


@watching.retried()
def create(ctx: Context, wanted: ReplicaSpec) -> ReplicaState:
    controller = ctx.connect(wanted.controller)
    seen = manual_changes.find(controller, wanted.service)
    if seen is None:
        raise SkyServeError(f"There is no service {wanted.service!r} on {wanted.controller}.")
    require_terminable(controller, seen)
    return _state(controller, wanted, *_attach(ctx, controller, seen, wanted))


@watching.retried()
def read(ctx: Context, state: ReplicaState) -> ReplicaState | None:
    controller = ctx.connect(state.wanted.controller)
    seen = _find(controller, state)
    if seen is None:
        return None
    if row := attachments.follow(state.attachment, seen):
        return _state(controller, state.wanted, seen, row, state.identity)
    if sum(row.live for row in seen.replicas) < (seen.target or 0):  # A successor is on its way.
        leaving = dataclasses.replace(state.outputs, status=statuses.SHUTTING_DOWN)
        return dataclasses.replace(state, outputs=leaving)
    return None


def moves(old: ReplicaSpec, new: ReplicaSpec) -> bool:
    """Whether the resource detaches from its replica, leaving it running, to take another."""
    return _elsewhere(old, new) or new.replica_id not in (None, old.replica_id)


def _elsewhere(old: ReplicaSpec, new: ReplicaSpec) -> bool:
    return (old.service, old.controller) != (new.service, new.controller)


@watching.retried()
def update(ctx: Context, state: ReplicaState, wanted: ReplicaSpec) -> ReplicaState:
    if _elsewhere(state.wanted, wanted):  # It gets a different replica, which satisfies a trigger.
        return create(ctx, wanted)
    if moves(state.wanted, wanted):
        state = dataclasses.replace(create(ctx, wanted), wanted=state.wanted)
    controller = ctx.connect(wanted.controller)
    seen = _find(controller, state)
    if seen is None:
        raise SkyServeError(f"{wanted.service!r} is gone. Run `pulumi up --refresh`.")
    row = attachments.follow(state.attachment, seen, wanted.taken)
    if row is None:
        seen, row = _attach(ctx, controller, seen, dataclasses.replace(wanted, replica_id=None))
    if wanted.triggers != state.wanted.triggers:
        if wanted.taken:  # Wait for the load balancer to learn of the previous successor.
            ctx.sleep(controller.capabilities.lag_seconds)
        seen, row = recycle(ctx, controller, seen, row, wanted.purge)
    return _state(controller, wanted, seen, row, state.identity)


@watching.retried()
def delete(ctx: Context, state: ReplicaState) -> None:
    controller = ctx.connect(state.wanted.controller)
    seen = _find(controller, state)
    row = seen and state.attachment.row(seen)
    if not seen or not row or seen.status == statuses.SHUTTING_DOWN:
        return
    if attachments.is_last_ready(seen, row):
        ctx.report.info(f"replica {row.replica_id} is the last one ready, so it keeps running")
    elif row.live or (row.failed and state.wanted.purge):
        terminate(ctx, controller, seen, row, state.wanted.purge)


def require_terminable(controller: Controller, seen: Snapshot) -> None:
    if seen.kind == "pool" and not controller.capabilities.terminates_workers:
        raise SkyServeError(
            f"{seen.name!r} is a pool, and SkyPilot can't terminate one worker. "
            "Only the `local` controller can; change the pool's `triggers` to replace them all."
        )


def terminate(
    ctx: Context, controller: Controller, seen: Snapshot, row: ReplicaRow, purge: bool
) -> None:
    """Take a replica out of service, and wait until it has gone."""
    ctx.check_cancelled()
    _ask(controller, seen, row, purge)
    attachment, limit = (
        Attachment.on(seen, row),
        controller.capabilities.teardown_seconds + controller.capabilities.drain_seconds,
    )
    ctx.report.progress(f"replica {row.replica_id} is shutting down")
    for now in watching.Watch(ctx, controller, seen.name, seen.kind).until(ctx.now() + limit):
        left = now and attachment.row(now)
        if not left or (left.status == statuses.SHUTTING_DOWN and left.used_by):
            return  # A worker goes when its job ends, however long that takes.
    raise SkyServeError(
        f"Replica {row.replica_id} of {seen.name!r} is still listed after {limit:g} s. "
        "See `pulumi-skyserve status`; `purge` erases the record of one that has failed."
    )


def recycle(
    ctx: Context, controller: Controller, seen: Snapshot, row: ReplicaRow, purge: bool
) -> tuple[Snapshot, ReplicaRow]:
    """Terminate a replica, and return its ready successor."""
    known = {peer.replica_id for peer in seen.replicas}
    terminate(ctx, controller, seen, row, purge)
    label, limit = f"The successor of replica {row.replica_id}", _boot_seconds(controller, seen)
    now, newest = None, None
    for now in watching.Watch(ctx, controller, seen.name, seen.kind).until(ctx.now() + limit):
        if now is None or now.hash != seen.hash:
            raise RolloutError(f"{seen.name!r} was removed while a replica was being replaced.")
        came = [p for p in now.replicas if p.replica_id not in known and p.lineage == row.lineage]
        if ready := next((peer for peer in came if peer.ready), None):
            return now, ready
        newest = came[-1] if came else None
        if failed := next((p for p in came if p.status in statuses.REPLICA_FATAL), None):
            tail = watching.log_tail(ctx, controller, now, failed)
            raise RolloutError(f"{label} is {failed.status}. {failed.detail}{tail}")
        ctx.report.progress(f"waiting for a successor: {newest.status if newest else 'none yet'}")
    tail = watching.log_tail(ctx, controller, now, newest)
    raise RolloutError(f"{label} was not ready within {limit:g} s.{tail}")


def _ask(controller: Controller, seen: Snapshot, row: ReplicaRow, purge: bool) -> None:
    try:
        # For a live replica, SkyPilot's `purge` would hide a failed teardown.
        controller.terminate_replica(seen.name, row.replica_id, purge and row.failed)
    except ControllerError:  # It may have worked, or the replica may be going anyway.
        now = controller.find(seen.name, seen.kind)
        left = now and now.replica(row.replica_id)
        if left and left.status != statuses.SHUTTING_DOWN:
            raise


def _attach(
    ctx: Context, controller: Controller, seen: Snapshot, wanted: ReplicaSpec
) -> tuple[Snapshot, ReplicaRow]:
    if wanted.replica_id is not None:
        return seen, _chosen(seen, wanted.replica_id, wanted.taken)
    deadline = ctx.now() + _boot_seconds(controller, seen)
    for now in watching.Watch(ctx, controller, seen.name, seen.kind).until(deadline):
        if now and (row := attachments.free(now, wanted.taken)):
            return now, row
        if not now or not attachments.may_come_free(now, wanted.taken):
            break
        ctx.report.progress("waiting for a ready replica")
    raise SkyServeError(
        f"{seen.name!r} has no ready replica that another Replica isn't attached to. "
        "Raise its count of replicas, or remove this resource."
    )


def _chosen(seen: Snapshot, replica_id: int, taken: tuple[int, ...]) -> ReplicaRow:
    row = seen.replica(replica_id)
    if row is None or not row.live:
        live = ", ".join(str(row.replica_id) for row in seen.replicas if row.live) or "none"
        raise SkyServeError(f"{seen.name!r} has no live replica {replica_id}. Live: {live}.")
    if replica_id in taken:
        raise SkyServeError(
            f"Another Replica is attached to replica {replica_id} of {seen.name!r}. "
            "Declare those with a `replica_id` first."
        )
    return row


def _find(controller: Controller, state: ReplicaState) -> Snapshot | None:
    name = state.wanted.service
    return lookup.find_stored(controller, name, state.kind, state.identity, state.attachment.hash)


def _boot_seconds(controller: Controller, seen: Snapshot) -> float:
    task = seen.stored.task
    return controller.capabilities.provision_seconds + (
        task.probe.initial_delay_seconds if task else 0
    )


def _state(
    controller: Controller,
    wanted: ReplicaSpec,
    seen: Snapshot,
    row: ReplicaRow,
    identity: str | None = None,
) -> ReplicaState:
    identity = identity or controller.identity()
    return ReplicaState(wanted, seen.kind, identity, Attachment.on(seen, row), ReplicaInfo.of(row))
