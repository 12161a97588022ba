"""Going back to the stable revision. SkyServe has no rollback, so that is a new version."""

import dataclasses

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import conditions, counts, drift
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import CancelledError, RolloutError
from pulumi_skyserve.lifecycle.plan import unfinished
from pulumi_skyserve.lifecycle.revisions import history, masking
from pulumi_skyserve.lifecycle.rollout import loop
from pulumi_skyserve.lifecycle.rollout.steps import leftovers, record, send
from pulumi_skyserve.lifecycle.rollout.steps.base import Progress, Rollout
from pulumi_skyserve.model.revision import History
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.model.submission import Mode

_STILL_LIVE = "The controller keeps the new version, and Pulumi's state the old one."
_STILL_HELD = "Its replicas stay held, and no old one is launched again if it is lost."


def recover(failed: Rollout, progress: Progress, mode: Mode) -> str:
    """Roll back if that is wanted and possible, and say how things now stand."""
    new, old, goal = failed.desired, failed.way_back, progress.goal
    stays = _STILL_HELD if goal.held else _STILL_LIVE
    advice = "Fix or revert the program, then run `pulumi up --refresh`."
    if failed.revisions.stable:
        advice = f"`pulumi-skyserve rollback {new.name}` goes back now. {advice}"
    if new.options.on_failure == "keep":
        return f"There was no rollback: on_failure is 'keep'. {stays} {advice}"
    if old is None and failed.revisions.stable:
        cause = "the earlier version can't be sent from here"
        return f"There was no rollback: {cause}. {stays} {advice}"
    if old is None:
        return f"There was no rollback: no earlier task was seen to pass. {stays} {advice}"
    if not goal.held and drift.same_content(old.task, goal.task):
        return (
            "There was no rollback: the task that failed is itself the last that was seen to "
            "pass. Mend the cause, then run `pulumi up` again."
        )
    failed.ctx.report.progress("rolling back")
    try:
        version = _restore(failed, progress, mode)
    except CancelledError:
        return "The rollback was interrupted. Run `pulumi up --refresh`."
    except SkyServeError as second:
        risk = stays if goal.held else "The failed version may still serve."
        return f"The rollback failed too: {second}\n{risk} {advice}"
    if older := _older_secrets(old, new):  # The update may have been meant to end a leaked key.
        failed.ctx.report.warn(f"The rollback restored the older value of {', '.join(older)}.")
    return (
        f"Rolled back: the earlier task serves again, as version {version}. "
        "The next `pulumi up` tries the change again."
    )


def end_earlier_hold(rollout: Rollout) -> Rollout:
    """End the replicas that an interrupted run left starting, before this one launches any.

    A controller replaces the newest version's replicas, so the stable task goes out first. That
    launches nothing while all of its replicas still run. Otherwise `EndLeftovers` has to do.
    """
    live, old, new = rollout.live, rollout.way_back, rollout.desired
    if not (live and old and unfinished.can_end_first(rollout.revisions, live, old, new)):
        return rollout
    rollout.ctx.report.info(f"removing version {live.version}, which an earlier run left")
    back = _rollout_back(rollout, Progress(live), live, old)
    steps = [send.Update("rolling", rollout.found), leftovers.EndLeftovers(), leftovers.WaitGone()]
    seen = loop.run(back, steps, Progress(live)).result()
    first, *rest = rollout.history.earlier
    earlier = (dataclasses.replace(first, last_version=seen.version), *rest)
    return dataclasses.replace(
        rollout,
        live=seen,
        history=History(rollout.history.newest, earlier),
        revisions=history.Revisions(earlier),
    )


def _restore(failed: Rollout, progress: Progress, mode: Mode) -> int:
    new, old, goal = failed.desired, failed.way_back, progress.goal
    live = failed.controller.find(new.name, new.kind)
    goal = conditions.following_scale(live, goal) if live else goal
    if not live or (live.hash, live.version) != (goal.hash, goal.version):
        raise RolloutError("someone else changed the service meanwhile.")
    assert old is not None
    if goal.version != goal.sent_version:  # The count that was set by hand meanwhile stays.
        resized = counts.with_size(old.task.document, counts.size_of(goal.task.document))
        old = dataclasses.replace(old, task=tasks.Task(resized), owner="")
    back = _rollout_back(failed, progress, live.reached_at(progress.seen.endpoint), old)
    restored = loop.roll_out(back, send.Update(mode, earlier=failed.found))
    restored.result()
    return restored.goal.version


def _older_secrets(old: Desired, new: Desired) -> list[str]:
    before = masking.secrets_of(old.task.document, old.hidden)
    return [".".join(k) for k in before if before[k] != tasks.value_at(new.task.document, k)]


def _rollout_back(failed: Rollout, progress: Progress, live: Snapshot, old: Desired) -> Rollout:
    # The timeout that just ran out may have been set short for a quick failure.
    target = old.with_options(
        checks=(), trial=False, canary=None, settle_seconds=0, timeout_seconds=None, wait=True
    )
    target = target.with_options(gateways=failed.routed.gateways, route=failed.routed.route)
    task = counts.with_autoscaler_of(target.task, live.stored.task or target.task)
    earlier = record.for_version(failed, progress, failed.desired).earlier
    newest = history.facts_of(earlier[0])
    if newest.inherited:  # It begins an entry of this service's own.
        newest = dataclasses.replace(newest, inherited=False, version=0)
    return dataclasses.replace(
        failed,
        desired=dataclasses.replace(target, task=task),
        owner=live.stored.annotation.owner,
        token=live.stored.annotation.token,
        history=History(newest, earlier),
        live=live,
        proven=True,
        compares=False,
        trial_only=False,
        is_rollback=True,
        route_token="",
    )
