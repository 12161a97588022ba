"""Calls to a gateway, on this machine or over ssh.

Each call is safe to repeat, and a change is live and stored by the time that it returns. A stopped
gateway is started by any call but `describe` and the removals. Calls raise
`UnreachableError` if no answer comes, `GoneError` if the gateway has been deleted, and
`RefusedError` if it changed nothing.
"""

import contextlib
import ipaddress
import socket
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent import futures
from typing import TypeVar

from pulumi_skyserve.client.skypilot.ssh import sessions
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway import forwards, protocol, transport
from pulumi_skyserve.gateway.errors import GoneError, joined
from pulumi_skyserve.gateway.records import Summary
from pulumi_skyserve.model import gateway
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.model.gateway import GatewayAddress, Key, RouteStatus, ServiceRoute
from pulumi_skyserve.model.lease import Batch, Cursor, Lease

Result = TypeVar("Result")


class Gateway:
    """The constructor makes no connection, and threads can share one."""

    def __init__(self, address: GatewayAddress) -> None:
        self.address = address

    def call(self, request: protocol.Request[Result]) -> Result:
        return protocol.ask(transport.to(self.address.host), self.address.name, request)

    def describe(self) -> protocol.Description:
        """Its settings, routes and keys. `problem` says why it doesn't serve, if it doesn't."""
        return self.call(protocol.Describe())

    def put_route(
        self,
        route: ServiceRoute,
        backend_keys: Mapping[int, str] | None = None,
        standby: bool = False,
    ) -> None:
        """Add or change a route. It takes over any other route to the same service.

        `backend_keys` gives the bearer token from a version on, or "" for none. Put that of a
        version before sending it. Earlier versions keep theirs, and what was put for later ones is
        dropped. Where the gateway can read the newest version's secret, it corrects that by itself.

        With `standby`, a new route gets no traffic until `switch`, and one that exists stays as it
        is. Without it, the route takes traffic.
        """
        gateway.check_route(self.address, route.controller, route.options, backend_keys)
        self.call(protocol.PutRoute(route, dict(backend_keys or {}), standby))

    def switch(self, to: str | None, away_from: Collection[str]) -> None:
        """In one step, give traffic to one route and put others on standby. All go by token.

        Their open requests go on, and `observe` counts them. With None, traffic only stops.
        """
        self.call(protocol.Switch(to, list(away_from)))

    def observe(self, token: str) -> RouteStatus | None:
        """What the gateway does with a route now; None if it has no such route.

        The gateway first asks the controller, and waits a few seconds at most for its answer. It
        then follows the service each second, for half a minute.
        """
        return self.call(protocol.Observe(token))

    def remove_route(self, token: str) -> list[str]:
        """Remove one creation's route, and name the keys that lose its model by that.

        Open requests go on. A route or a gateway that is gone is no error.
        """
        with contextlib.suppress(GoneError):
            return self.call(protocol.RemoveRoute(token))
        return []

    def renew_lease(self, lease: Lease, since: Cursor = (0, 0)) -> Batch:
        """Begin or prolong a canary's share, and report on its requests. It is never stored."""
        return self.call(protocol.RenewLease(lease, since))

    def end_lease(self, lease: Lease) -> None:
        """The canary gets no new request after this. `observe` counts its open ones."""
        self.call(protocol.EndLease(lease))

    def route_to(self, endpoint: str) -> str:
        """A URL on this machine's loopback that leads to a replica, by the gateway's machine."""
        if self.address.host.scheme == "ssh":
            return forwards.over_ssh(self.address.host, endpoint)
        return forwards.over_socket(self.call(protocol.OpenTunnel()), endpoint)

    def put_key(self, key: Key) -> None:
        self.call(protocol.PutKey(key))

    def remove_key(self, token: str) -> None:
        """A key or a gateway that is gone is no error."""
        with contextlib.suppress(GoneError):
            self.call(protocol.RemoveKey(token))


def url(host: Address, live: Summary) -> str:
    """A gateway that listens on every interface goes by its machine's name."""
    name, port = str(live.listen).rsplit(":", 1)
    if ipaddress.ip_address(live.listen.host).is_unspecified:
        name = sessions.real_host(host) if host.scheme == "ssh" else socket.gethostname()
    scheme, usual = ("https", "443") if live.tls else ("http", "80")
    return f"{scheme}://{name}" + ("" if port == usual else f":{port}")


def check_host(host: Address) -> None:
    """Raise if that machine can't run a gateway."""
    protocol.ask(transport.to(host), "", protocol.CheckHost())


def create(host: Address, request: protocol.Create) -> protocol.Description:
    return protocol.ask(transport.to(host), "", request)


def attempt_each(
    addresses: Iterable[GatewayAddress], action: Callable[[Gateway], Result]
) -> tuple[dict[GatewayAddress, Result], dict[GatewayAddress, SkyServeError]]:
    """Do something on all these gateways at once. Return the results, and the failures."""
    results, failures = {}, {}
    with futures.ThreadPoolExecutor() as threads:
        started = {each: threads.submit(action, Gateway(each)) for each in addresses}
    for address, future in started.items():
        try:
            results[address] = future.result()
        except SkyServeError as error:
            failures[address] = error
    return results, failures


def on_each(
    addresses: Iterable[GatewayAddress], action: Callable[[Gateway], Result]
) -> dict[GatewayAddress, Result]:
    """Like `attempt_each`, but raise for the failures once every gateway has been tried."""
    results, failures = attempt_each(addresses, action)
    require_all(results, failures)
    return results


def require_all(
    results: Collection[GatewayAddress], failures: Mapping[GatewayAddress, SkyServeError]
) -> None:
    """Raise one error for what `attempt_each` returned, if there were failures."""
    if failures:
        done = f"It went through on {', '.join(map(str, results))}." if results else ""
        raise joined({str(address): error for address, error in failures.items()}, done)
