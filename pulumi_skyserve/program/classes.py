"""The resource classes, less the provider that they register with."""

import functools
import typing
from collections.abc import Mapping
from typing import Any, ClassVar

import pulumi
from typing_extensions import Unpack

from pulumi_skyserve.program import options, properties, types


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
        opts = opts or pulumi.ResourceOptions()
        options.refuse_unsupported(self._token, name, opts)
        outputs = _hints(self._outputs)
        props = properties.build(self._token, name, arguments, list(outputs), opts)
        self._register(name, props, options.for_engine(self._token, name, opts))
        # Converting an output costs time, and a program reads few of them. See `__getattr__`.
        self._unconverted = {n: vars(self).pop(n) for n, is_text in outputs.items() if not is_text}

    if not typing.TYPE_CHECKING:  # A type checker would take any misspelled name for an output.

        def __getattr__(self, name):
            if name not in vars(self).get("_unconverted", ()):
                raise AttributeError(f"{type(self).__name__!r} has no attribute {name!r}")
            vars(self)[name] = self._unconverted[name].apply(properties.whole)
            return vars(self)[name]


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
def _hints(outputs: type) -> dict[str, bool]:
    """Each output's name, and whether it is text."""
    texts = (pulumi.Output[str], pulumi.Output[str | None])
    return {name: hint in texts for name, hint in typing.get_type_hints(outputs).items()}


def _siblings(service: object) -> list[Replica]:
    chains: dict[object, list[Replica]] = properties.of_this_run(service).setdefault(
        "_replicas", {}
    )
    return chains.setdefault(service if isinstance(service, str) else id(service), [])
