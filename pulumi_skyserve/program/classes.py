"""The resource classes, less the provider that they register with."""

import copy
import functools
import typing
from collections.abc import Mapping
from typing import Any, ClassVar

import pulumi
from typing_extensions import Unpack

from pulumi_skyserve.program import properties, types

#: A resource's type is one of these, then its class's name.
DYNAMIC_PREFIX = "pulumi-python:dynamic/skyserve:"
NATIVE_PREFIX = "skyserve:index:"


class Base(pulumi.CustomResource):
    #: The class in `types` that declares this resource's outputs.
    _outputs: ClassVar[type]

    @property
    def _token(self) -> str:
        """The resource's type."""
        raise NotImplementedError

    def _register(
        self, name: str, props: dict[str, Any], opts: pulumi.ResourceOptions | None
    ) -> None:
        raise NotImplementedError

    def _declare(
        self, name: str, arguments: Mapping[str, Any], opts: pulumi.ResourceOptions | None
    ) -> None:
        outputs = _hints(self._outputs)
        props = properties.build(self._token, name, arguments, list(outputs), opts)
        self._register(name, props, _with_twin_aliases(self._token, opts))
        for output, hint in outputs.items():
            if hint not in (pulumi.Output[str], pulumi.Output[str | None]):
                setattr(self, output, getattr(self, output).apply(properties.whole))


class Service(types.ServiceOutputs, Base):
    """Replicas of a model server behind one endpoint."""

    _outputs = types.ServiceOutputs

    def __init__(
        self,
        resource_name: str,
        opts: pulumi.ResourceOptions | None = None,
        **arguments: Unpack[types.ServiceArgs],
    ) -> None:
        self._declare(resource_name, arguments, opts)


class Pool(types.PoolOutputs, Base):
    """Workers that are set up once, and then run jobs."""

    _outputs = types.PoolOutputs

    def __init__(
        self,
        resource_name: str,
        opts: pulumi.ResourceOptions | None = None,
        **arguments: Unpack[types.PoolArgs],
    ) -> None:
        self._declare(resource_name, arguments, opts)


class Replica(types.ReplicaOutputs, Base):
    """Takes charge of one live replica of a service, so that it can be recycled."""

    _outputs = types.ReplicaOutputs

    def __init__(
        self,
        resource_name: str,
        opts: pulumi.ResourceOptions | None = None,
        *,
        service: Service | Pool | pulumi.Input[str],
        **arguments: Unpack[types.ReplicaArgs],
    ) -> None:
        """`service` is a resource, or the name of a service on `controller`."""
        # A provider can't see a resource's siblings. Passing on the ids that they hold also makes
        # each depend on the last, so that one replica of a service is recycled at a time.
        siblings = _siblings(service)
        given = {**arguments, "service": service, "taken": [each.replica_id for each in siblings]}
        if isinstance(service, Service | Pool):
            given |= {"service": service.name, "controller": service.controller}
        self._declare(resource_name, given, opts)
        siblings.append(self)


@functools.cache
def _hints(outputs: type) -> dict[str, Any]:
    return typing.get_type_hints(outputs)


def _siblings(service: object) -> list[Replica]:
    """They are kept on the stack's root resource, as one process may run several programs."""
    holder = pulumi.runtime.get_root_resource() or service  # Pulumi's mocks may have no root.
    chains: dict[object, list[Replica]] = getattr(holder, "__dict__", {}).setdefault(
        "_replicas", {}
    )
    return chains.setdefault(service if isinstance(service, str) else id(service), [])


def _with_twin_aliases(token: str, opts: pulumi.ResourceOptions | None) -> pulumi.ResourceOptions:
    """Answer to the other provider's type too, under this name and under each earlier one.

    So a change of import moves a stack in either direction. Children inherit the aliases.
    """
    prefix = DYNAMIC_PREFIX if token.startswith(NATIVE_PREFIX) else NATIVE_PREFIX
    twin = prefix + token.rpartition(":")[2]
    aliases = [pulumi.Alias(type_=twin)]
    for alias in (opts and opts.aliases) or ():
        if isinstance(alias, pulumi.Alias) and not isinstance(alias.type_, str):
            aliases.append(copy.copy(alias))
            aliases[-1].type_ = twin
    return pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(aliases=aliases))
