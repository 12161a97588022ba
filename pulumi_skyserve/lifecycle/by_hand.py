"""Changes made with the command. They wait as Pulumi's do, but leave ownership as it is."""

import contextlib
import dataclasses

from pulumi_skyserve.client.errors import NeverStartedError
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import drift
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import RolloutError
from pulumi_skyserve.lifecycle.ownership import lookup
from pulumi_skyserve.lifecycle.plan import decision
from pulumi_skyserve.lifecycle.rollout import steps
from pulumi_skyserve.lifecycle.rollout.run import Rollout, can_resume
from pulumi_skyserve.model.mark import Mark
from pulumi_skyserve.model.snapshot import Snapshot


def apply(ctx: Context, desired: Desired) -> Snapshot:
    """Create the service or update it. A failed version stays, to be looked at."""
    controller, live = ctx.connect(desired.controller), None
    with contextlib.suppress(NeverStartedError):
        live = controller.find(desired.name, desired.kind)
    start: steps.Start = steps.Create()
    if live is None:
        lookup.refuse_lookalikes(controller, desired.name)
    else:
        desired, start = _as_update(live, desired)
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
