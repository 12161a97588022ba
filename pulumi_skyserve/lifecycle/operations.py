"""Create, read, update and delete, for a service or a pool."""

import contextlib
import dataclasses
import uuid

from pulumi_skyserve.client.errors import ControllerError, RefusedError
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import check_keys, drift, ignore_changes, teardown, watching
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import CancelledError, OwnershipError, RolloutError
from pulumi_skyserve.lifecycle.ownership import annotate, backends, orphans, refusals
from pulumi_skyserve.lifecycle.ownership.lookup import find_for_create, find_stored
from pulumi_skyserve.lifecycle.plan import changes, decision, preview
from pulumi_skyserve.lifecycle.rollout import failed_create, loop, rollback, rollback_target, submit
from pulumi_skyserve.lifecycle.rollout.steps import check, send
from pulumi_skyserve.lifecycle.rollout.steps.base import Progress, Rollout
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import outputs
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.model.submission import Mode


@watching.retried(lambda desired: desired.options.timeout_seconds)
def create(ctx: Context, desired: Desired) -> State:
    """Make the service, or take over the live one if this resource may."""
    controller, token = ctx.connect(desired.controller), uuid.uuid4().hex
    ctx.run.siblings.add(desired.name)
    live = find_for_create(ctx, controller, desired)
    _report_orphans(ctx, controller, desired, is_new=True)
    if live:
        return _take_over(ctx, controller, live, desired, token)
    rollout = Rollout(ctx, controller, desired, desired.owner, token)
    progress = loop.roll_out(rollout, send.Create())
    if isinstance(progress.error, CancelledError) and not progress.accepted:
        raise CancelledError(detail=failed_create.unknown(desired))
    if progress.error and not isinstance(progress.error, CancelledError):
        raise failed_create.clean_up(rollout, progress)
    return _conclude(rollout, progress, None)


@watching.retried(lambda desired: desired.options.timeout_seconds)
def validate(ctx: Context, desired: Desired) -> None:
    """Raise if a create is bound to fail, so that nothing is deleted to make way for it."""
    submit.validate(ctx, ctx.connect(desired.controller), desired)


@watching.retried(lambda state: state.desired.options.timeout_seconds)
def read(ctx: Context, state: State) -> State | None:
    """Refresh the state. Return None only if the right controller says the service is gone."""
    was = state.desired
    controller = ctx.connect(was.controller)
    listing = ctx.run.listings.take(controller, was.controller, was.kind)
    orphans.report(ctx, was, listing)
    live = listing.get(was.name)
    if live is None or live.hash != state.hash:
        live = find_stored(controller, was.name, was.kind, state.identity, state.hash)
    if live is None or live.hash != state.hash:
        what = "is gone" if live is None else "was removed, and another made under its name"
        ctx.report.warn(f"drift: the {was.kind} {was.name!r} {what}")
        _warn_if_no_controller(ctx, controller, was)
        return None
    found = drift.refreshed(state, live)
    if found.drifted != state.drifted:  # The diff that follows a refresh warns of earlier drift.
        preview.warn_of_drift(ctx, ignore_changes.apply(found, was)[0])
    if found.trouble == "broken":
        ctx.report.warn(f"drift: the {was.kind} is {live.status}")
    elif live.hold:
        ctx.report.warn(
            f"drift: version {live.version} is held back from traffic. If no run is checking it, "
            "`pulumi up` finishes or undoes it"
        )
    elif found.trouble == "unfinished":
        ctx.report.warn(f"drift: version {live.version} has not rolled out")
    successor = listing.get(was.fresh_name)
    if successor and backends.is_owner(ctx, was.owner, successor):
        ctx.report.warn(f"drift: an unfinished replacement left {successor.name!r} running")
        return dataclasses.replace(found, trouble="stranded")
    return found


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
        preview.pass_on_workspace(ctx, state, new)
        return create(ctx, new)
    live = live.reached_at(state.endpoint)
    basis, asked = ignore_changes.apply(basis, asked)
    plan, new = decision.decide(basis, asked), decision.keep_identity(basis, asked)
    if plan.action is decision.Action.REPLACE_SERVICE:
        raise SkyServeError(
            f"The {new.kind} {new.name!r} is {live.status}. `pulumi up --refresh` replaces it."
        )
    state_only = plan.action <= decision.Action.STATE_ONLY
    sends_none = plan.action <= decision.Action.RESUME
    if sends_none and plan.checks and not refusals.passed_to_another(live, state):
        live = check_keys.record(controller, live, new)
    if state_only and plan.checks:
        rollout = Rollout(ctx, controller, new, new.owner, state.token, live)
        loop.run(rollout, map(check.CheckEndpoint, plan.checks), Progress(live)).result()
    renamed = "owner" in plan.settings and controller.capabilities.rewrites_annotation
    if state_only and not renamed:
        return dataclasses.replace(basis, desired=new)

    if refusal := refusals.refusal_to_update(live, state, new):
        raise OwnershipError(refusal)
    if state_only:
        annotate.rewrite(
            ctx, controller, live, Annotation(new.owner, state.token, hidden=new.hidden)
        )
        return dataclasses.replace(basis, desired=new)
    wanted = drift.to_send(new, state.desired.task, live)
    wanted = dataclasses.replace(wanted, workspace=state.workspace or new.workspace)
    rollout = Rollout(ctx, controller, wanted, new.owner, state.token, live)
    old = rollback_target.for_update(rollout, live, state)
    moved = _move(rollout, old and drift.to_send(old, state.desired.task, live), plan.mode)
    return dataclasses.replace(moved, desired=new)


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
        _warn_if_no_controller(ctx, controller, was)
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
        ctx.check_cancelled()
        teardown.remove(ctx, controller, live, was.options.purge, was.options.timeout_seconds)
        return True
    return False


def _take_over(
    ctx: Context, controller: Controller, live: Snapshot, desired: Desired, token: str
) -> State:
    """Take over a live service. The previous resource owns it until we write our token, last."""
    annotation, stored = live.stored.annotation, live.stored.task
    ctx.report.info(f"taking over the live {desired.kind} {desired.name!r}")
    wanted = drift.to_send(desired, desired.task, live)
    if stored and not annotation.from_program and (keys := decision.changed_keys(stored, wanted)):
        ctx.report.warn(f"this overwrites the live task's {', '.join(changes.key_names(keys))}")
    mode = decision.mode(stored or desired.task, wanted)
    rollout = Rollout(ctx, controller, wanted, annotation.owner, annotation.token, live)
    try:
        old = rollback_target.for_takeover(rollout, live)
        state = _move(rollout, old, mode)
    except CancelledError:
        raise CancelledError from None  # It is not ours yet, so there is no state to keep.
    live = controller.find(desired.name, desired.kind) or live
    if controller.capabilities.rewrites_annotation:
        annotate.rewrite(
            ctx, controller, live, Annotation(desired.owner, token, hidden=desired.hidden)
        )
    elif annotation.token:
        # The previous resource's token must go, and here only a new version can replace it.
        rollout = Rollout(ctx, controller, wanted, desired.owner, token, live)
        state = _conclude(rollout, loop.roll_out(rollout, send.Update("rolling")), old)
    ctx.run.taken_over[live.hash] = token
    return dataclasses.replace(state, desired=desired, token=token)


def _move(rollout: Rollout, old: Desired | None, mode: Mode) -> State:
    """Bring a live service to the new task, or back to the old one."""
    controller, new, live = rollout.controller, rollout.desired, rollout.live
    assert live is not None
    rollout = dataclasses.replace(rollout, stable=old.task if old else None)
    in_place = controller.capabilities.rewrites_annotation
    has_our_token = in_place or live.stored.annotation.token in ("", rollout.token)
    resumes = has_our_token and send.can_resume(live, new.task)
    if resumes and in_place and rollout.token:
        ours = Annotation(rollout.owner, rollout.token, hidden=new.hidden)
        annotate.rewrite(rollout.ctx, controller, live, ours)
    progress = loop.roll_out(rollout, send.Resume() if resumes else send.Update(mode))
    error, goal = progress.error, progress.accepted
    if isinstance(error, RolloutError):
        raise RolloutError(f"{error}\n{rollback.recover(rollout, progress, error, old, mode)}")
    if not isinstance(error, ControllerError) or (isinstance(error, RefusedError) and not goal):
        return _conclude(rollout, progress, old)
    if goal is None:
        outcome = f"It is unknown whether {new.name!r} has got the new version, or will yet."
    elif goal.held:
        outcome = f"Version {goal.version} is held back, unless its release arrived."
    else:
        outcome = f"Version {goal.version} was accepted, and may still roll out."
    raise RolloutError(
        f"{error}\n{outcome} When the controller answers again, run `pulumi up --refresh`."
    )


def _conclude(rollout: Rollout, progress: Progress, old: Desired | None) -> State:
    """Return the new state, or raise. Until the new task has passed, the state keeps `old`."""
    if isinstance(progress.error, CancelledError) and progress.accepted:
        unfinished = dataclasses.replace(_record(rollout, progress), trouble="unfinished")
        raise CancelledError(_unsettled(unfinished, old))
    progress.result()
    state = _record(rollout, progress)
    return state if rollout.desired.options.wait else _unsettled(state, old)


def _record(rollout: Rollout, progress: Progress) -> State:
    desired, goal, seen = rollout.desired, progress.goal, progress.seen
    is_ours = seen.version == goal.version and goal.task == desired.task
    stored = seen.stored.task if is_ours else None
    return State(
        desired=desired,
        identity=rollout.controller.identity(),
        hash=seen.hash,
        token=rollout.token,
        outputs={**outputs.of(seen, desired.controller), "version": goal.version},
        accepted=None if drift.same_content(stored, desired.task) else stored,
        files_inside=seen.stored.files_inside,
        workspace=seen.stored.annotation.workspace or desired.workspace,
    )


def _unsettled(state: State, old: Desired | None) -> State:
    good, hidden = (old.task, old.hidden) if old else (None, ())
    return dataclasses.replace(state, settled=False, good=good, good_hidden=hidden)


def _warn_if_no_controller(ctx: Context, controller: Controller, was: Desired) -> None:
    if caution := controller.why_empty(was.kind):
        ctx.report.warn(f"{caution}: look for those named {was.name}-*.")


def _report_orphans(ctx: Context, controller: Controller, desired: Desired, is_new: bool) -> None:
    if ctx.stack:
        with contextlib.suppress(ControllerError):  # A report must not fail the operation.
            listing = ctx.run.listings.take(controller, desired.controller, desired.kind)
            orphans.report(ctx, desired, listing, is_new=is_new)
