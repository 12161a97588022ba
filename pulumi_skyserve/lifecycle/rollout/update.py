"""Bringing a live service to a new task, or back to the one that served."""

from pulumi_skyserve.client.errors import ControllerError, RefusedError
from pulumi_skyserve.lifecycle.errors import CancelledError, RolloutError
from pulumi_skyserve.lifecycle.rollout import loop, rollback
from pulumi_skyserve.lifecycle.rollout.steps import send
from pulumi_skyserve.lifecycle.rollout.steps.base import Baselines, Progress, Rollout


def run(rollout: Rollout, first: send.First, baselines: Baselines = ()) -> Progress:
    """Roll out, and raise if that fails. Only a cancellation is left in the result."""
    if isinstance(first, send.Update):
        rollout = rollback.end_earlier_hold(rollout)
    progress = loop.roll_out(rollout, first, baselines)
    error, goal = progress.error, progress.accepted
    if error is None or isinstance(error, CancelledError):
        return progress
    if goal is None and (isinstance(error, RefusedError) or not isinstance(error, ControllerError)):
        raise error
    if not isinstance(error, ControllerError):
        mode = first.mode if isinstance(first, send.Update) else "rolling"
        reversible = not isinstance(error, RolloutError) or error.reversible
        outcome = "Run `pulumi up --refresh` to go on from what is live."
        outcome = rollback.recover(rollout, progress, mode) if reversible else outcome
        raise RolloutError(f"{error}\n{outcome}", reversible=reversible)
    if goal is None:
        name = rollout.desired.name
        outcome = f"It is unknown whether {name!r} has got the new version, or will yet."
    elif goal.held:
        outcome = f"Version {goal.version} is held back, unless its release arrived."
    else:
        outcome = f"Version {goal.version} was accepted, and may still roll out."
    raise RolloutError(
        f"{error}\n{outcome} When the controller answers again, run `pulumi up --refresh`.",
        reversible=False,
    )
