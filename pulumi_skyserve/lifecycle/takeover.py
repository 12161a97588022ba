"""A create that finds its service running: an adoption, a forced replacement or a retry."""

import dataclasses

from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import drift, teardown
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import CancelledError, RolloutError
from pulumi_skyserve.lifecycle.ownership import annotate
from pulumi_skyserve.lifecycle.plan import changes, decision
from pulumi_skyserve.lifecycle.revisions import by_hand, content, history
from pulumi_skyserve.lifecycle.revisions.history import Revisions
from pulumi_skyserve.lifecycle.rollout import loop, outcome, prepare
from pulumi_skyserve.lifecycle.rollout.steps import send
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model.revision import Revision
from pulumi_skyserve.model.snapshot import Snapshot


def take_over(
    ctx: Context,
    controller: Controller,
    live: Snapshot,
    desired: Desired,
    token: str,
    known: Revision | None,
) -> State:
    """The previous resource, whose state has `known`, owns it until we write our token, last."""
    annotation, stored = live.stored.annotation, live.stored.task
    ctx.report.info(f"taking over the live {desired.kind} {desired.name!r}")
    wanted = drift.to_send(desired, desired.task, live)
    if stored and not annotation.from_program and (keys := decision.changed_keys(stored, wanted)):
        ctx.report.warn(f"this overwrites the live task's {', '.join(changes.key_names(keys))}")
    coming = content.id_of(wanted.task, wanted.hidden)
    revisions = history.read(live, known, controller.capabilities, coming)
    by_hand.refuse_to_undo(revisions, None, desired)
    passed = {result.name for result in revisions.stable.results} if revisions.stable else set()
    has_new_checks = any(ctx.redact(str(check)) not in passed for check in desired.options.checks)
    rollout = prepare.update(
        ctx, controller, live, wanted, revisions, has_new_checks=has_new_checks
    )
    rollout = dataclasses.replace(rollout, route_token=token)
    try:
        state = outcome.move(rollout, None, decision.mode(stored or desired.task, wanted))
    except CancelledError:
        raise CancelledError from None  # It is not ours yet, so there is no state to keep.
    except RolloutError as error:
        if known or not error.reversible or not _never_passed(live, revisions, controller):
            raise
        raise _removed(ctx, controller, live, desired, error) from None
    live = controller.find(desired.name, desired.kind) or live
    if controller.capabilities.rewrites_annotation:
        ours = desired.annotation(desired.owner, token)
        annotate.rewrite(ctx, controller, live, ours)
    elif annotation.token:
        # The previous resource's token must go, and here only a new version can replace it.
        revisions = history.for_program(live, state, wanted)
        rollout = prepare.update(ctx, controller, live, wanted, revisions, state)
        rollout = dataclasses.replace(rollout, owner=desired.owner, token=token)
        state = outcome.state_after(rollout, loop.roll_out(rollout, send.Update("rolling")))
    ctx.run.taken_over[live.hash] = token
    return dataclasses.replace(state, desired=desired, token=token)


def _never_passed(live: Snapshot, revisions: Revisions, controller: Controller) -> bool:
    """Whether an unfinished create of this resource left it. If in doubt, it did not."""
    annotation, pending = live.stored.annotation, revisions.pending
    if not (pending and pending.sent_at and annotation.from_program and annotation.owner):
        return False
    # Where a pass can't be recorded, a service that was ever ready may have a lost state.
    is_certain = controller.capabilities.rewrites_annotation and not pending.checked
    is_first = all(each.inherited for each in revisions.passed)
    return is_first and (is_certain or not live.first_ready_at)


def _removed(
    ctx: Context, controller: Controller, live: Snapshot, desired: Desired, error: RolloutError
) -> RolloutError:
    """Pulumi keeps no record of a failed create, so the service would bill unseen."""
    cause = str(error).rpartition("\n")[0]  # The last line is about a rollback.
    try:
        now = controller.find(live.name, live.kind)
        if not now or now.hash != live.hash or not now.stored.annotation.from_program:
            return error
        ctx.check_cancelled()
        teardown.remove(ctx, controller, now, desired.options.purge)
    except SkyServeError as second:
        return RolloutError(
            f"{cause}\nThe {live.kind} may still be running: {second}\nRemove it with "
            f"`pulumi-skyserve down {live.name} --controller {desired.controller}`."
        )
    return RolloutError(
        f"{cause}\nNo version of the {live.kind} had passed since an interrupted create, so it "
        "was removed, and nothing is left running."
    )
