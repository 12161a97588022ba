"""Setting a rollout up: what it must prove, what it is compared with, and its way back."""

import contextlib
import dataclasses
import time

from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.revisions import files, history, way_back
from pulumi_skyserve.lifecycle.revisions.history import Revisions
from pulumi_skyserve.lifecycle.rollout.steps.base import Rollout
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import effects
from pulumi_skyserve.model.gateway import Route
from pulumi_skyserve.model.options import ServiceOptions
from pulumi_skyserve.model.revision import History
from pulumi_skyserve.model.snapshot import Snapshot


def create(
    ctx: Context, controller: Controller, desired: Desired, token: str, inherited: Revisions
) -> Rollout:
    """A first create has no revisions. A replacement has those of the service before it."""
    carried = _history(inherited, desired)
    rollout = Rollout(ctx, controller, desired, desired.owner, token, carried)
    return dataclasses.replace(rollout, compares=bool(inherited.passed), route_token=token)


def update(
    ctx: Context,
    controller: Controller,
    live: Snapshot,
    desired: Desired,
    revisions: Revisions,
    state: State | None = None,
    *,
    has_new_checks: bool = False,
) -> Rollout:
    """The rollout keeps the live owner and token, and has no way back yet."""
    routed = state.desired.options if state else _routed(live, desired)
    if not desired.owner:  # A change by hand leaves the routes as they are.
        desired = desired.with_options(gateways=routed.gateways, route=routed.route)
    stable, task = revisions.stable, way_back.stable_task(revisions, live, state, desired)
    carried, annotation = _history(revisions, desired), live.stored.annotation
    pending = revisions.pending
    if pending and pending.canary and carried.newest and pending.id == carried.newest.id:
        carried = History(
            dataclasses.replace(carried.newest, canary=pending.canary), carried.earlier
        )
    rollout = Rollout(
        ctx, controller, desired, annotation.owner, annotation.token, carried, live, revisions, task
    )
    rollout = dataclasses.replace(rollout, routed=routed)
    if not (stable and task and not stable.inherited and effects.same_replicas(task, desired.task)):
        return dataclasses.replace(rollout, compares=stable is not None)
    assert carried.newest is not None
    same = History(history.with_results(carried.newest, stable.results), carried.earlier)
    is_proven = not has_new_checks and effects.same_probe(task, desired.task)
    return dataclasses.replace(rollout, history=same, proven=is_proven)


def with_way_back(rollout: Rollout, state: State | None, *, sends: bool) -> Rollout:
    """Secure the way back. Raise if a version is to be sent that needs one and has none."""
    desired, live, revisions = rollout.desired, rollout.live, rollout.revisions
    assert live is not None
    is_required = way_back.is_required(desired)
    if not is_required and not revisions.pending:
        return rollout
    tolerated = () if is_required and sends else (way_back.NoWayBackError,)
    with contextlib.suppress(*tolerated):
        found = way_back.secure(rollout.ctx, revisions, live, state, desired)
        return dataclasses.replace(rollout, way_back=found, found=live.stored)
    return rollout


def _routed(live: Snapshot, desired: Desired) -> ServiceOptions:
    """The routes of a service with no state. A command that has read its stack knows best."""
    if desired.options.gateways and not desired.owner:
        return desired.options
    annotation = live.stored.annotation
    route = Route(backend_key=annotation.backend_key or None)
    return ServiceOptions(gateways=annotation.gateways, route=route)


def _history(revisions: Revisions, desired: Desired) -> History:
    # A manual change may be made in any folder, which says nothing of files that it doesn't send.
    in_checkout = desired.owner or any(source.at_hand for source in desired.sources.values())
    commit = files.current_commit() if in_checkout else ""
    return history.for_next_version(revisions, desired, int(time.time()), commit)
