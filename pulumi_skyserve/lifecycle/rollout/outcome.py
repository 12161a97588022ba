"""Running a resource's rollout on a live service, and the state that it leaves."""

import dataclasses

from pulumi_skyserve.lifecycle import drift
from pulumi_skyserve.lifecycle.errors import CancelledError
from pulumi_skyserve.lifecycle.ownership import annotate
from pulumi_skyserve.lifecycle.revisions import history
from pulumi_skyserve.lifecycle.rollout import prepare, update
from pulumi_skyserve.lifecycle.rollout.steps import record, send
from pulumi_skyserve.lifecycle.rollout.steps.base import Progress, Rollout
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import outputs
from pulumi_skyserve.model.submission import Mode


def move(rollout: Rollout, state: State | None, mode: Mode) -> State:
    """Send the task, unless the controller has it already, and see it through."""
    controller, new, live = rollout.controller, rollout.desired, rollout.live
    assert live is not None
    in_place = controller.capabilities.rewrites_annotation
    has_our_token = in_place or live.stored.annotation.token in ("", rollout.token)
    resumes = has_our_token and send.can_resume(live, new.task)
    rollout = prepare.with_way_back(rollout, state, sends=not resumes)
    if resumes and in_place and rollout.token:
        ours = new.annotation(rollout.owner, rollout.token)
        annotate.rewrite(rollout.ctx, controller, live, ours)
    progress = update.run(rollout, send.Resume() if resumes else send.Update(mode))
    return state_after(rollout, progress)


def state_after(rollout: Rollout, progress: Progress) -> State:
    """Return the new state, or raise. Until the new task has passed, it keeps the stable one."""
    if isinstance(progress.error, CancelledError) and progress.accepted:
        raise CancelledError(
            dataclasses.replace(_unsettled(rollout, progress), trouble="unfinished")
        )
    progress.result()
    if not rollout.desired.options.wait:
        return _unsettled(rollout, progress)
    return dataclasses.replace(_state(rollout, progress), revision=record.passed(rollout, progress))


def _state(rollout: Rollout, progress: Progress) -> State:
    desired, goal, seen = rollout.desired, progress.goal, progress.seen
    is_ours = seen.version == goal.version and goal.task == desired.task
    stored = seen.stored.task if is_ours else None
    return State(
        desired=desired,
        identity=rollout.controller.identity(),
        hash=seen.hash,
        token=rollout.token,
        outputs={**outputs.of(seen, desired.controller), "version": goal.sent_version},
        accepted=None if drift.same_content(stored, desired.task) else stored,
        files_inside=seen.stored.files_inside,
        workspace=seen.stored.annotation.workspace or desired.workspace,
        unrouted=progress.silent,
    )


def _unsettled(rollout: Rollout, progress: Progress) -> State:
    state, stable = (
        dataclasses.replace(_state(rollout, progress), settled=False),
        rollout.revisions.stable,
    )
    if stable is None or stable.inherited or rollout.stable is None:
        return state
    facts = dataclasses.replace(history.facts_of(stable), last_version=stable.last_version)
    return dataclasses.replace(
        state, good=rollout.stable, good_hidden=stable.hidden, revision=facts
    )
