"""Create, read, update and delete, for a service or a pool."""

import contextlib
import dataclasses
import uuid

from pulumi_skyserve.client.errors import ControllerError, NeverStartedError, RefusedError
from pulumi_skyserve.client.interface import Controller, MarkRewriter
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import drift, teardown
from pulumi_skyserve.lifecycle import state as states
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import CancelledError, OwnershipError, RolloutError
from pulumi_skyserve.lifecycle.ownership import refusals
from pulumi_skyserve.lifecycle.ownership.lookup import find_stored, find_vacancy
from pulumi_skyserve.lifecycle.plan import decision as plans
from pulumi_skyserve.lifecycle.plan import describe
from pulumi_skyserve.lifecycle.rollout import rollback, run
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.model.submission import Mode

#: The token that this process last gave each service that it took over, by the service's hash.
#: `up --replace` creates and then deletes in one process. This protects the service in between
#: even where taking it over could leave no token on the controller.
_taken_over: dict[str, str] = {}


def create(ctx: Context, desired: Desired) -> State:
    """Make the service, or take over the live one if this resource may."""
    controller, token = ctx.connect(desired.controller), uuid.uuid4().hex
    live = find_vacancy(ctx, controller, desired)
    if live:
        return _take_over(ctx, controller, live, desired, token)
    sent = run.submission(desired, desired.owner, token)
    try:
        attempt = run.start(ctx, controller, desired.name, sent)
        return _conclude(ctx, controller, desired, token, attempt)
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
    plan, new = plans.decide(state, asked), plans.settle(state, asked)
    if plan.action is plans.Action.REPLACE_SERVICE:
        raise SkyServeError(f"A change of {', '.join(plan.settings)} needs a replacement.")
    controller = ctx.connect(new.controller)
    state_only = plan.action <= plans.Action.STATE_ONLY
    renamed = "owner" in plan.settings and controller.abilities.rewrites_mark
    if state_only and not renamed:
        return dataclasses.replace(state, desired=new)

    live = find_stored(controller, new.name, new.kind, state.identity, state.hash)
    if refusal := refusals.refusal_to_update(live, state, new):
        raise OwnershipError(refusal)
    assert live is not None
    if state_only:
        _mark(controller, live, new, state.token)
        return dataclasses.replace(state, desired=new)
    old = dataclasses.replace(state.desired, task=state.last_good_task)
    wanted, old = (drift.to_send(each, state.desired.task, live) for each in (new, old))
    moved = _move(ctx, controller, live, wanted, old, plan.mode, new.owner, state.token)
    return dataclasses.replace(moved, desired=new)


def delete(ctx: Context, state: State) -> None:
    was = state.desired
    controller = ctx.connect(was.controller)
    live = find_stored(controller, was.name, was.kind, state.identity, state.hash)
    if live is None:
        return
    skipped = f"Skipped the delete: the live {was.kind} {was.name!r}"
    if live.hash != state.hash:
        ctx.report.warn(f"{skipped} is not the one that this resource made.")
    elif refusals.passed_to_another(live, state) or _taken_over.get(live.hash) not in (
        None,
        state.token,
    ):
        ctx.report.warn(
            f"{skipped} has passed to {live.stored.mark.owner or 'a newer resource'}, and keeps "
            f"running. If nothing manages it now, run `pulumi-skyserve down {was.name}`."
        )
    else:
        teardown.remove(ctx, controller, live, was.rollout.purge, was.rollout.timeout_seconds)


def _take_over(
    ctx: Context, controller: Controller, live: Snapshot, desired: Desired, token: str
) -> State:
    """The token is written last: until then, the resource that held the service still does."""
    held, stored = live.stored.mark, live.stored.task
    ctx.report.info(f"taking over the live {desired.kind} {desired.name!r}")
    as_found = dataclasses.replace(desired, hidden=held.hidden, sources={})
    old = dataclasses.replace(as_found, task=stored) if stored else None
    wanted = drift.to_send(desired, desired.task, live)
    mode = plans.mode(stored or desired.task, wanted)
    try:
        state = _move(ctx, controller, live, wanted, old, mode, held.owner, held.token)
    except CancelledError:
        raise CancelledError from None  # It is not ours yet, so there is no state to keep.
    if not _mark_if_free(controller, desired, token) and held.token:
        # Here only a version can carry a token, and another resource's must not stay.
        current = controller.find(desired.name, desired.kind) or live
        sent = run.submission(wanted, desired.owner, token)
        attempt = run.advance(ctx, controller, current, sent, "rolling")
        state = _conclude(ctx, controller, wanted, token, attempt)
    _taken_over[live.hash] = token
    return dataclasses.replace(state, desired=desired, token=token)


def _move(
    ctx: Context,
    controller: Controller,
    live: Snapshot,
    new: Desired,
    old: Desired | None,
    mode: Mode,
    owner: str,
    token: str,
) -> State:
    """Bring a live service to the new task, or back to the old one."""
    attempt = run.resumable(live, new.task)
    marks_in_place = controller.abilities.rewrites_mark
    if attempt is None or not (marks_in_place or live.stored.mark.token in ("", token)):
        attempt = run.advance(ctx, controller, live, run.submission(new, owner, token), mode)
    elif marks_in_place and token:
        _mark(controller, live, dataclasses.replace(new, owner=owner), token)
    try:
        return _conclude(ctx, controller, new, token, attempt)
    except RolloutError as failure:
        raise rollback.recover(
            ctx, controller, failure, new=new, failed=attempt, old=old, mode=mode
        ) from None
    except ControllerError as error:
        raise RolloutError(
            f"{error}\nVersion {attempt.goal.version} was accepted, and may still roll out. "
            "When the controller answers again, run `pulumi up --refresh`."
        ) from None


def _conclude(
    ctx: Context, controller: Controller, desired: Desired, token: str, attempt: run.Attempt
) -> State:
    def record(seen: Snapshot | None, settled: bool) -> State:
        seen = seen or controller.find(desired.name, desired.kind)
        if seen is None or seen.hash != attempt.goal.hash:
            raise RolloutError(f"{desired.name!r} was removed at once.", reversible=False)
        stored = seen.stored.task if seen.version == attempt.goal.version else None
        return State(
            desired=desired,
            identity=controller.identity(),
            hash=seen.hash,
            token=token,
            outputs=states.outputs(seen),
            accepted=None if drift.same_content(stored, desired.task) else stored,
            settled=settled,
        )

    if not desired.rollout.wait:
        return record(None, settled=False)
    try:
        return record(run.finish(ctx, controller, desired, attempt), settled=True)
    except CancelledError:
        unfinished = dataclasses.replace(record(None, settled=False), trouble="unfinished")
        raise CancelledError(unfinished) from None


def _mark(controller: Controller, live: Snapshot, desired: Desired, token: str) -> None:
    """Write our mark in place, unless the live one says the same. A lost reply is read back."""
    held = live.stored.mark
    mark = dataclasses.replace(held, owner=desired.owner, token=token, hidden=desired.hidden)
    if mark == held:
        return
    assert isinstance(controller, MarkRewriter)
    try:
        controller.rewrite_mark(live, mark)
    except ControllerError:
        seen = controller.find(live.name, live.kind)
        if seen is None or (seen.stored.mark.owner, seen.stored.mark.token) != (mark.owner, token):
            raise


def _mark_if_free(controller: Controller, desired: Desired, token: str) -> bool:
    """Mark the service as ours where that makes no version. Return whether it was."""
    live = controller.abilities.rewrites_mark and controller.find(desired.name, desired.kind)
    if live:
        _mark(controller, live, desired, token)
    return bool(live)


def _clean_up(ctx: Context, controller: Controller, desired: Desired, token: str) -> str:
    """After a failed create, remove the service if this very call made it. Say how that went."""
    try:
        live = None
        with contextlib.suppress(NeverStartedError):
            live = controller.find(desired.name, desired.kind)
        if live is None or live.stored.mark.token != token:
            return "Nothing of this create is on the controller."
        teardown.remove(ctx, controller, live, desired.rollout.purge)
    except SkyServeError as error:
        return (
            f"The {desired.kind} {desired.name!r} may still be running: {error}\nThe next `pulumi "
            f"up` takes it over, or remove it with `pulumi-skyserve down {desired.name}`."
        )
    return f"The {desired.kind} was removed again, so nothing is left running."
