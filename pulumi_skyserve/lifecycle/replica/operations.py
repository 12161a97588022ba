"""The operations of the `Replica` resource, which takes charge of one live replica."""

import dataclasses

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import by_hand, watching
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.errors import RolloutError
from pulumi_skyserve.lifecycle.ownership import lookup
from pulumi_skyserve.lifecycle.replica import succession
from pulumi_skyserve.lifecycle.replica.succession import Attachment
from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.model.outputs import ReplicaInfo
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot

#: SkyPilot lets a terminated replica finish its requests for this long.
_DRAIN_SECONDS = 120


@dataclasses.dataclass(frozen=True)
class Wanted:
    service: str
    controller: Address
    replica_id: int | None = None
    #: The digest of the resource's `triggers`.
    triggers: str | None = None
    purge: bool = False
    #: The replicas that the stack's earlier `Replica`s of this service hold.
    taken: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True)
class Held:
    wanted: Wanted
    kind: tasks.Kind
    identity: str | None
    attachment: Attachment
    outputs: ReplicaInfo


@watching.patient()
def create(ctx: Context, wanted: Wanted) -> Held:
    controller = ctx.connect(wanted.controller)
    seen = by_hand.find(controller, wanted.service)
    if seen is None:
        raise SkyServeError(f"There is no service {wanted.service!r} on {wanted.controller}.")
    require_terminable(controller, seen)
    return _held(controller, wanted, *_attach(ctx, controller, seen, wanted))


@watching.patient()
def read(ctx: Context, held: Held) -> Held | None:
    controller = ctx.connect(held.wanted.controller)
    seen = _find(controller, held)
    if seen is None:
        return None
    if row := succession.follow(held.attachment, seen):
        return _held(controller, held.wanted, seen, row, held.identity)
    if sum(row.live for row in seen.replicas) < (seen.target or 0):  # A successor is on its way.
        leaving = dataclasses.replace(held.outputs, status=statuses.SHUTTING_DOWN)
        return dataclasses.replace(held, outputs=leaving)
    return None


def moves(old: Wanted, new: Wanted) -> bool:
    """Whether the resource lets go of its replica, unharmed, and attaches to another."""
    return _elsewhere(old, new) or new.replica_id not in (None, old.replica_id)


def _elsewhere(old: Wanted, new: Wanted) -> bool:
    return (old.service, old.controller) != (new.service, new.controller)


@watching.patient()
def update(ctx: Context, held: Held, wanted: Wanted) -> Held:
    if _elsewhere(held.wanted, wanted):  # Its replicas are new, which is all that a trigger asks.
        return create(ctx, wanted)
    if moves(held.wanted, wanted):
        held = dataclasses.replace(create(ctx, wanted), wanted=held.wanted)
    controller = ctx.connect(wanted.controller)
    seen = _find(controller, held)
    if seen is None:
        raise SkyServeError(f"{wanted.service!r} is gone. Run `pulumi up --refresh`.")
    row = succession.follow(held.attachment, seen, wanted.taken)
    if row is None:
        seen, row = _attach(ctx, controller, seen, dataclasses.replace(wanted, replica_id=None))
    if wanted.triggers != held.wanted.triggers:
        if wanted.taken:  # The load balancer must learn of the last successor before we go on.
            ctx.sleep(controller.abilities.lag_seconds)
        seen, row = recycle(ctx, controller, seen, row, wanted.purge)
    return _held(controller, wanted, seen, row, held.identity)


@watching.patient()
def delete(ctx: Context, held: Held) -> None:
    controller = ctx.connect(held.wanted.controller)
    seen = _find(controller, held)
    row = seen and held.attachment.row(seen)
    if not seen or not row or seen.status == statuses.SHUTTING_DOWN:
        return
    if succession.is_last_ready(seen, row):
        ctx.report.info(f"replica {row.replica_id} is the last one ready, so it keeps running")
    elif row.live or (row.failed and held.wanted.purge):
        terminate(ctx, controller, seen, row, held.wanted.purge)


def require_terminable(controller: Controller, seen: Snapshot) -> None:
    if seen.kind == "pool" and not controller.abilities.terminates_workers:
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
        controller.abilities.teardown_seconds + _DRAIN_SECONDS,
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
    ctx: Context, controller: Controller, seen: Snapshot, wanted: Wanted
) -> tuple[Snapshot, ReplicaRow]:
    if wanted.replica_id is not None:
        return seen, _chosen(seen, wanted.replica_id, wanted.taken)
    deadline = ctx.now() + _boot_seconds(controller, seen)
    for now in watching.Watch(ctx, controller, seen.name, seen.kind).until(deadline):
        if now and (row := succession.free(now, wanted.taken)):
            return now, row
        if not now or not succession.may_come_free(now, wanted.taken):
            break
        ctx.report.progress("waiting for a ready replica")
    raise SkyServeError(
        f"{seen.name!r} has no ready replica that another Replica doesn't hold. "
        "Raise its count of replicas, or remove this resource."
    )


def _chosen(seen: Snapshot, replica_id: int, taken: tuple[int, ...]) -> ReplicaRow:
    row = seen.replica(replica_id)
    if row is None or not row.live:
        live = ", ".join(str(row.replica_id) for row in seen.replicas if row.live) or "none"
        raise SkyServeError(f"{seen.name!r} has no live replica {replica_id}. Live: {live}.")
    if replica_id in taken:
        raise SkyServeError(
            f"Another Replica holds replica {replica_id} of {seen.name!r}. "
            "Declare those with a `replica_id` first."
        )
    return row


def _find(controller: Controller, held: Held) -> Snapshot | None:
    name = held.wanted.service
    return lookup.find_stored(controller, name, held.kind, held.identity, held.attachment.hash)


def _boot_seconds(controller: Controller, seen: Snapshot) -> float:
    task = seen.stored.task
    return controller.abilities.provision_seconds + (
        task.probe.initial_delay_seconds if task else 0
    )


def _held(
    controller: Controller,
    wanted: Wanted,
    seen: Snapshot,
    row: ReplicaRow,
    identity: str | None = None,
) -> Held:
    identity = identity or controller.identity()
    return Held(wanted, seen.kind, identity, Attachment.on(seen, row), ReplicaInfo.of(row))
