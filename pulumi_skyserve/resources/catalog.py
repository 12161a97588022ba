"""Every type of resource. Both providers, the schema and the typed classes come from here."""

import functools
import pkgutil
from typing import TYPE_CHECKING, Any

from pulumi_skyserve import task as tasks
from pulumi_skyserve.about import VERSION
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.resources.contract import Properties, Refreshed
from pulumi_skyserve.resources.service import footprints

if TYPE_CHECKING:
    from pulumi_skyserve.resources.base import Handler

#: Each type's handler, which names its inputs and outputs. It is imported only when it is needed.
HANDLERS = {
    "Service": "service.handler:SERVICE",
    "Pool": "service.handler:POOL",
    "Replica": "replica.handler:REPLICA",
    "MetricsExporter": "exporter.handler:EXPORTER",
}
_KINDS: dict[str, tasks.Kind] = {"Service": "service", "Pool": "pool"}


@functools.cache
def handler(name: str) -> "Handler[Any]":
    if name not in HANDLERS:
        raise SkyServeError(
            f"pulumi-skyserve {VERSION} has no resource {name!r}. It has {', '.join(HANDLERS)}."
        )
    found: Handler[Any] = pkgutil.resolve_name(f"{__package__}.{HANDLERS[name]}")
    return found


def is_unchanged(ctx: Context, name: str, outputs: Properties, inputs: Properties) -> bool:
    """Whether it is plain that a diff would be empty. A refresh asks for one too."""
    return name in _KINDS and footprints.is_unchanged(ctx, _KINDS[name], outputs, inputs)


def read(ctx: Context, name: str, outputs: Properties) -> Refreshed | None:
    """Refresh a resource of any type. None means that it is certainly gone."""
    if name in _KINDS and (found := footprints.refresh(ctx, _KINDS[name], outputs)):
        return found
    return handler(name).read(ctx, handler(name).state(outputs))
