"""Create, read, update and delete, for a service or a pool."""

import contextlib
import dataclasses
import uuid

from pulumi_skyserve.client.errors import ControllerError, NeverStartedError, RefusedError
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import drift, teardown
from pulumi_skyserve.lifecycle import state as states
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import CancelledError, OwnershipError, RolloutError
from pulumi_skyserve.lifecycle.ownership import marking, refusals
from pulumi_skyserve.lifecycle.ownership.lookup import find_stored, find_vacancy
from pulumi_skyserve.lifecycle.plan import decision, describe
from pulumi_skyserve.lifecycle.rollout import rollback, steps
from pulumi_skyserve.lifecycle.rollout.run import Rollout, can_resume
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model.mark import Mark
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.model.submission import Mode


def create(ctx: Context, desired: Desired) -> State:
    """Make the service, or take over the live one if this resource may."""
    controller, token = ctx.connect(desired.controller), uuid.uuid4().hex
    live = find_vacancy(ctx, controller, desired)
    if live:
        return _take_over(ctx, controller, live, desired, token)
    try:
        return _conclude(Rollout(ctx, controller, desired, desired.owner, token), steps.Create())
    except (RefusedError, CancelledError):
        raise
    except SkyServeError as error:
        raise RolloutError(f"{error}\n{_clean_up(ctx, controller, desired, token)}") from None


def read(ctx: Context, state: State) -> State | None:
    """None means that the right controller answered, and this creation is not there."""
    was = state.desired
    controller = ctx.connect(was.controller)
    live = find_stored(controller, was.name, was.kind, state.identity, state.hash)
    if live is None or live.hash != state.hash:
        what = "is gone" if live is None else "was removed, and another made under its name"
        ctx.report.warn(f"drift: the {was.kind} {was.name!r} {what}")
        return None
    found = drift.refreshed(state, live)
    if found.drifted:
        ctx.report.warn(f"drift: the live task differs in {', '.join(describe.drift(found))}")
    if found.trouble == "broken":
        ctx.report.warn(f"drift: the {was.kind} is {live.status}")
    elif found.trouble == "unfinished":
        ctx.report.warn(f"drift: version {live.version} has not rolled out")
    successor = controller.find(was.fresh_name, was.kind) if was.fresh_name else None
    if successor and successor.stored.mark.owner == was.owner:
        ctx.report.warn(f"drift: an unfinished replacement left {successor.name!r} running")
        return dataclasses.replace(found, trouble="stranded")
    return found


def update(ctx: Context, state: State, asked: Desired) -> State:
    """Carry out the plan. On failure the caller keeps the old state."""
    plan, new = decision.decide(state, asked), decision.settle(state, asked)
    if plan.action is decision.Action.REPLACE_SERVICE:
        raise SkyServeError(f"A change of {', '.join(plan.settings)} needs a replacement.")
    controller = ctx.connect(new.controller)
    state_only = plan.action <= decision.Action.STATE_ONLY
    renamed = "owner" in plan.settings and controller.abilities.rewrites_mark
    if state_only and not renamed:
        return dataclasses.replace(state, desired=new)

    live = find_stored(controller, new.name, new.kind, state.identity, state.hash)
    if refusal := refusals.refusal_to_update(live, state, new):
        raise OwnershipError(refusal)
    assert live is not None
    if state_only:
        marking.rewrite(controller, live, Mark(new.owner, state.token, hidden=new.hidden))
        return dataclasses.replace(state, desired=new)
    old = dataclasses.replace(state.desired, task=state.last_good_task)
    wanted, old = (drift.to_send(each, state.desired.task, live) for each in (new, old))
    moved = _move(Rollout(ctx, controller, wanted, new.owner, state.token, live), old, plan.mode)
    return dataclasses.replace(moved, desired=new)


def delete(ctx: Context, state: State) -> None:
    was = state.desired
    controller = ctx.connect(was.controller)
    live = find_stored(controller, was.name, was.kind, state.identity, state.hash)
    if live is None:
        return
    skipped = f"Skipped the delete: the live {was.kind} {was.name!r}"
    holder = ctx.run.holders.get(live.hash, state.token)
    if live.hash != state.hash:
        ctx.report.warn(f"{skipped} is not the one that this resource made.")
    elif refusals.passed_to_another(live, state) or holder != state.token:
        ctx.report.warn(
            f"{skipped} has passed to {live.stored.mark.owner or 'a newer resource'}, and keeps "
            f"running. If nothing manages it now, run `pulumi-skyserve down {was.name}`."
        )
    else:
        teardown.remove(ctx, controller, live, was.options.purge, was.options.timeout_seconds)


def _take_over(
    ctx: Context, controller: Controller, live: Snapshot, desired: Desired, token: str
) -> State:
    """The token is written last: until then, the resource that held the service still does."""
    held, stored = live.stored.mark, live.stored.task
    ctx.report.info(f"taking over the live {desired.kind} {desired.name!r}")
    as_found = dataclasses.replace(desired, hidden=held.hidden, sources={})
    old = dataclasses.replace(as_found, task=stored) if stored else None
    wanted = drift.to_send(desired, desired.task, live)
    mode = decision.mode(stored or desired.task, wanted)
    try:
        state = _move(Rollout(ctx, controller, wanted, held.owner, held.token, live), old, mode)
    except CancelledError:
        raise CancelledError from None  # It is not ours yet, so there is no state to keep.
    live = controller.find(desired.name, desired.kind) or live
    if controller.abilities.rewrites_mark:
        marking.rewrite(controller, live, Mark(desired.owner, token, hidden=desired.hidden))
    elif held.token:  # Here only a version can carry a token, and another resource's must not stay.
        rollout = Rollout(ctx, controller, wanted, desired.owner, token, live)
        state = _conclude(rollout, steps.Update("rolling"))
    ctx.run.holders[live.hash] = token
    return dataclasses.replace(state, desired=desired, token=token)


def _move(rollout: Rollout, old: Desired | None, mode: Mode) -> State:
    """Bring a live service to the new task, or back to the old one."""
    controller, new, live = rollout.controller, rollout.desired, rollout.seen
    assert live is not None
    in_place = controller.abilities.rewrites_mark
    start: steps.Start = steps.Update(mode)
    if can_resume(live, new.task) and (in_place or live.stored.mark.token in ("", rollout.token)):
        start = steps.Resume()
        if in_place and rollout.token:
            marking.rewrite(controller, live, Mark(rollout.owner, rollout.token, hidden=new.hidden))
    try:
        return _conclude(rollout, start)
    except RolloutError as failure:
        raise RolloutError(f"{failure}\n{rollback.recover(rollout, failure, old, mode)}") from None
    except ControllerError as error:
        if rollout.goal is None:
            raise
        raise RolloutError(
            f"{error}\nVersion {rollout.goal.version} was accepted, and may still roll out. "
            "When the controller answers again, run `pulumi up --refresh`."
        ) from None


def _conclude(rollout: Rollout, start: steps.Start) -> State:
    try:
        return _record(rollout, rollout.run(start), settled=rollout.desired.options.wait)
    except CancelledError:
        if rollout.goal is None:
            raise
        unfinished = _record(rollout, rollout.look(), settled=False)
        raise CancelledError(dataclasses.replace(unfinished, trouble="unfinished")) from None


def _record(rollout: Rollout, seen: Snapshot, settled: bool) -> State:
    desired, goal = rollout.desired, rollout.goal
    stored = seen.stored.task if goal and seen.version == goal.version else None
    return State(
        desired=desired,
        identity=rollout.controller.identity(),
        hash=seen.hash,
        token=rollout.token,
        outputs=states.outputs(seen, desired.controller),
        accepted=None if drift.same_content(stored, desired.task) else stored,
        settled=settled,
    )


def _clean_up(ctx: Context, controller: Controller, desired: Desired, token: str) -> str:
    """After a failed create, remove the service if this very call made it. Say how that went."""
    try:
        live = None
        with contextlib.suppress(NeverStartedError):
            live = controller.find(desired.name, desired.kind)
        if live is None or live.stored.mark.token != token:
            return "Nothing of this create is on the controller."
        teardown.remove(ctx, controller, live, desired.options.purge)
    except SkyServeError as error:
        return (
            f"The {desired.kind} {desired.name!r} may still be running: {error}\nThe next `pulumi "
            f"up` takes it over, or remove it with `pulumi-skyserve down {desired.name}`."
        )
    return f"The {desired.kind} was removed again, so nothing is left running."
