"""Changes made with the CLI. They wait for the rollout as Pulumi's do, but keep the owner."""

import dataclasses

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.errors import NeverStartedError
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import conditions, counts, drift
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import RolloutError
from pulumi_skyserve.lifecycle.ownership import lookup
from pulumi_skyserve.lifecycle.plan import cost, decision, describe, gpu_fit, preview, sizes
from pulumi_skyserve.lifecycle.revisions import content, history
from pulumi_skyserve.lifecycle.revisions.history import Revisions
from pulumi_skyserve.lifecycle.rollout import loop, prepare
from pulumi_skyserve.lifecycle.rollout.steps import record, send
from pulumi_skyserve.lifecycle.rollout.steps.base import Rollout
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import effects, outputs
from pulumi_skyserve.model.revision import History
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.pins import references
from pulumi_skyserve.pricing.prices import Prices
from pulumi_skyserve.task.document import without


def apply(
    ctx: Context,
    live: Snapshot | None,
    desired: Desired,
    prices: Prices | None = None,
    paused_policy: tasks.Document | None = None,
) -> Snapshot:
    """Roll out a task, which may be an edit of the `live` one. A failure is not rolled back.

    With `prices`, the plan is printed first. `paused_policy` is as in `Revision`.
    """
    controller = ctx.connect(desired.controller)
    if live is None:
        lookup.refuse_lookalikes(controller, desired.name, desired.kind)
        return run(prepare.create(ctx, controller, desired, "", Revisions()), prices)
    revisions = history.read(live, None, controller.capabilities)
    rollout = prepare.update(ctx, controller, live, _as_update(live, desired, revisions), revisions)
    if paused_policy and rollout.history.newest:
        newest = dataclasses.replace(rollout.history.newest, paused_policy=paused_policy)
        rollout = dataclasses.replace(rollout, history=History(newest, rollout.history.earlier))
    return run(rollout, prices)


def run(rollout: Rollout, prices: Prices | None) -> Snapshot:
    """Print the plan if there are prices, and carry it out."""
    live, desired = rollout.live, rollout.desired
    if prices:
        _announce(rollout, prices)
        now = lookup.find_if_started(rollout.controller, desired.name, desired.kind)
        _refuse_if_changed(live, now)
    first: send.First = send.Create()
    if live and send.can_resume(live, desired.task):
        first = send.Resume()
    elif live:
        first = send.Update(decision.mode(live.stored.task or desired.task, desired), live.stored)
    progress = loop.roll_out(rollout, first)
    if isinstance(progress.error, RolloutError):
        fix = "Apply a task that works"
        if rollout.revisions.stable:
            fix = f"Go back with `pulumi-skyserve rollback {desired.name}`, apply a task that works"
        raise RolloutError(
            f"{progress.error}\n{fix}, or run `pulumi-skyserve down {desired.name}`."
        )
    seen = progress.result()
    if desired.options.wait:
        record.passed(rollout, progress)
    return seen


def scaled(
    live: Snapshot, revisions: Revisions, count: int, most: int | None
) -> tuple[tasks.Task, tasks.Document | None]:
    """Return the live task with a new count, and the autoscaling that this pauses, if any."""
    task, stable = task_of(live), revisions.stable
    _refuse_to_scale(live)
    if stable and stable.paused_policy and not revisions.pending:
        task = tasks.Task(counts.with_size(task.document, stable.paused_policy))
    result = counts.scaled(task, count, most)
    pauses = sizes.is_fixed(result) and not sizes.is_fixed(task)
    return result, counts.size_of(task.document) if pauses else None


def task_of(live: Snapshot) -> tasks.Task:
    if live.stored.task is None:
        raise SkyServeError(
            f"An update of {live.name!r} has reserved version {live.version} and not finished, so "
            "SkyPilot shows no task. Try again in a moment, or run `pulumi up` or `apply`."
        )
    return live.stored.task


def _refuse_to_scale(live: Snapshot) -> None:
    """A new count launches the newest version, so that must be the one that serves."""
    outcome = conditions.rollout_status(live, conditions.Goal.resuming(live, task_of(live)))
    older = [row for row in live.replicas if row.ready and row.version < live.version]
    back = f"`pulumi-skyserve rollback {live.name}`"
    if isinstance(outcome, conditions.Failed) and older:
        raise SkyServeError(
            f"Version {live.version} of {live.name!r} has failed, and a new count would launch it "
            f"again. Go back to a task that works first, with {back}."
        )
    if older and live.stored.annotation.from_program and not live.stored.hold:
        raise SkyServeError(
            f"Version {live.version} of {live.name!r} is still rolling out. Scale once it has, or "
            f"drop it first with {back}."
        )


def find(controller: Controller, name: str) -> Snapshot | None:
    """The service or pool of this name."""
    return next(iter(listing(controller, [name])), None)


def listing(controller: Controller, names: list[str] | None) -> list[Snapshot]:
    """Services, then pools. SkyPilot has a controller for each, and may run only one."""
    found: list[Snapshot] = []
    stopped: list[NeverStartedError] = []
    for kind in ("service", "pool"):
        if names and len(found) == len(names):  # The pools' controller may be out of reach.
            break
        try:
            found += controller.status(kind, names)
        except NeverStartedError as error:
            stopped.append(error)
    if len(stopped) == 2 or (stopped and names and not found):
        raise stopped[0]
    return found


def _refuse_if_changed(planned: Snapshot | None, now: Snapshot | None) -> None:
    """Raise if the service changed while the plan was priced, as we would undo that change."""
    before, after = (seen and (seen.hash, seen.version) for seen in (planned, now))
    if before != after:
        raise SkyServeError("Someone changed it after this plan was made. Run the command again.")


def _announce(rollout: Rollout, prices: Prices) -> None:
    ctx, live, new = rollout.ctx, rollout.live, rollout.desired
    if live is None or live.stored.task is None:
        described = preview.creation(new)
    else:
        was = dataclasses.replace(
            new, task=drift.with_tls_of(live.stored.task, new.task), sources={}
        )
        observed = outputs.of(live, new.controller)
        old = State(was, None, live.hash, "", observed, files_inside=live.stored.files_inside)
        if rollout.revisions.pending and rollout.stable:
            old = dataclasses.replace(old, trouble="unfinished", good=rollout.stable)
        plan = decision.decide(old, new)
        if not plan.action:
            ctx.report.info("the controller has this task already")
            return
        described = describe.update(plan, old, new, live)
        if dropped := sorted(was.task.secrets.keys() - new.task.secrets.keys()):
            described.warnings.append(
                f"this removes the live secrets {', '.join(dropped)}. To keep one, pass it with "
                "`--secret NAME`"
            )
    priced = cost.priced(described, prices)
    with ctx.redacting(live.stored.secret_values if live else ()) as quiet:
        quiet.report.info(priced.text)
        for warning in [*priced.warnings, *gpu_fit.warnings(described.transition)]:
            quiet.report.warn(warning)


def _as_update(live: Snapshot, desired: Desired, revisions: Revisions) -> Desired:
    annotation, stored = live.stored.annotation, live.stored.task or desired.task
    if fixed := drift.fixed_changes(stored, desired.task):
        raise SkyServeError(
            f"{', '.join(fixed)} can't change while {live.name!r} runs. Keep the live setting, or "
            "remove the service and apply again."
        )
    task = references.with_pins_of(drift.with_triggers_of(desired.task, stored), stored)
    is_own_hold = revisions.pending and revisions.pending.sent_at and revisions.pending.by_hand
    if live.stored.hold and not is_own_hold and _releases(live, task, revisions):
        raise SkyServeError(
            f"Version {live.version} of {live.name!r} is held back until it has passed its checks, "
            "and this would give it traffic untried. Let the `pulumi up` end or, if it was killed, "
            f"run another. To drop that version now, run `pulumi-skyserve rollback {live.name}`."
        )
    return dataclasses.replace(desired, task=task, hidden=annotation.hidden)


def _releases(live: Snapshot, task: tasks.Task, revisions: Revisions) -> bool:
    """Whether the task runs what the held one does, though perhaps with another secret."""
    hidden, held, stable = live.stored.annotation.hidden, task_of(live), revisions.stable
    ours, theirs = (content.revision_of(each, hidden).task for each in (task, held))
    is_new_code = not (stable and stable.task and _runs(stable.task) == _runs(theirs or {}))
    if is_new_code:
        return _runs(ours or {}) == _runs(theirs or {})
    return _runs(task.document, with_secrets=True) == _runs(held.document, with_secrets=True)


def _runs(document: tasks.Document, with_secrets: bool = False) -> tasks.Document:
    part = effects.replica_part(effects.without_triggers(document))
    return part if with_secrets else without(part, "secrets")
