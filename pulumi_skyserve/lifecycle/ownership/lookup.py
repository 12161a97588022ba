"""Finding a service, without mistaking the wrong controller for a deleted service."""

import contextlib

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.errors import NeverStartedError
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.lifecycle import teardown, unreachable
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import OwnershipError
from pulumi_skyserve.lifecycle.ownership import backends, refusals
from pulumi_skyserve.model import names, statuses
from pulumi_skyserve.model.snapshot import Snapshot


def find_stored(
    controller: Controller, name: str, kind: tasks.Kind, identity: str | None, creation: str
) -> Snapshot | None:
    """Look up a service from the state by name. Raise if another controller now answers."""
    live = controller.find(name, kind)
    if (live is None or live.hash != creation) and identity and controller.identity() != identity:
        hint = (
            "SKYSERVE_HOME and the machine"
            if controller.address.scheme == "local"
            else "the address"
        )
        raise unreachable.OtherControllerError(
            f"The controller at {controller.address} is not the one that ran {name!r}, which may "
            f"still be running. Check {hint}. If that controller is gone for good, set "
            f"`{unreachable.CONFIG}` and destroy or remove the resource."
        )
    return live


def find_if_started(controller: Controller, name: str, kind: tasks.Kind) -> Snapshot | None:
    """A controller that has never started has no service."""
    with contextlib.suppress(NeverStartedError):
        return controller.find(name, kind)
    return None


def find_for_create(ctx: Context, controller: Controller, desired: Desired) -> Snapshot | None:
    """Return None if the name is free, or a live service that may be taken over. Else raise."""
    live = find_if_started(controller, desired.name, desired.kind)
    if live is None:
        refuse_lookalikes(controller, desired.name, desired.kind)
        return None
    ours = live.stored.annotation.owner == desired.owner
    if ours and live.status == statuses.SHUTTING_DOWN:
        teardown.remove(ctx, controller, live, purge=False)  # Only waits: it is going already.
        return None
    refusal = backends.refusal_to_take(ctx, live) if ours and desired.owner else None
    if refusal := refusal or refusals.refusal_to_take(live, desired):
        raise OwnershipError(refusal)
    if live.status in statuses.PAST_SERVING:
        raise OwnershipError(
            f"The {live.kind} {live.name!r} is {live.status}, so it can't be taken over. "
            f"Remove it with `pulumi-skyserve down {live.name} --purge`."
        )
    return live


def refuse_lookalikes(controller: Controller, name: str, kind: tasks.Kind) -> None:
    """Raise if SkyPilot would confuse a new service of this name with one that it has."""
    for other in teardown.neighbours(controller, kind):
        either_way = names.down_matches(name, other.name) or names.down_matches(other.name, name)
        if either_way or names.share_folder(name, other.name):
            raise OwnershipError(
                f"SkyPilot can't tell the name {name!r} from that of the {other.kind} "
                f"{other.name!r}, and removing one would remove both. Choose another `name`."
            )
