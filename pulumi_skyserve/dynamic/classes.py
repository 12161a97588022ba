"""The resource classes. Their type tokens are in users' states, so they can never change."""

from typing import Any, ClassVar

import pulumi
import pulumi.dynamic

from pulumi_skyserve.dynamic import interpreter, providers
from pulumi_skyserve.program import classes, exporter, properties


class Dynamic(classes.Base, pulumi.dynamic.Resource):
    _provider_class: ClassVar[type[providers.Provider]]

    @property
    def _token(self) -> str:
        return f"pulumi-python:{self._resource_type_name}"

    def __init_subclass__(cls, name: str | None = None, **kwargs: Any) -> None:
        """A user's subclass keeps its parent's type, which the SDK would reset."""
        name = name or cls._resource_type_name.rpartition(":")[2]
        super().__init_subclass__(module="skyserve", name=name, **kwargs)

    def _register(
        self, name: str, props: dict[str, Any], opts: pulumi.ResourceOptions | None
    ) -> None:
        if not properties.of_this_run(self).get("_has_provider"):
            interpreter.require_package()
            properties.of_this_run(self)["_has_provider"] = True
        pulumi.dynamic.Resource.__init__(self, self._provider_class(), name, props, opts)


class Service(classes.Service, Dynamic, name="Service"):
    __doc__ = classes.Service.__doc__
    _provider_class = providers.ServiceProvider


class Pool(classes.Pool, Dynamic, name="Pool"):
    __doc__ = classes.Pool.__doc__
    _provider_class = providers.PoolProvider


class Replica(classes.Replica, Dynamic, name="Replica"):
    __doc__ = classes.Replica.__doc__
    _provider_class = providers.ReplicaProvider


class Exporter(exporter.Exporter, Dynamic, name="Exporter"):
    _provider_class = providers.ExporterProvider


class MetricsExporter(exporter.MetricsExporter):
    __doc__ = exporter.MetricsExporter.__doc__
    _child_class = Exporter
