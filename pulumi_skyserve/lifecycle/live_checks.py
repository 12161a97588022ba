"""Sending checks to a version that serves already, without making a new one."""

import dataclasses

from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.lifecycle import conditions, drift
from pulumi_skyserve.lifecycle.checks.baseline import NoBaselineError
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import RolloutError
from pulumi_skyserve.lifecycle.revisions import history
from pulumi_skyserve.lifecycle.rollout import loop, outcome, prepare
from pulumi_skyserve.lifecycle.rollout.steps import check, record, send
from pulumi_skyserve.lifecycle.rollout.steps.base import Progress
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.snapshot import Snapshot


def run_new(
    ctx: Context,
    controller: Controller,
    live: Snapshot,
    state: State,
    new: Desired,
    checks: tuple[Check, ...],
) -> State:
    """Send new checks to the live service, and keep what it answers if it runs our task."""
    revisions = history.read(live, history.of_state(state), new.capabilities, has_state=True)
    rollout = prepare.update(ctx, controller, live, new, revisions, state)
    rollout = dataclasses.replace(rollout, proven=False)
    progress = loop.run(rollout, [*map(check.CheckEndpoint, checks), send.Resume()], Progress(live))
    progress.result()
    if revisions.pending or not drift.same_content(rollout.stable, new.task):
        return state
    return dataclasses.replace(state, revision=record.passed(rollout, progress))


def settle(
    ctx: Context, controller: Controller, live: Snapshot, state: State, new: Desired
) -> State:
    """Check a version that `wait=False` left serving, as it is the way back only if it passes."""
    was = dataclasses.replace(state.desired, sources=new.sources)  # For the certificate.
    was = was.with_options(wait=True, settle_seconds=0, max_unavailable=0)
    status = conditions.rollout_status(live, conditions.Goal.resuming(live, was.task))
    serves = (
        isinstance(status, conditions.Done) and status.count and send.can_resume(live, was.task)
    )
    if not (serves and was.options.checks):
        return state
    rollout = prepare.update(
        ctx, controller, live, was, history.for_program(live, state, was), state
    )
    progress = loop.roll_out(rollout, send.Resume())
    if isinstance(progress.error, RolloutError | NoBaselineError):
        ctx.report.warn(f"A rollback won't go to the task that serves now. {progress.error}")
        return state
    return dataclasses.replace(outcome.state_after(rollout, progress), desired=state.desired)
