"""Building metric families under the common prefix."""

from prometheus_client.metrics_core import GaugeMetricFamily

PREFIX = "skyserve_"
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(PREFIX + name, text, labels=labels)
