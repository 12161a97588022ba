"""Changes made with the CLI. They wait for the rollout as Pulumi's do, but keep the owner."""

import dataclasses

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.errors import NeverStartedError
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import conditions, drift
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import RolloutError
from pulumi_skyserve.lifecycle.ownership import lookup
from pulumi_skyserve.lifecycle.plan import cost, decision, describe, preview
from pulumi_skyserve.lifecycle.rollout import loop
from pulumi_skyserve.lifecycle.rollout.steps import send
from pulumi_skyserve.lifecycle.rollout.steps.base import Rollout
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import effects, outputs
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.pricing.prices import Prices


def apply(
    ctx: Context, live: Snapshot | None, desired: Desired, prices: Prices | None = None
) -> Snapshot:
    """Roll out a task, which may be an edit of the `live` one. A failure is not rolled back.

    With `prices`, the plan is printed first.
    """
    controller = ctx.connect(desired.controller)
    start: send.First = send.Create()
    if live is None:
        lookup.refuse_lookalikes(controller, desired.name, desired.kind)
    else:
        desired, start = _as_update(live, desired)
    if prices:
        _announce(ctx, live, desired, prices)
        _refuse_if_changed(live, lookup.find_if_started(controller, desired.name, desired.kind))
    annotation = live.stored.annotation if live else Annotation()
    rollout = Rollout(ctx, controller, desired, annotation.owner, annotation.token, live)
    try:
        return loop.roll_out(rollout, start).result()
    except RolloutError as error:
        raise RolloutError(
            f"{error}\nApply a task that works, or run `pulumi-skyserve down {desired.name}`."
        ) from None


def task_of(live: Snapshot) -> tasks.Task:
    if live.stored.task is None:
        raise SkyServeError(
            f"An update of {live.name!r} has reserved version {live.version} and not finished, so "
            "SkyPilot shows no task. Try again in a moment, or run `pulumi up` or `apply`."
        )
    return live.stored.task


def refuse_to_spread_a_failure(live: Snapshot) -> None:
    """Refuse to scale a failed version: a new count would add none of the working replicas."""
    outcome = conditions.rollout_status(live, conditions.Goal.resuming(live, task_of(live)))
    older = [row for row in live.replicas if row.ready and row.version < live.version]
    if isinstance(outcome, conditions.Failed) and older:
        raise SkyServeError(
            f"Version {live.version} of {live.name!r} has failed, and a new count would launch it "
            "again. Go back to a task that works first, with `pulumi up --refresh` or `apply`."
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


def _announce(ctx: Context, live: Snapshot | None, new: Desired, prices: Prices) -> None:
    if live is None or live.stored.task is None:
        described = preview.creation(new)
    else:
        was = dataclasses.replace(
            new, task=drift.with_tls_of(live.stored.task, new.task), sources={}
        )
        observed = outputs.of(live, new.controller)
        old = State(was, None, live.hash, "", observed, files_inside=live.stored.files_inside)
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
        for warning in priced.warnings:
            quiet.report.warn(warning)


def _as_update(live: Snapshot, desired: Desired) -> tuple[Desired, send.First]:
    annotation, stored = live.stored.annotation, live.stored.task or desired.task
    if fixed := drift.fixed_changes(stored, desired.task):
        raise SkyServeError(
            f"{', '.join(fixed)} can't change while {live.name!r} runs. Keep the live setting, or "
            "remove the service and apply again."
        )
    task = drift.with_triggers_of(desired.task, stored)
    desired = dataclasses.replace(desired, task=task, hidden=annotation.hidden)
    if live.stored.hold and _runs_the_same(stored, task):
        raise SkyServeError(
            f"Version {live.version} of {live.name!r} is held back until it has passed its checks, "
            "and this would give it traffic untried. Let the `pulumi up` end or, if it was killed, "
            "run another. To drop that version now, `apply` the earlier task."
        )
    if send.can_resume(live, task):
        return desired, send.Resume()
    return desired, send.Update(decision.mode(stored, desired))


def _runs_the_same(one: tasks.Task, other: tasks.Task) -> bool:
    first, second = (effects.without_triggers(task.document) for task in (one, other))
    return effects.replica_part(first) == effects.replica_part(second)
