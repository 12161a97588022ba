"""Going back after a failed update. SkyServe has no rollback, so the old task is a new version."""

import dataclasses

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import drift
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import CancelledError, RolloutError
from pulumi_skyserve.lifecycle.plan import decision, task_files
from pulumi_skyserve.lifecycle.rollout import loop
from pulumi_skyserve.lifecycle.rollout.steps import send
from pulumi_skyserve.lifecycle.rollout.steps.base import Progress, Rollout
from pulumi_skyserve.model.submission import Mode

_STILL_LIVE = "The controller keeps the new version, and Pulumi's state the old one."
_STILL_HELD = "Its replicas stay held, and no old one is launched again if it is lost."
_NEXT = "Fix or revert the program, then run `pulumi up --refresh`."


def recover(
    failed: Rollout, progress: Progress, failure: RolloutError, old: Desired | None, mode: Mode
) -> str:
    """Roll back to `old` if that is wanted and possible, and say how things now stand."""
    new, report = failed.desired, failed.ctx.report
    stays = _STILL_HELD if progress.accepted and progress.goal.held else _STILL_LIVE
    if not failure.reversible:
        return "Run `pulumi up --refresh` to go on from what is live."
    if new.options.on_failure == "keep":
        return f"There was no rollback: on_failure is 'keep'. {stays} {_NEXT}"
    if old is None:
        return f"There was no rollback: no earlier task was seen to pass. {stays} {_NEXT}"
    if drift.same_content(old.task, new.task):
        return (
            "There was no rollback: the task that failed is itself the last that was seen to "
            "pass. Mend the cause, then run `pulumi up` again."
        )
    if not task_files.can_roll_back(old, new, progress.replaced):
        return f"There was no rollback: the earlier version's files are gone. {stays} {_NEXT}"
    if lost := decision.autoscaler_lost(new.task, old):
        return f"There was no rollback: SkyPilot can't turn off {lost}. {stays} {_NEXT}"
    report.progress("rolling back")
    try:
        version = _restore(failed, progress, old, mode)
    except CancelledError:
        return "The rollback was interrupted. Run `pulumi up --refresh`."
    except SkyServeError as error:
        risk = stays if stays is _STILL_HELD else "The failed version may still serve."
        return f"The rollback failed too: {error}\n{risk} {_NEXT}"
    if older := _older_secrets(old, new):
        report.warn(f"The rollback restored the older value of {', '.join(older)}.")
    return (
        f"Rolled back: the earlier task serves again, as version {version}. "
        "The change is still pending."
    )


def _restore(failed: Rollout, progress: Progress, old: Desired, mode: Mode) -> int:
    new, goal = failed.desired, progress.accepted
    live = failed.controller.find(new.name, new.kind)
    if not live or not goal or (live.hash, live.version) != (goal.hash, goal.version):
        raise RolloutError("someone else changed the service meanwhile.")
    # The timeout that just ran out may have been set short for a quick failure.
    options = dataclasses.replace(
        new.options, checks=(), trial=False, settle_seconds=0, timeout_seconds=None, wait=True
    )
    sources = task_files.for_rollback(old, new)
    target = dataclasses.replace(old, options=options, sources=sources, workspace=new.workspace)
    annotation, live = live.stored.annotation, live.reached_at(progress.seen.endpoint)
    rollout = Rollout(
        failed.ctx,
        failed.controller,
        target,
        annotation.owner,
        annotation.token,
        live,
        is_rollback=True,
    )
    restored = loop.roll_out(rollout, send.Update(mode, earlier=progress.replaced))
    restored.result()
    return restored.goal.version


def _older_secrets(old: Desired, new: Desired) -> list[str]:
    before, after = old.task.document, new.task.document
    keys = [*tasks.secret_keys(before), *old.hidden]
    differing = [k for k in keys if tasks.value_at(before, k) != tasks.value_at(after, k)]
    return list(dict.fromkeys(".".join(key) for key in differing))
