"""Whether a service's gateways still route to it as they were told to."""

import dataclasses

from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.listings import QUICK_STATUS_SECONDS
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model.gateway import Contents, ServiceRoute, peers

#: A preview waits no longer for a gateway than for a controller. A refresh or an `up` waits this.
_SECONDS = 30


def read(ctx: Context, state: State, *, is_preview: bool = False) -> dict[str, Contents]:
    """What the service's gateways have. One that doesn't answer is left out."""
    seconds = QUICK_STATUS_SECONDS if is_preview else _SECONDS
    found, failures = ctx.run.gateways.read(state.desired.options.gateways, seconds)
    for address, error in failures.items():
        ctx.warn_once(f"The routes on {address} are taken from Pulumi's state, as {error}")
    return found


def refreshed(ctx: Context, state: State, found: dict[str, Contents]) -> State:
    """Record the gateways on which the route is missing, has no traffic or has other options."""
    unrouted = {each for each in state.unrouted if each not in found}
    for address, contents in found.items():
        status = contents.route(state.token)
        if not status or status.standby or _differs(status.route, state, found):
            unrouted.add(address)
            what = (
                "is missing" if not status else "gets no traffic" if status.standby else "differs"
            )
            ctx.warn_once(f"drift: the route on {address} {what}", state.token)
        elif status.problem:
            ctx.warn_once(f"{address} routes as it last did, since {status.problem}", state.token)
    return dataclasses.replace(state, unrouted=tuple(sorted(unrouted)))


def _differs(route: ServiceRoute, state: State, found: dict[str, Contents]) -> bool:
    """A route also differs once another of its gateways has moved to another port."""
    options = state.desired.options
    urls = {address: each.url for address, each in found.items() if each.url}
    moved = set(peers(options.scaling, urls)) - set(route.peers)
    return bool(moved) or (route.options, route.scaling) != (options.route, options.scaling)


def left_behind(ctx: Context, state: State) -> State | None:
    """The state of a service that is gone. It stays for as long as a route to it may remain."""
    found = read(ctx, state)
    gateways = state.desired.options.gateways
    if not any(each not in found or found[each].route(state.token) for each in gateways):
        return None
    outputs = {**state.outputs, "ready_replicas": 0, "replica_info": [], "active_versions": []}
    return dataclasses.replace(state, trouble="gone", outputs=outputs)
