"""`MetricsExporter`, which is a component around one custom resource."""

import copy
from collections.abc import Sequence
from typing import Any, ClassVar

import pulumi
from typing_extensions import Unpack

from pulumi_skyserve.program import types
from pulumi_skyserve.program.resource import Resource

TYPE = "skyserve:index:MetricsExporter"
#: Pulumi doesn't pass these options from a component to its children, so we do.
_HANDED_DOWN = (
    *("depends_on", "ignore_changes", "replace_on_changes", "delete_before_replace"),
    *("retain_on_delete", "deleted_with", "additional_secret_outputs", "custom_timeouts"),
    *("hooks", "replace_with", "replacement_trigger", "hide_diffs"),
)

_Resource = types.Service | types.Pool
Watched = _Resource | pulumi.Input[str]


class Exporter(types.MetricsExporterOutputs, Resource):
    """The custom resource that makes the outputs and keeps the process running."""

    _type_name, _outputs = "Exporter", types.MetricsExporterOutputs

    def __init__(
        self, resource_name: str, opts: pulumi.ResourceOptions | None = None, **arguments: Any
    ) -> None:
        self._declare(resource_name, arguments, opts)


class MetricsExporter(types.MetricsExporterOutputs, pulumi.ComponentResource):
    """A Prometheus exporter for one controller, with its scrape jobs, alerts and dashboard."""

    _child_class: ClassVar[type[Exporter]]

    @classmethod
    def _for_provider(cls, provider: type[Resource]) -> type:
        child = {"_child_class": Exporter._for_provider(provider), "__doc__": cls.__doc__}
        return type(cls.__name__, (cls,), child | {"__module__": provider.__module__})

    def __init__(
        self,
        resource_name: str,
        opts: pulumi.ResourceOptions | None = None,
        *,
        services: Sequence[Watched] | pulumi.Output[Sequence[str]] | None = None,
        **arguments: Unpack[types.MetricsExporterArgs],
    ) -> None:
        """`services` are resources or names. `controller` is by default that of those resources."""
        opts = opts or pulumi.ResourceOptions()
        own = copy.copy(opts)
        own.hooks = None  # They run for the child, and would otherwise run twice.
        # No inputs are registered here: a component's are stored as given, credentials and all.
        super().__init__(TYPE, resource_name, None, own)
        names: Any = [services] if isinstance(services, _Resource) else services
        if isinstance(names, list | tuple | set):
            resources = [each for each in names if isinstance(each, _Resource)]
            names = [each.name if isinstance(each, _Resource) else each for each in names]
            if arguments.get("controller") is None and resources:
                places = pulumi.Output.all(*(each.controller for each in resources))
                arguments["controller"] = places.apply(lambda found: _the_one(resource_name, found))
            routed = [vars(each)["gateways"] for each in resources if "gateways" in vars(each)]
            if arguments.get("gateways") is None and routed:
                arguments["gateways"] = pulumi.Output.all(*routed).apply(_merged)
        child = self._child_class(
            resource_name,
            pulumi.ResourceOptions(parent=self, **{n: getattr(opts, n) for n in _HANDED_DOWN}),
            services=names,
            **arguments,
        )
        outputs = {
            name: getattr(child, name) for name in types.MetricsExporterOutputs.__annotations__
        }
        vars(self).update(outputs)
        self.register_outputs(outputs)


def _merged(lists: Sequence[Sequence[str] | None]) -> list[str]:
    return sorted({address for each in lists for address in each or ()})


def _the_one(resource_name: str, controllers: Sequence[str]) -> str:
    if len(set(controllers)) > 1:
        raise pulumi.RunError(
            f"The services of MetricsExporter {resource_name!r} are on several controllers "
            f"({', '.join(sorted(set(controllers)))}). Give each controller its own exporter."
        )
    return controllers[0]
