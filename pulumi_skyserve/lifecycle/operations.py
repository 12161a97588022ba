"""Create, update and delete, for a service or a pool."""

import contextlib
import dataclasses
import uuid

from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import (
    check_keys,
    drift,
    ignore_changes,
    live_checks,
    refresh,
    replacing,
    rerouting,
    route_drift,
    route_removal,
    takeover,
    teardown,
    watching,
)
from pulumi_skyserve.lifecycle.checks.baseline import NoBaselineError
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import CancelledError, OwnershipError
from pulumi_skyserve.lifecycle.ownership import annotate, orphans, refusals
from pulumi_skyserve.lifecycle.ownership.lookup import find_for_create, find_stored
from pulumi_skyserve.lifecycle.plan import decision, preview, trial
from pulumi_skyserve.lifecycle.revisions import by_hand, history
from pulumi_skyserve.lifecycle.rollout import failed_create, loop, outcome, prepare, submit
from pulumi_skyserve.lifecycle.rollout.steps import send
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import gateway
from pulumi_skyserve.model.snapshot import Snapshot


@watching.retried(lambda desired: desired.options.timeout_seconds)
def create(ctx: Context, desired: Desired) -> State:
    """Make the service, or take over the live one if this resource may."""
    controller, token = ctx.connect(desired.controller), uuid.uuid4().hex
    ctx.run.siblings.add(desired.name)
    live = find_for_create(ctx, controller, desired)
    _report_orphans(ctx, controller, desired, is_new=True)
    old = ctx.run.predecessors.pop(desired.owner, None)
    if live:
        known = old.known if old and old.hash == live.hash else None
        return takeover.take_over(ctx, controller, live, desired, token, known)
    # The old service's clients are switched over only to one that has passed.
    waits = desired.options.wait or bool(old and desired.options.gateways)
    wanted = desired.with_options(wait=waits)
    rollout, baselines = replacing.creating(ctx, controller, wanted, token, old)
    progress = loop.roll_out(rollout, send.Create(), baselines)
    if isinstance(progress.error, NoBaselineError):
        raise progress.error
    if isinstance(progress.error, CancelledError) and not progress.accepted:
        raise CancelledError(detail=failed_create.unknown(desired))
    if progress.error and not isinstance(progress.error, CancelledError):
        raise failed_create.clean_up(rollout, progress)
    return dataclasses.replace(outcome.state_after(rollout, progress), desired=desired)


@watching.retried(lambda desired: desired.options.timeout_seconds)
def validate(ctx: Context, desired: Desired) -> None:
    """Raise if a create is bound to fail, so that nothing is deleted to make way for it."""
    submit.validate(ctx, ctx.connect(desired.controller), desired)


@watching.retried(lambda desired: desired.options.timeout_seconds)
def update(ctx: Context, state: State, asked: Desired) -> State:
    """Read the service again, and carry out the plan. On failure the old state stays."""
    state, asked = ignore_changes.apply(state, asked)
    plan, new = decision.decide(state, asked), decision.keep_identity(state, asked)
    if plan.action is decision.Action.REPLACE_SERVICE:
        raise SkyServeError(f"A change of {', '.join(plan.settings)} needs a replacement.")
    controller = ctx.connect(new.controller)
    live = find_stored(controller, new.name, new.kind, state.identity, state.hash)
    basis = decision.planning_state(state, live, asked)
    if live is None or basis.trouble == "gone":
        preview.pass_on(ctx, state, new)
        created = create(ctx, new)
        route_removal.remove(ctx, state, state.desired.options.gateways)
        return created
    live = live.reached_at(state.endpoint)
    basis = route_drift.refreshed(ctx, basis, route_drift.read(ctx, basis))
    basis, asked = ignore_changes.apply(basis, asked)
    plan, new = decision.decide(basis, asked), decision.keep_identity(basis, asked)
    if plan.action is decision.Action.REPLACE_SERVICE:
        raise SkyServeError(
            f"The {new.kind} {new.name!r} is {live.status}. `pulumi up --refresh` replaces it."
        )
    refusal = refusals.refusal_to_update(live, state, new)
    if plan.action <= decision.Action.RESUME and plan.checks and not refusal:
        live = check_keys.record(controller, live, new)
    # A new check needs a replica, so on a sleeping service it takes a rollout.
    wakes = plan.checks and not live.ready_count and send.can_resume(live, new.task)
    if plan.action <= decision.Action.STATE_ONLY and not wakes:
        if plan.checks:
            basis = live_checks.run_new(ctx, controller, live, basis, new, plan.checks)
        reroutes = rerouting.is_due(basis, new)
        rewrites = controller.capabilities.rewrites_annotation
        if refusal and (reroutes or ("owner" in plan.settings and rewrites)):
            raise OwnershipError(refusal)
        changed = rerouting.alone(ctx, controller, live, basis, new) if reroutes else basis
        if rewrites and (reroutes or "owner" in plan.settings):
            live = controller.find(new.name, new.kind) or live
            annotate.rewrite(ctx, controller, live, new.annotation(new.owner, state.token))
        return rerouting.finish(ctx, basis, dataclasses.replace(changed, desired=new))
    if refusal:
        raise OwnershipError(refusal)

    wanted = drift.to_send(new, state.desired.task, live)
    wanted = dataclasses.replace(wanted, workspace=state.workspace or new.workspace)
    wanted = wanted.with_options(wait=wanted.options.wait or plan.must_wait)
    if not state.settled and state.desired.task != new.task:
        state = live_checks.settle(ctx, controller, live, state, wanted)
    revisions = history.for_program(live, state, wanted)
    by_hand.refuse_to_undo(revisions, basis.desired, new)
    rollout = prepare.update(
        ctx, controller, live, wanted, revisions, state, has_new_checks=bool(plan.checks)
    )
    rollout = dataclasses.replace(
        rollout, owner=new.owner, token=state.token, route_token=state.token
    )
    moved = dataclasses.replace(outcome.move(rollout, state, plan.mode), desired=new)
    return rerouting.finish(ctx, state, moved)


@watching.retried(lambda state: state.desired.options.timeout_seconds)
def delete(ctx: Context, state: State) -> bool:
    """Return whether this removed the service."""
    was = state.desired
    controller = ctx.connect(was.controller)
    ctx.run.siblings.add(was.name)
    _report_orphans(ctx, controller, was, is_new=False)
    preview.pass_on_workspace(ctx, state, was)
    live = find_stored(controller, was.name, was.kind, state.identity, state.hash)
    if live is None:
        refresh.warn_if_no_controller(ctx, controller, was)
        return False
    skipped = f"Skipped the delete: the live {was.kind} {was.name!r}"
    claimant = ctx.run.taken_over.get(live.hash, state.claimant)
    if live.hash != state.hash:
        ctx.report.warn(f"{skipped} is not the one that this resource made.")
    elif refusals.passed_to_another(live, state) or claimant != state.claimant:
        owner = live.stored.annotation.owner or "a newer resource"
        ctx.report.warn(
            f"{skipped} has passed to {owner}, and keeps running. "
            f"If nothing manages it now, run `pulumi-skyserve down {was.name}`."
        )
    else:
        _try_successor(ctx, controller, live, state)
        ctx.check_cancelled()
        route_removal.drain(ctx, state)
        teardown.remove(ctx, controller, live, was.options.purge, was.options.timeout_seconds)
        unsaved = gateway.dropped(live.stored.annotation.gateways, was.options.gateways)
        route_removal.remove_any(ctx, live, str(was.controller), unsaved)  # A failed run's.
        return True
    return False


def _try_successor(ctx: Context, controller: Controller, live: Snapshot, state: State) -> None:
    """In a replacement that deletes first, see the new task pass while the old one can stay."""
    old = replacing.waiting_for(ctx, state)
    if old is None:
        return
    with ctx.redacting(old.successor.secret_values) as quiet:
        if old.successor.controller != old.controller and trial.is_needed(old.successor):
            try:
                create(quiet, old.successor)  # The create that follows takes it over.
            except ControllerError as error:  # It must not pass for the old controller's.
                raise SkyServeError(str(error)) from None
        else:
            replacing.before_delete(quiet, controller, live, state, old)


def _report_orphans(ctx: Context, controller: Controller, desired: Desired, is_new: bool) -> None:
    if ctx.stack:
        with contextlib.suppress(ControllerError):  # A report must not fail the operation.
            listing = ctx.run.listings.take(controller, desired.controller, desired.kind)
            orphans.report(ctx, desired, listing, is_new=is_new)
