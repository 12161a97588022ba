"""Which handler serves which type."""

import base64

from pulumi_skyserve.about import VERSION
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.program.classes import DYNAMIC_PREFIX, NATIVE_PREFIX
from pulumi_skyserve.resources.contract import Handler


def type_name(urn: str) -> str:
    """`Service`, say. Python's `MetricsExporter` is a component around an `Exporter`."""
    name = urn.split("::")[2].rpartition(":")[2]
    return "Exporter" if name == "MetricsExporter" else name


def handler(urn: str) -> Handler:
    """Each is imported only if the stack has such a resource."""
    name = type_name(urn)
    if name in ("Service", "Pool"):
        from pulumi_skyserve.resources.service.importing import ImportingHandler

        return ImportingHandler("service" if name == "Service" else "pool")
    if name == "Replica":
        from pulumi_skyserve.resources.replica.handler import ReplicaHandler

        return ReplicaHandler()
    if name == "Exporter":
        from pulumi_skyserve.resources.exporter.handler import ExporterHandler

        return ExporterHandler()
    raise SkyServeError(
        f"pulumi-skyserve {VERSION} has no resource {name!r}. "
        "It has Service, Pool, Replica and MetricsExporter."
    )


def dynamic_provider(urn: str) -> str:
    """The `__provider` output that lets a dynamic provider take this resource back.

    A move that changes nothing keeps the old outputs, and without this one in them a dynamic
    provider could neither refresh nor delete. It is a pickle that calls the provider's class.
    """
    pickled = f"cpulumi_skyserve.dynamic.providers\n{type_name(urn)}Provider\n(tR."
    return base64.b64encode(pickled.encode()).decode()


def portable_urn(urn: str) -> str:
    """With our own types among its parents spelled as the dynamic providers spell them.

    A resource's owner names its parents' types, and must not change when a stack moves.
    """
    stack, project, types, name = urn.split("::", 3)
    *parents, own = types.split("$")
    twins = {NATIVE_PREFIX + n: DYNAMIC_PREFIX + n for n in ("Service", "Pool", "Replica")}
    return "::".join([stack, project, "$".join([*(twins.get(p, p) for p in parents), own]), name])
