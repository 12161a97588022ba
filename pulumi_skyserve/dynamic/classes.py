"""The resource classes, as they register with the dynamic providers."""

from typing import Any

import pulumi
import pulumi.dynamic

from pulumi_skyserve.dynamic import interpreter, providers
from pulumi_skyserve.program import options, properties, public
from pulumi_skyserve.program.resource import Resource


class Dynamic(Resource, pulumi.dynamic.Resource):
    _prefix = options.DYNAMIC_PREFIX

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """A user's subclass keeps its parent's type, which the SDK would reset."""
        super().__init_subclass__(module="skyserve", name=cls._type_name, **kwargs)

    def _register(
        self, name: str, props: dict[str, Any], opts: pulumi.ResourceOptions | None
    ) -> None:
        if not properties.of_this_run(self).get("_has_provider"):
            interpreter.require_package()
            properties.of_this_run(self)["_has_provider"] = True
        provider = getattr(providers, f"{self._type_name}Provider")()
        pulumi.dynamic.Resource.__init__(self, provider, name, props, opts)


CLASSES = public.for_provider(Dynamic)
