"""The arguments of a `MetricsExporter`."""

import dataclasses
from typing import Annotated

from msgspec import Meta

from pulumi_skyserve.metrics import settings


@dataclasses.dataclass(frozen=True)
class ExporterInputs:
    """A Prometheus exporter for one controller, with its scrape jobs, alerts and dashboard."""

    controller: str | None = None
    """The address of the controller to watch. By default that of `services`, else the stack's."""
    services: tuple[str, ...] = ()
    """The names of the services and pools to watch. By default, all that the controller has."""
    gateways: tuple[str, ...] = ()
    """The gateways to watch, or their addresses. By default, those of `services`."""
    host: str = settings.HOST
    """The address to listen on. `0.0.0.0` means every interface."""
    port: Annotated[int, Meta(ge=1, le=65535)] = settings.PORT
    """The port to listen on."""
    gpu_sources: dict[str, str] = dataclasses.field(default_factory=dict)
    """Clusters' names, each with the URL of a Prometheus that has its DCGM series."""
    run: bool | None = None
    """Keep the exporter running on the machine that runs Pulumi. By default, only for `local`."""
