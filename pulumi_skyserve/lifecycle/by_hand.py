"""Changes made with the command. They wait as Pulumi's do, but leave ownership as it is."""

import contextlib
import dataclasses

from pulumi_skyserve.client.errors import NeverStartedError
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import drift
from pulumi_skyserve.lifecycle import state as states
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import RolloutError
from pulumi_skyserve.lifecycle.ownership import lookup
from pulumi_skyserve.lifecycle.plan import cost, decision, describe
from pulumi_skyserve.lifecycle.rollout import steps
from pulumi_skyserve.lifecycle.rollout.run import Rollout, can_resume
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model.mark import Mark
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.pricing.prices import Prices


def apply(ctx: Context, desired: Desired, prices: Prices | None = None) -> Snapshot:
    """Create the service or update it. With `prices`, the plan is printed first.

    A failed version stays, to be looked at.
    """
    controller, live = ctx.connect(desired.controller), None
    with contextlib.suppress(NeverStartedError):
        live = controller.find(desired.name, desired.kind)
    start: steps.Start = steps.Create()
    if live is None:
        lookup.refuse_lookalikes(controller, desired.name)
    else:
        desired, start = _as_update(live, desired)
    if prices:
        _announce(ctx, live, desired, prices)
    held = live.stored.mark if live else Mark()
    try:
        return Rollout(ctx, controller, desired, held.owner, held.token, live).run(start)
    except RolloutError as error:
        raise RolloutError(
            f"{error}\nApply a task that works, or run `pulumi-skyserve down {desired.name}`."
        ) from None


def find(controller: Controller, name: str) -> Snapshot | None:
    """The service or pool of this name."""
    return next(iter(listing(controller, [name])), None)


def listing(controller: Controller, names: list[str] | None) -> list[Snapshot]:
    """Services, then pools. SkyPilot has a controller for each, and may run only one."""
    found: list[Snapshot] = []
    stopped: list[NeverStartedError] = []
    for kind in ("service", "pool"):
        try:
            found += controller.status(kind, names)
        except NeverStartedError as error:
            stopped.append(error)
    if len(stopped) == 2 or (stopped and names and not found):
        raise stopped[0]
    return found


def _announce(ctx: Context, live: Snapshot | None, new: Desired, prices: Prices) -> None:
    if live is None or live.stored.task is None:
        described = describe.creation(new)
    else:
        was = dataclasses.replace(
            new, task=drift.with_tls_of(live.stored.task, new.task), sources={}
        )
        outputs = states.outputs(live, new.controller)
        old = State(was, None, live.hash, "", outputs, files_inside=live.stored.files_inside)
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


def _as_update(live: Snapshot, desired: Desired) -> tuple[Desired, steps.Start]:
    held, stored = live.stored.mark, live.stored.task or desired.task
    if fixed := drift.fixed_changes(stored, desired.task):
        raise SkyServeError(
            f"{', '.join(fixed)} can't change while {live.name!r} runs. Keep the live setting, or "
            "remove the service and apply again."
        )
    task = drift.with_triggers_of(desired.task, stored)
    desired = dataclasses.replace(desired, task=task, hidden=held.hidden)
    if can_resume(live, task):
        return desired, steps.Resume()
    return desired, steps.Update(decision.mode(stored, desired))
