"""The outputs of a `MetricsExporter`."""

import dataclasses

from pulumi_skyserve.metrics import grafana, prometheus
from pulumi_skyserve.metrics.settings import Settings


@dataclasses.dataclass(frozen=True)
class ExporterOutputs:
    url: str
    """The URL of `/metrics`."""
    scrape_config: str
    """A Prometheus configuration that scrapes the exporter, as YAML."""
    alert_rules: str
    """A Prometheus rule file, as YAML."""
    dashboard: str
    """A Grafana dashboard, as JSON."""
    command: str
    """A shell command that runs this exporter in the foreground."""


def of(settings: Settings) -> ExporterOutputs:
    return ExporterOutputs(
        url=settings.url,
        scrape_config=prometheus.scrape_config(settings),
        alert_rules=prometheus.alert_rules(),
        dashboard=grafana.dashboard(),
        command=settings.command,
    )
