"""The canaries' leases. They are kept in memory alone, and the run's next renewal restores one."""

import asyncio
import dataclasses
import time

from pulumi_skyserve.client.errors import RefusedError
from pulumi_skyserve.gateway.agent.routing import Routing
from pulumi_skyserve.gateway.shares import Grant, canary_of
from pulumi_skyserve.model.lease import LEASE_SECONDS, Batch, Cursor, Lease

#: Envoy is told of a renewal at most this often.
_RENEW_SECONDS = 3
_CONFIRM_SECONDS = 5


class Leases:
    def __init__(self, routing: Routing) -> None:
        self._routing = routing

    def is_granted(self, lease: Lease) -> bool:
        grant = self._routing.grants.get(lease.live)
        return grant is not None and grant.lease == lease

    async def renew(self, lease: Lease, since: Cursor) -> Batch:
        """A route has one lease, so this one takes the place of any that a dead run left."""
        routing = self._routing
        if not {lease.live, lease.new} <= routing.stored.routes.keys():
            raise RefusedError("The route is no longer on the gateway.")
        if not self.is_granted(lease):
            self._grant(Grant(lease))  # Both sides must begin together, so their clusters go first.
            await routing.discovery.settled(_CONFIRM_SECONDS)
        grant = routing.grants.get(lease.live)
        if grant and grant.lease == lease and abs(time.time() - grant.renewed_at) > _RENEW_SECONDS:
            self._grant(Grant(lease, time.time()))
        is_in_force = canary_of(lease, routing.stored, routing.services) is not None
        return dataclasses.replace(
            routing.canary_logs.read(lease.id, since), is_in_force=is_in_force
        )

    async def end(self, lease: Lease) -> None:
        if self.is_granted(lease):
            self._revoke(self._routing.grants[lease.live])
        await self._routing.confirm()
        if not self._routing.grants:
            self._routing.canary_logs.clear()

    def _grant(self, grant: Grant) -> None:
        self._routing.share({**self._routing.grants, grant.lease.live: grant})
        asyncio.get_running_loop().call_later(LEASE_SECONDS, self._revoke, grant)

    def _revoke(self, grant: Grant) -> None:
        """A grant that has been renewed since is another object, and stays."""
        kept = {token: each for token, each in self._routing.grants.items() if each is not grant}
        if kept != self._routing.grants:
            self._routing.share(kept)
