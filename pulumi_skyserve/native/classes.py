"""The base of the plugin's resource classes, and its `Provider`."""

import json
from typing import Any

import pulumi
from typing_extensions import Unpack

from pulumi_skyserve.program import options, types
from pulumi_skyserve.program.resource import Resource


class Native(Resource):
    _prefix = options.NATIVE_PREFIX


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
