"""Every type of resource. Both providers, the schema and the typed classes come from here."""

import functools
import pkgutil
from typing import TYPE_CHECKING, Any

from pulumi_skyserve.about import VERSION
from pulumi_skyserve.errors import SkyServeError

if TYPE_CHECKING:
    from pulumi_skyserve.resources.base import Handler

#: Each type's handler, which names its inputs and outputs. It is imported only when it is needed.
HANDLERS = {
    "Service": "service.handler:SERVICE",
    "Pool": "service.handler:POOL",
    "Replica": "replica.handler:REPLICA",
    "MetricsExporter": "exporter.handler:EXPORTER",
    "Gateway": "gateway.handler:GATEWAY",
    "ApiKey": "api_key.handler:API_KEY",
}
#: In Python, a `MetricsExporter` is a component around a resource of the type `Exporter`.
ALIASES = {"Exporter": "MetricsExporter"}


@functools.cache
def handler(name: str) -> "Handler[Any]":
    name = ALIASES.get(name, name)
    if name not in HANDLERS:
        raise SkyServeError(
            f"pulumi-skyserve {VERSION} has no resource {name!r}. It has {', '.join(HANDLERS)}."
        )
    found: Handler[Any] = pkgutil.resolve_name(f"{__package__}.{HANDLERS[name]}")
    return found
