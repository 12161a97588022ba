"""The exporter's arguments. Apart from its handler, so that a refresh doesn't load pydantic."""

from pydantic import Field

from pulumi_skyserve.metrics import settings
from pulumi_skyserve.resources import arguments


class ExporterArguments(arguments.Model):
    """A Prometheus exporter for one controller, with its scrape jobs, alerts and dashboard."""

    controller: str | None = None
    """`local`, `grpc://host:port`, `ssh://host` or `https://host`. By default, the stack's."""
    services: list[str] = Field([])
    """The names of the services and pools to watch. By default, all that the controller has."""
    host: str = settings.HOST
    """The address to listen on. `0.0.0.0` means every interface."""
    port: int = Field(settings.PORT, ge=1, le=65535)
    """The port to listen on."""
    gpu_sources: dict[str, str] = Field({})
    """Clusters' names, each with the URL of a Prometheus that has its DCGM series."""
    run: bool | None = None
    """Keep the exporter running on the machine that runs Pulumi. By default, only for `local`."""
