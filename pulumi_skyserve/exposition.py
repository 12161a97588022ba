"""Building metrics, and writing them in Prometheus's text format."""

from collections.abc import Iterable

import prometheus_client
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"skyserve_{name}", text, labels=labels)


def counter(name: str, text: str, *labels: str) -> CounterMetricFamily:
    return CounterMetricFamily(f"skyserve_{name}", text, labels=labels)


def encode(families: Iterable[Metric]) -> bytes:
    """Families of one name are merged, and a family with no samples is left out."""
    return prometheus_client.generate_latest(_Merged(families))


class _Merged:
    def __init__(self, families: Iterable[Metric]) -> None:
        self._by_name: dict[str, Metric] = {}
        for family in families:
            first = self._by_name.setdefault(family.name, family)
            if first is not family:
                first.samples.extend(family.samples)

    def collect(self) -> Iterable[Metric]:
        return [family for family in self._by_name.values() if family.samples]
