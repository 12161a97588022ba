"""Reading a service or a pool again, and saying how it has drifted."""

import dataclasses

from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.lifecycle import (
    drift,
    ignore_changes,
    route_drift,
    watching,
)
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.ownership import backends, orphans
from pulumi_skyserve.lifecycle.ownership.lookup import find_stored
from pulumi_skyserve.lifecycle.plan import preview
from pulumi_skyserve.lifecycle.state import State


@watching.retried(lambda state: state.desired.options.timeout_seconds)
def read(ctx: Context, state: State) -> State | None:
    """Refresh the state. Return None only if the right controller says the service is gone."""
    was = state.desired
    controller = ctx.connect(was.controller)
    listing = ctx.run.listings.take(controller, was.controller, was.kind)
    orphans.report(ctx, was, listing)
    live = listing.get(was.name)
    if live is None or live.hash != state.hash:
        live = find_stored(controller, was.name, was.kind, state.identity, state.hash)
    if live is None or live.hash != state.hash:
        what = "is gone" if live is None else "was removed, and another made under its name"
        ctx.report.warn(f"drift: the {was.kind} {was.name!r} {what}")
        warn_if_no_controller(ctx, controller, was)
        return route_drift.left_behind(ctx, state)
    state = route_drift.refreshed(ctx, state, route_drift.read(ctx, state))
    found = drift.refreshed(state, live)
    if found.drifted != state.drifted:  # The diff that follows a refresh warns of earlier drift.
        preview.warn_of_drift(ctx, ignore_changes.apply(found, was)[0])
    if found.trouble == "broken":
        ctx.report.warn(f"drift: the {was.kind} is {live.status}")
    elif live.hold:
        ctx.report.warn(
            f"drift: version {live.version} is held back from traffic. If no run is checking it, "
            "`pulumi up` finishes or undoes it"
        )
    elif found.trouble == "unfinished":
        ctx.report.warn(f"drift: version {live.version} has not rolled out")
    successor = listing.get(was.fresh_name)
    if successor and backends.is_owner(ctx, was.owner, successor):
        ctx.report.warn(f"drift: an unfinished replacement left {successor.name!r} running")
        return dataclasses.replace(found, trouble="stranded")
    return found


def warn_if_no_controller(ctx: Context, controller: Controller, was: Desired) -> None:
    if caution := controller.why_empty(was.kind):
        ctx.report.warn(f"{caution}: look for those named {was.name}-*.")
