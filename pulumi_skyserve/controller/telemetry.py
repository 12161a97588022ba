"""The controller's own metrics. They live here, so that they survive an exporter's restart."""

import itertools
from collections.abc import Iterator, Sequence

import prometheus_client
from prometheus_client import Counter, Gauge, Histogram, metrics_core, utils

from pulumi_skyserve import exposition
from pulumi_skyserve.model import statuses
from pulumi_skyserve.traffic import counts

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]

_FAST = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60)
_BOOTS = (1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1200, 1800, 3600)


class Metrics(prometheus_client.CollectorRegistry):
    """A registry for one owner's metrics, so that they disappear when the owner does."""

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(name, text, labels, "skyserve", registry=self)

    def _gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return Gauge(name, text, labels, "skyserve", registry=self)

    def _histogram(self, name: str, text: str, buckets: Sequence[float], *labels: str) -> Histogram:
        return Histogram(name, text, labels, "skyserve", registry=self, buckets=buckets)


class ControllerMetrics(Metrics):
    def __init__(self) -> None:
        super().__init__()
        self.calls = self._counter("controller_requests", "gRPC calls.", "method", "code")
        self.call_seconds = self._histogram(
            "controller_request_duration_seconds", "Time to answer a unary call.", _FAST, "method"
        )
        self.operation_seconds = self._histogram(
            "controller_operation_duration_seconds",
            "Time to stage, launch, probe or reconcile.",
            _FAST,
            "operation",
        )
        self.lag_seconds = self._histogram(
            "controller_event_loop_lag_seconds", "How late a timer ran.", _FAST
        )
        started = self._gauge("controller_start_timestamp_seconds", "When the controller started.")
        started.set_to_current_time()


class ServiceMetrics(Metrics):
    def __init__(self, service: str, pool: bool) -> None:
        super().__init__()
        self._service = service
        starts = self._counter("replica_starts", "Replicas launched.", "service")
        self.starts = starts.labels(service)
        self._failures = self._counter(
            "replica_failures", "Replicas that failed, by status.", "service", "reason"
        )
        # A series that starts at 1 shows no increase, so each starts at 0.
        for status in statuses.REPLICA_FAILED:
            if status != statuses.UNKNOWN:
                self._failures.labels(service, status)
        self.boot_seconds = self._histogram(
            "replica_time_to_ready_seconds", "From launch to first passed probe.", _BOOTS, "service"
        ).labels(service)
        if pool:
            started = self._counter("pool_jobs_started", "Jobs given to a worker.", "service")
            self.jobs_started = started.labels(service)

    def failure(self, status: str) -> None:
        self._failures.labels(self._service, status).inc()


def traffic(service: str, counted: counts.Counts) -> Iterator[metrics_core.Metric]:
    """Turn the load balancer's counts for one service into Prometheus metrics."""
    requests = exposition.counter(
        "lb_requests", "Client requests, whatever the retries.", "service", "method", "code"
    )
    for key, count in counted.requests.items():
        requests.add_metric([service, *key.split()], count)
    seconds = metrics_core.HistogramMetricFamily(
        "skyserve_lb_request_duration_seconds",
        "Time until the reply's headers.",
        labels=["service"],
    )
    bounds = map(utils.floatToGoString, [*counts.BUCKETS, utils.INF])
    buckets = zip(bounds, itertools.accumulate(counted.buckets), strict=True)
    seconds.add_metric([service], list(buckets), counted.seconds)
    streams = exposition.gauge(
        "lb_streams_open", "WebSockets and streamed replies in progress.", "service"
    )
    streams.add_metric([service], counted.streams_open)
    closed = exposition.counter(
        "lb_streams_closed", "Streams that ended, by who ended them.", "service", "reason"
    )
    for reason, count in counted.streams_closed.items():
        closed.add_metric([service, reason], count)
    yield from (requests, seconds, streams, closed)
