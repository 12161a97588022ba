"""Pulumi keeps no record of a failed create, so remove what it made, or say where that is."""

from pulumi_skyserve.client.errors import ControllerError, RefusedError
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import teardown
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import RolloutError
from pulumi_skyserve.lifecycle.ownership import lookup
from pulumi_skyserve.lifecycle.rollout.steps.base import Progress, Rollout


def clean_up(failed: Rollout, progress: Progress) -> SkyServeError:
    """Remove the service if this call still owns it, and return the error to raise."""
    desired, error, goal = failed.desired, progress.error, progress.accepted
    label = f"The {desired.kind} {desired.name!r}"
    try:
        live = lookup.find_if_started(failed.controller, desired.name, desired.kind)
        # A takeover changes the token or the version. A manual `apply` changes the version.
        ours = (failed.token, goal.version if goal else 1)
        if live and (live.stored.annotation.token, live.version) == ours:
            failed.ctx.check_cancelled()
            teardown.remove(failed.ctx, failed.controller, live, desired.options.purge)
            outcome = f"The {desired.kind} was removed again, so nothing is left running."
        elif not goal and isinstance(error, RefusedError):
            return error
        elif live:
            outcome = f"{label} was left running: another run, or a change by hand, has it now."
        elif not goal and isinstance(error, ControllerError):
            outcome = unknown(desired)  # A request can arrive long after its caller gave up.
        else:
            outcome = "Nothing of this create is on the controller."
    except SkyServeError as second:
        outcome = f"{label} may still be running: {second}\n{unknown(desired)}"
    return RolloutError(f"{error}\n{outcome}")


def unknown(desired: Desired) -> str:
    named = f"{desired.name} --controller {desired.controller}"
    return (
        f"The outcome is unknown: the {desired.kind} {desired.name!r} may be running, or may "
        f"start yet. Look for it with `pulumi-skyserve status {named}`. The next `pulumi up` "
        f"takes it over, or remove it with `pulumi-skyserve down {named}`."
    )
