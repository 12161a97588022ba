"""Taking a service's routes away, without cutting a request that has begun."""

from collections.abc import Iterable, Sequence

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway.errors import GoneError, joined
from pulumi_skyserve.lifecycle import gateway_calls, unreachable
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.gateway_calls import Gateway
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model.gateway import Route
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.task.errors import printable

_POLL_SECONDS = 0.5
_MOST_KEYS = 10


def drain(ctx: Context, state: State) -> None:
    """Stop new requests to the service, and wait for those that are open."""
    options, token = state.desired.options, state.token

    def stop(each: Gateway) -> bool:
        """A gateway that is stopped has no requests, and must not be started for this."""
        status = gateway_calls.contents(each).route(token)
        if status and status.live:
            each.switch(None, [token])
        return bool(status and status.live)

    serving, failures = gateway_calls.on_each(options.gateways, stop)
    stopped = [address for address in serving if serving[address]]
    _raise_unless_forgotten(ctx, state, failures)
    deadline = ctx.now() + options.drain_seconds
    while True:
        found, _ = gateway_calls.on_each(stopped, lambda each: each.observe(token))
        count = sum(sum(status.open_requests.values()) for status in found.values() if status)
        if not count:
            return
        if ctx.now() >= deadline:
            ctx.report.warn(f"Requests that have not ended in time will be cut: {count}.")
            return
        ctx.report.progress(f"waiting for open requests: {count}")
        ctx.sleep(_POLL_SECONDS)
        ctx.check_cancelled()


def remove(ctx: Context, state: State, gateways: Iterable[str]) -> None:
    """Remove the route of this creation of the resource, and say who loses access by that."""
    losing, failures = gateway_calls.on_each(gateways, lambda each: each.remove_route(state.token))
    for address, keys in losing.items():
        if keys:
            ctx.report.info(loss(state.desired.options.route, address, keys))
    _raise_unless_forgotten(ctx, state, failures)


def remove_any(ctx: Context, removed: Snapshot, controller: str, gateways: Iterable[str]) -> None:
    """Remove the routes to a service that was taken down with no state at hand."""

    def remove_from(each: Gateway) -> None:
        if status := gateway_calls.contents(each).route_to(controller, removed.name, removed.hash):
            each.remove_route(status.route.token)

    for address, error in gateway_calls.on_each(gateways, remove_from)[1].items():
        if not isinstance(error, GoneError):
            ctx.report.warn(f"{address} may still list the model of {removed.name!r}: {error}")


def loss(route: Route, address: str, keys: Sequence[str] | None) -> str:
    """`keys` is None if they are unknown."""
    who = "its clients may"
    if keys is not None:
        more = f" and {len(keys) - _MOST_KEYS} more" if keys[_MOST_KEYS:] else ""
        who = f"clients of the keys {printable(', '.join(keys[:_MOST_KEYS]))}{more}"
    return f"outage: {who} lose the model {route.model!r} on {address}"


def _raise_unless_forgotten(ctx: Context, state: State, failures: gateway_calls.Failures) -> None:
    failures = {k: error for k, error in failures.items() if not isinstance(error, GoneError)}
    try:
        with unreachable.forgetting(ctx, f"a gateway that routes to {state.desired.name!r}"):
            if failures:
                raise joined(failures)
    except SkyServeError as error:  # It must not pass for the controller's.
        raise SkyServeError(str(error)) from None
