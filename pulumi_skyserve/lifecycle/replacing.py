"""What a replacement takes from the service before it, and how it is tried before that goes.

Pulumi tells a create nothing of the old resource, and a delete nothing of the new one. So the
plan leaves a `Predecessor` in the run, which both of them read.
"""

import contextlib
import dataclasses

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.lifecycle import watching
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.plan import decision, trial
from pulumi_skyserve.lifecycle.revisions import by_hand, content, history
from pulumi_skyserve.lifecycle.revisions.history import Revisions
from pulumi_skyserve.lifecycle.rollout import loop, prepare, update
from pulumi_skyserve.lifecycle.rollout.steps import check, record, send, targets
from pulumi_skyserve.lifecycle.rollout.steps.base import Baselines, Progress, Rollout
from pulumi_skyserve.lifecycle.state import Predecessor, State
from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.snapshot import Snapshot

#: A controller that the service is leaving may be down, which must not hold the move up.
_OLD_CONTROLLER_SECONDS = 10


def creating(
    ctx: Context, controller: Controller, new: Desired, token: str, old: Predecessor | None
) -> tuple[Rollout, Baselines]:
    """Set up a create, with the revisions and the baselines of its predecessor if it has one."""
    live = _find(ctx, old, new) if old and old.revisions is None else None
    if old is None or live is None:
        passed = () if old is None else old.revisions or tuple(filter(None, [old.known]))
        inherited = history.inherited(Revisions(passed))
        by_hand.refuse_to_undo(inherited, None, new)
        return prepare.create(ctx, controller, new, token, inherited), ()
    asking, asked = _ask(ctx, ctx.connect(old.controller), live, old, new)
    inherited = history.inherited(asking.revisions)
    rollout = prepare.create(ctx, controller, new, token, inherited)
    beside = targets.stable(asking, live) if new.options.checks else None
    return dataclasses.replace(rollout, predecessor=beside), asked.baselines


def before_delete(
    ctx: Context, controller: Controller, live: Snapshot, state: State, old: Predecessor
) -> None:
    """Take the baselines and try the new task, while the old service can still stay."""
    new = old.successor
    asking, asked = _ask(ctx, controller, live, old, new)
    if live.status not in statuses.PAST_SERVING and trial.is_needed(new):
        _try(asking, asked, state)
    passed = record.for_version(asking, asked, new).earlier
    ctx.run.predecessors[new.owner] = dataclasses.replace(old, revisions=passed)


def waiting_for(ctx: Context, state: State) -> Predecessor | None:
    """The replacement that this resource is deleted for, if it has yet to be created."""
    return next((p for p in list(ctx.run.predecessors.values()) if p.hash == state.hash), None)


def _find(ctx: Context, old: Predecessor, new: Desired) -> Snapshot | None:
    with contextlib.ExitStack() as tolerance:
        if old.controller != new.controller:
            tolerance.enter_context(watching.with_retries(ctx, _OLD_CONTROLLER_SECONDS))
            tolerance.enter_context(contextlib.suppress(ControllerError))
        live = ctx.connect(old.controller).find(old.name, new.kind)
        return live if live and live.hash == old.hash else None
    return None


def _ask(
    ctx: Context, controller: Controller, live: Snapshot, old: Predecessor, new: Desired
) -> tuple[Rollout, Progress]:
    """Read the old service's revisions, and ask its replicas what the new ones must match."""
    revisions = history.read(live, old.known, controller.capabilities, has_state=True)
    by_hand.refuse_to_undo(revisions, None, new)
    here = dataclasses.replace(new, name=old.name, controller=old.controller)
    rollout = prepare.update(ctx, controller, live, here, revisions)
    rollout = dataclasses.replace(rollout, compares=bool(revisions.passed) and not new.unknown)
    asked = loop.run(rollout, [check.RecordBaselines()], Progress(live))
    asked.result()
    return rollout, asked


def _try(asking: Rollout, asked: Progress, state: State) -> None:
    """Roll the new task out on the old service, as far as its checks. A failure is rolled back."""
    ctx, live, new = asking.ctx, asked.seen, asking.desired
    before = asking.stable or state.desired.task
    task = tasks.Task(content.with_settings_of(new.task.document, before.document))
    sources = {key: each for key, each in state.desired.sources.items() if key[0] == "service"}
    sources = {key: dataclasses.replace(each, at_hand=False) for key, each in sources.items()}
    sources |= {key: each for key, each in new.sources.items() if key[0] != "service"}
    tried = dataclasses.replace(new, task=task, sources=sources, workspace=state.workspace)
    was = state.desired.options
    tried = tried.with_options(gateways=was.gateways, route=new.options.route)
    if trial.holds(new):
        tried = tried.with_options(trial=True, checks_run="before_traffic")
    has_new_checks = bool(decision.changed_checks(state.desired, new))
    rollout = prepare.update(
        ctx, asking.controller, live, tried, asking.revisions, state, has_new_checks=has_new_checks
    )
    if rollout.proven:
        return
    ctx.report.info(f"trying the new task before the {live.kind} is deleted")
    resumes = send.can_resume(live, task)
    rollout = prepare.with_way_back(rollout, state, sends=not resumes)
    first = send.Resume() if resumes else send.Update(decision.mode(before, tried))
    update.run(dataclasses.replace(rollout, trial_only=True), first, asked.baselines).result()
