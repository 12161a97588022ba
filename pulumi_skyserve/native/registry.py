"""Which handler serves which type."""

import base64
from typing import Any

from pulumi_skyserve.native.replicas import REPLICAS
from pulumi_skyserve.program.options import DYNAMIC_PREFIX, NATIVE_PREFIX
from pulumi_skyserve.resources import catalog
from pulumi_skyserve.resources.base import Handler


def handler(urn: str) -> Handler[Any]:
    name = type_name(urn)
    return REPLICAS if name == "Replica" else catalog.handler(name)


def type_name(urn: str) -> str:
    return urn.split("::")[2].rpartition(":")[2]


def dynamic_provider(urn: str) -> str:
    """The `__provider` output that lets a dynamic provider take this resource back.

    A move that changes nothing keeps the old outputs, and without this one in them a dynamic
    provider could neither refresh nor delete. It is a pickle that calls the provider's class.
    """
    name = type_name(urn).removeprefix("Metrics")
    pickled = f"cpulumi_skyserve.dynamic.providers\n{name}Provider\n(tR."
    return base64.b64encode(pickled.encode()).decode()


def portable_urn(urn: str) -> str:
    """Rewrite our own types among the URN's parents to the dynamic providers' types.

    A resource's owner names its parents' types, and must not change when a stack changes provider.
    """
    stack, project, types, name = urn.split("::", 3)
    *parents, own = types.split("$")
    custom = catalog.HANDLERS.keys() - catalog.ALIASES.values()  # A component has one type.
    twins = {NATIVE_PREFIX + n: DYNAMIC_PREFIX + n for n in custom}
    return "::".join([stack, project, "$".join([*(twins.get(p, p) for p in parents), own]), name])
