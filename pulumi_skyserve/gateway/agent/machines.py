"""Asks a controller which replicas have machines, ready or not. These calls block."""

import contextlib
import json
from collections.abc import Sequence

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway.agent import reading
from pulumi_skyserve.gateway.usage.records import Machines, Replica
from pulumi_skyserve.model.gateway import ServiceRoute
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.task.normal import resources

#: A replica, its machines and the time of its launch.
Running = tuple[Replica, Machines, float]

_STATUS_SECONDS = 60
#: What a price depends on. The rest of `resources` may hold a login.
_PRICED = ("infra", "cloud", "region", "zone", "accelerators", "instance_type", "cpus", "memory")


class Reader(reading.Reader):
    def __init__(self, controller: str) -> None:
        super().__init__(controller)
        #: `Machines.task`, by service id and replica. A controller gives only its newest task.
        self._sizes: dict[str, dict[int, str]] = {}

    def running(self, routes: Sequence[ServiceRoute], token: str) -> dict[str, list[Running]]:
        """By `ServiceRoute.service_id`. A service whose replicas are unknown is left out."""
        try:
            controller = self._connected(token)
            names = sorted({route.service for route in routes})
            listed = controller.status("service", names, _STATUS_SECONDS)
        except SkyServeError:  # The agent's follower meets the same error, and logs it.
            self.close()
            return {}
        live = {(seen.name, seen.hash): seen for seen in listed if not seen.replicas_unknown}
        self._sizes = {each.service_id: self._sizes.get(each.service_id, {}) for each in routes}
        return {
            route.service_id: self._of(route, seen, controller.capabilities.provisions)
            for route in routes
            if (seen := live.get((route.service, route.hash)))
        }

    def _of(self, route: ServiceRoute, seen: Snapshot, provisions: bool) -> list[Running]:
        known, found = self._sizes[route.service_id], []
        self._sizes[route.service_id] = sizes = {}
        for row in seen.replicas:
            if row.has_machines(provisions):
                size = known.get(row.replica_id) or (
                    _size(seen) if row.version == seen.version else ""
                )
                sizes[row.replica_id] = size
                machines = Machines(row.resources, row.cloud, row.region, row.is_spot, size)
                replica = Replica(route.controller, route.service, row.replica_id)
                found.append((replica, machines, row.launched_at or 0))
        return found


def _size(seen: Snapshot) -> str:
    with contextlib.suppress(SkyServeError):
        if task := seen.stored.task:
            choices = [{n: each[n] for n in _PRICED if n in each} for each in task.candidates]
            is_ordered = resources.is_ordered(task.document.get("resources", {}))
            section = {"ordered" if is_ordered else "any_of": choices}
            return json.dumps({"resources": section, "num_nodes": task.num_nodes})
    return ""
