"""`Replica`, whose constructor works out two of its arguments."""

import pulumi
from typing_extensions import Unpack

from pulumi_skyserve.program import properties, types
from pulumi_skyserve.program.resource import Resource
from pulumi_skyserve.program.types import Pool, Service


class Replica(types.ReplicaOutputs, Resource):
    """Attaches to one live replica of a service, so that it can be recycled."""

    _type_name, _outputs = "Replica", types.ReplicaOutputs

    def __init__(
        self,
        resource_name: str,
        opts: pulumi.ResourceOptions | None = None,
        *,
        service: Service | Pool | pulumi.Input[str],
        **arguments: Unpack[types.ReplicaArgs],
    ) -> None:
        """`service` is a resource, or the name of a service on `controller`."""
        # A provider can't see a resource's siblings, so pass it their replicas' ids. That also
        # makes each depend on the last, so one replica of a service is recycled at a time.
        siblings = _siblings(service)
        given = {**arguments, "service": service, "taken": [each.replica_id for each in siblings]}
        if isinstance(service, Service | Pool):
            given |= {"service": service.name, "controller": service.controller}
        self._declare(resource_name, given, opts)
        siblings.append(self)


def _siblings(service: object) -> list[Replica]:
    chains: dict[object, list[Replica]] = properties.of_this_run(service).setdefault(
        "_replicas", {}
    )
    return chains.setdefault(service if isinstance(service, str) else id(service), [])
