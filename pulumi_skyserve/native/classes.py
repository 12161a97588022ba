"""The resource classes. Their type tokens are in users' states, so they can never change."""

import json
from typing import Any, ClassVar

import pulumi
from typing_extensions import Unpack

from pulumi_skyserve.program import classes, exporter, options, types


class Native(classes.Base):
    _type_name: ClassVar[str]

    @property
    def _token(self) -> str:
        return options.NATIVE_PREFIX + self._type_name

    def _register(
        self, name: str, props: dict[str, Any], opts: pulumi.ResourceOptions | None
    ) -> None:
        # With no version: the plugin comes from this very installation.
        pulumi.CustomResource.__init__(self, self._token, name, props, opts)


class Service(classes.Service, Native):
    __doc__ = classes.Service.__doc__
    _type_name = "Service"


class Pool(classes.Pool, Native):
    __doc__ = classes.Pool.__doc__
    _type_name = "Pool"


class Replica(classes.Replica, Native):
    __doc__ = classes.Replica.__doc__
    _type_name = "Replica"


class Exporter(exporter.Exporter, Native):
    _type_name = "Exporter"


class Provider(pulumi.ProviderResource):
    """Settings for the resources that name it as their `provider`, in place of the stack's."""

    def __init__(
        self,
        resource_name: str,
        opts: pulumi.ResourceOptions | None = None,
        **settings: Unpack[types.ProviderArgs],
    ) -> None:
        props: dict[str, Any] = dict(settings)
        if props.get("secrets") is not None:  # A provider's settings are all text.
            props["secrets"] = pulumi.Output.secret(pulumi.Output.json_dumps(props["secrets"]))
        if props.get("gpu_prices") is not None:
            prices = pulumi.Output.from_input(props["gpu_prices"])
            props["gpu_prices"] = prices.apply(lambda p: p if isinstance(p, str) else json.dumps(p))
        super().__init__("skyserve", resource_name, props, opts)


class MetricsExporter(exporter.MetricsExporter):
    __doc__ = exporter.MetricsExporter.__doc__
    _child_class = Exporter
