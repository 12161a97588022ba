"""Changing a live service's routes, with or without a new version."""

import dataclasses

from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import route_removal
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.revisions.history import Revisions
from pulumi_skyserve.lifecycle.rollout import loop, planner, prepare
from pulumi_skyserve.lifecycle.rollout.steps.base import Progress
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import gateway
from pulumi_skyserve.model.snapshot import Snapshot


def is_due(old: State, new: Desired) -> bool:
    if not (old.desired.options.gateways or new.options.gateways):
        return False
    return _routing(old.desired) != _routing(new) or bool(old.unrouted)


def _routing(desired: Desired) -> tuple[object, ...]:
    """What must reach every gateway. A schedule's count depends on the task's target."""
    options = desired.options
    scaling = options.scaling and (options.scaling, desired.task.scaling.target_qps)
    return options.gateways, options.route, scaling, desired.owner


def alone(ctx: Context, controller: Controller, live: Snapshot, old: State, new: Desired) -> State:
    """Put the routes of a service whose task stays as it is."""
    rollout = prepare.update(ctx, controller, live, new, Revisions(), old)
    rollout = dataclasses.replace(rollout, route_token=old.token)
    progress = loop.run(rollout, planner.for_routes(rollout), Progress(live))
    progress.result()
    return dataclasses.replace(old, unrouted=progress.silent)


def finish(ctx: Context, old: State, new: State) -> State:
    """Leave the gateways that were dropped, and raise if a change has missed one of the others."""
    was, now = old.desired.options, new.desired.options
    route_removal.remove(ctx, old, gateway.dropped(was.gateways, now.gateways))
    missed = [each for each in new.unrouted if each in now.gateways]
    if missed and is_due(old, new.desired):
        raise SkyServeError(
            f"The route has changed on each gateway but {', '.join(missed)}, which doesn't "
            "answer. Run this again once it does, or take it out of `gateways`."
        )
    return dataclasses.replace(new, unrouted=())
