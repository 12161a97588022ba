"""What the agent does for each request."""

import asyncio
import collections
import dataclasses
from typing import Any

from pulumi_skyserve.client.errors import RefusedError
from pulumi_skyserve.gateway import protocol, records
from pulumi_skyserve.gateway.agent import leases, load, peers, reach, tunnel
from pulumi_skyserve.gateway.agent.following import Followers
from pulumi_skyserve.gateway.agent.routing import Routing
from pulumi_skyserve.model import scaling
from pulumi_skyserve.model.gateway import RouteStatus, ServiceRoute
from pulumi_skyserve.task.errors import printable

#: How long a request waits for a controller's answer, and a read for Envoy.
_STATUS_SECONDS, _ENVOY_SECONDS = 5, 15


class Handler:
    def __init__(self, routing: Routing, followers: Followers, signals: load.Signals) -> None:
        self.routing, self._followers, self._signals = routing, followers, signals
        self._reach = reach.Reach()
        self._leases, self._tunnel = leases.Leases(routing), tunnel.Tunnel(routing.folder)

    async def handle(self, request: protocol.Request[Any]) -> object:
        routing = self.routing
        match request:
            case protocol.Describe():
                return await self._describe()
            case protocol.Configure():
                await routing.change(lambda stored: _configured(stored, request))
                return await self._describe()
            case protocol.PutRoute(route, keys, standby):
                if route.scaling:  # This machine may know fewer zones than the one that asks.
                    scaling.check_timezone(route.scaling.timezone)
                await self._refuse_unreachable_way(route)
                await routing.change(lambda s: records.with_route(s, route, keys, standby))
                await self._catch_up(route.token)
            case protocol.Switch(to, away_from):
                await self._catch_up(to or "")
                await routing.change(lambda stored: records.switched(stored, to, away_from))
            case protocol.Observe(token):
                return await self._observe(token)
            case protocol.RemoveRoute(token):
                losing = records.losing_access(routing.stored, token)
                await routing.remove(lambda stored: records.without_route(stored, token))
                return losing
            case protocol.RenewLease(lease, since):
                if not self._leases.is_granted(lease):
                    await self._catch_up(lease.new)
                return await self._leases.renew(lease, since)
            case protocol.EndLease(lease):
                await self._leases.end(lease)
            case protocol.OpenTunnel():
                return str(await self._tunnel.open())
            case protocol.PutKey(key):
                await routing.change(lambda stored: records.with_key(stored, key))
            case protocol.RemoveKey(token):
                await routing.remove(lambda stored: records.without_key(stored, token))
            case _:
                raise RefusedError(f"The agent has no answer to {type(request).__name__}.")
        return None

    async def _refuse_unreachable_way(self, route: ServiceRoute) -> None:
        """A change of `via` applies at once, so try the new way while the old one still serves."""
        stored = self.routing.stored
        old = stored.routes.get(route.token)
        if old and not old.standby and old.route.options.via != route.options.via:
            new = dataclasses.replace(old, route=route)
            for fault in (await self._reach.faults(new, stored, self.routing.services)).values():
                raise RefusedError(f"route.via: it can't reach {fault}. The route stays as it was.")

    async def _catch_up(self, token: str) -> str:
        """Bring Envoy up to date with a route's service. Return Envoy's problem, if it has one."""
        if entry := self.routing.stored.routes.get(token):
            await self._followers.refresh([entry.route], _STATUS_SECONDS)
        return await self.routing.problem(_ENVOY_SECONDS)

    async def _describe(self) -> protocol.Description:
        problem, stored = await self.routing.problem(_ENVOY_SECONDS), self.routing.stored
        return protocol.Description(
            self.routing.folder.name,
            stored.owner,
            stored.settings.summary(),
            [self._status(each, problem) for each in stored.routes.values()],
            list(stored.keys.values()),
            problem,
        )

    async def _observe(self, token: str) -> RouteStatus | None:
        problem, stored = await self._catch_up(token), self.routing.stored
        if (entry := stored.routes.get(token)) is None:
            return None
        status = self._status(entry, problem)
        open_requests, unreachable, unheard = await asyncio.gather(
            self.routing.open_requests(entry),
            self._reach.faults(entry, stored, self.routing.services),
            peers.faults(entry.route, self.routing.folder.name),
        )
        return dataclasses.replace(
            status, open_requests=open_requests, unreachable=unreachable, unreachable_peers=unheard
        )

    def _status(self, entry: records.StoredRoute, envoy_problem: str) -> RouteStatus:
        service = self.routing.service(entry)
        replicas = service.replicas if service.backends(entry.route.options.via) else ()
        return RouteStatus(
            entry.route,
            entry.standby,
            service.version,
            ready=dict(collections.Counter(each.version for each in replicas)),
            live=not envoy_problem and self.routing.discovery.is_live,
            problem=envoy_problem or self._followers.problem(entry.route),
            signal=self._signals.status(entry.route.token),
        )


def _configured(stored: records.Stored, request: protocol.Configure) -> records.Stored:
    if stored.owner.name not in (request.was, request.owner.name):
        raise RefusedError(
            f"The gateway now belongs to {printable(stored.owner.name)}, and was left as it is. "
            "Remove this resource from the program."
        )
    return records.with_settings(stored, request.owner, request.settings)
