"""The loop that runs the steps of every create, update, rollback and manual change."""

import dataclasses
import math
from collections.abc import Iterable

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import conditions, watching
from pulumi_skyserve.lifecycle.conditions import Done, Failed, Waiting
from pulumi_skyserve.lifecycle.errors import CancelledError
from pulumi_skyserve.lifecycle.rollout import canary_rules, planner
from pulumi_skyserve.lifecycle.rollout.steps import hold, send
from pulumi_skyserve.lifecycle.rollout.steps.base import (
    Baselines,
    Progress,
    Rollout,
    Step,
    WaitStep,
    error_for,
)


def roll_out(rollout: Rollout, first: send.First, baselines: Baselines = ()) -> Progress:
    """Bring the desired task into service. If that fails, the result has the error."""
    start = Progress(rollout.live, baselines=baselines)
    progress = run(rollout, planner.for_rollout(rollout, first), start)
    if not isinstance(progress.error, hold.HoldAbandonedError):
        return progress
    if canary_rules.in_update(rollout):
        error = SkyServeError(
            f"canary: the version can't be held back, as {progress.error}. A canary needs replicas "
            "that this machine or a gateway's can reach, and that don't serve yet."
        )
        return dataclasses.replace(progress, error=error)
    if rollout.desired.options.holds:
        rollout.ctx.report.warn(f"The version takes traffic before it is tried: {progress.error}.")
    steps = planner.for_version(rollout, send.release_after(first))
    return run(rollout, steps, dataclasses.replace(progress, results=(), error=None))


def run(rollout: Rollout, steps: Iterable[Step], progress: Progress) -> Progress:
    """Run the steps in order. If one fails, undo those before it. A cancellation undoes few."""
    desired, done = rollout.desired, list[Step]()
    watch = watching.Watch(rollout.ctx, rollout.controller, desired.name, desired.kind)
    for step in steps:
        if not progress.error and step.is_needed(rollout, progress):
            progress = _run_step(rollout, watch, step, progress)
            done += [] if progress.error else [step]
    for step in reversed(done) if progress.error else ():
        if step.undoes_if_cancelled or not isinstance(progress.error, CancelledError):
            step.undo(rollout, progress)
    return progress


def _run_step(rollout: Rollout, watch: watching.Watch, step: Step, progress: Progress) -> Progress:
    ctx = rollout.ctx
    try:
        progress = step.start(rollout, dataclasses.replace(progress, step_began=progress.waited))
        # Only waiting counts against the timeout. Time spent sending and checking does not.
        clock_zero = ctx.now() - progress.waited
        deadline = clock_zero + rollout.desired.timeout_seconds
        while isinstance(step, WaitStep):
            seen = watch.look(deadline if step.counts_against_timeout else math.inf)
            if seen is None or seen.hash != progress.seen.hash:
                raise error_for(rollout, progress, "failed", _sentence(conditions.REMOVED))
            seen, waited = seen.reached_at(progress.seen.endpoint), ctx.now() - clock_zero
            goal = progress.accepted and conditions.following_scale(seen, progress.accepted)
            progress = dataclasses.replace(progress, last_seen=seen, waited=waited, accepted=goal)
            progress = step.poll(rollout, progress)
            outcome = _report(rollout, progress, step.condition(rollout, progress))
            if isinstance(outcome, Done):
                waited = progress.waited if step.counts_against_timeout else progress.step_began
                return dataclasses.replace(progress, waited=waited)
            latest = ctx.now() + outcome.recheck_seconds
            watch.pause(seen, min(latest, deadline) if outcome.can_time_out else latest)
    except SkyServeError as error:
        return dataclasses.replace(progress, error=error)
    return progress


def _report(rollout: Rollout, progress: Progress, outcome: conditions.Outcome) -> Done | Waiting:
    """Show the outcome as the progress line. Raise if it is a failure, or time has run out."""
    desired, text = rollout.desired, outcome.text
    if isinstance(outcome, Failed):
        raise error_for(rollout, progress, "failed", _sentence(outcome))
    could_make_room = desired.capabilities.provisions and not desired.options.max_unavailable
    if isinstance(outcome, Waiting) and outcome.lacks_capacity and could_make_room:
        text += "; if the quota is full, set max_unavailable to let old ones make room"
    if text:
        rollout.ctx.report.progress(text)
    is_late = progress.waited >= desired.timeout_seconds
    if isinstance(outcome, Waiting) and outcome.can_time_out and is_late:
        what = f"was not done within timeout_seconds ({desired.timeout_seconds:g} s). Last seen"
        raise error_for(rollout, progress, what, Failed(f"{text}.", outcome.row))
    return outcome


def _sentence(failed: Failed) -> Failed:
    return dataclasses.replace(failed, text=f"{failed.text}.")
