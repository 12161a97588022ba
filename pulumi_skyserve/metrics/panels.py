"""The dashboard's panels: what each asks Prometheus, and what it says when there is no answer."""

import dataclasses
from collections.abc import Mapping

_SERVICE = 'service=~"$service"'
_SERVICE_OR_NONE = 'service=~"$service|"'
_CLUSTER = 'cluster=~"$cluster"'


@dataclasses.dataclass(frozen=True)
class Panel:
    title: str
    #: Each query, under its legend.
    queries: Mapping[str, str]
    #: Shown in place of Grafana's "No data".
    if_empty: str
    unit: str = "short"
    type: str = "timeseries"


def _of(name: str, *matchers: str) -> str:
    """Select a metric of the chosen services."""
    return f"skyserve_{name}{{{','.join([_SERVICE, *matchers])}}}"


def _by_version(*names: str) -> dict[str, str]:
    """A query for each recorded series. Where there are several, the legend tells them apart."""
    legend = "{{service}} v{{version}}"
    return {
        f"{legend} {name.partition(':')[2]}" if len(names) > 1 else legend: (
            f"skyserve:{name}{{{_SERVICE}}}"
        )
        for name in names
    }


def _rate(series: str, by: str) -> str:
    """`instance` keeps apart the services that have one name on two controllers."""
    return f"sum by (instance, {by}) (rate({series}[$__rate_interval]))"


def _quantile(percent: int, buckets: str, *by: str) -> str:
    return f"histogram_quantile({percent / 100}, {_rate(buckets, ', '.join(['le', *by]))})"


def _at_gateways(name: str, by: str) -> str:
    """A request that reached no service has no such label, and is shown with every choice."""
    series = f"skyserve_gateway_{name}{{{_SERVICE_OR_NONE}}}"
    return f"sum by ({by}) (max without (instance) (rate({series}[$__rate_interval])))"


NEW_VERSIONS = f"{_of('service_version')} != {_of('service_version')} offset 1m"

_SERVICES = {
    "status": f"max by (instance, service, status) ({_of('service_status')} == 1)",
    "version": f"max by (instance, service) ({_of('service_version')})",
    "ready": f"max by (instance, service) ({_of('replicas_ready')})",
    "target": f"max by (instance, service) ({_of('replicas_target')})",
}
_GPUS_HELD = f"sum by (instance, service, accelerator) ({_of('gpus_held')})"
_COST = f"sum by (instance, service) ({_of('cost_dollars_per_hour')})"
_BY_AGE = {f"{{{{service}}}} {age}": _of(f"replicas_{age}") for age in ("updated", "outdated")}
_TIME_TO_READY = "replica_time_to_ready_seconds"
_MEAN_BOOT = f"{_of(_TIME_TO_READY + '_sum')} / {_of(_TIME_TO_READY + '_count')}"
_OLDEST_BOOT = f"time() - {_of('oldest_starting_replica_timestamp_seconds')}"
_FAILURES = f"increase({_of('replica_failures_total')}[1h]) > 0"
_CPU = _rate(_of("process_cpu_seconds_total"), "service, replica_id")
_MEMORY = _of("process_peak_rss_bytes")
_REQUESTS = _rate(_of("lb_requests_total"), "service")
_REQUESTS_BY_CODE = _rate(_of("lb_requests_total"), "service, code")
_ERRORS = _rate(_of("lb_requests_total", 'code="5xx"'), "service")
_ERROR_RATIO = f"({_ERRORS} or 0 * {_REQUESTS}) / {_REQUESTS}"
_DURATIONS = _of("lb_request_duration_seconds_bucket")
_LATENCY = {f"{{{{service}}}} p{p}": _quantile(p, _DURATIONS, "service") for p in (50, 95, 99)}
#: A GPU that is split by MIG has only the second, which is a ratio.
_GPU_USE = (
    f"avg by (cluster) (DCGM_FI_DEV_GPU_UTIL{{{_CLUSTER}}} "
    f"or 100 * DCGM_FI_PROF_GR_ENGINE_ACTIVE{{{_CLUSTER}}})"
)
_GPU_MEMORY = f"sum by (cluster) (DCGM_FI_DEV_FB_USED{{{_CLUSTER}}})"
_SOURCES_UP = f"skyserve_gpu_source_up{{{_CLUSTER}}}"
#: A watch lasts until something changes, so its time says nothing.
_CALLS = 'skyserve_controller_request_duration_seconds_bucket{method!="Watch"}'
_LAG = _quantile(99, "skyserve_controller_event_loop_lag_seconds_bucket")
_OUTCOMES = f"{_at_gateways('requests_total', 'model, version, outcome')} > 0"
_KEYS_REQUESTS = f"{_at_gateways('requests_total', 'key, model, outcome')} > 0"
_KEYS_TOKENS = _at_gateways("tokens_total", "key, model, kind")
_KEYS_UNKNOWN = _at_gateways("unknown_token_requests_total", "key, model")
_FRESHNESS = {
    "{{instance}} scrape": "skyserve_scrape_duration_seconds",
    "{{instance}} status": "skyserve_status_age_seconds",
}

_UNSCRAPED = "Prometheus doesn't reach the exporter."
_NO_SERVICE = "No service is running, or its controller doesn't answer."
_LOCAL = "Only the local controller measures this."
_LOCAL_TRAFFIC = "SkyPilot's load balancer counts nothing. See the model servers' rows."
_NO_SERVER = "No replica gives a known model server's metrics. See Replicas scraped."
_UNCOUNTED = "No requests, or the server doesn't count them, as llama.cpp doesn't."
_NO_GATEWAY = "No request has come through a gateway of these services."
_NO_SOURCE = "The exporter has no gpu_sources, or they have no DCGM series."

ROWS = {
    "Fleet": [
        Panel(
            "Controller up",
            {"{{controller}}": "skyserve_controller_up"},
            _UNSCRAPED,
            "bool_yes_no",
            "stat",
        ),
        Panel("Services", _SERVICES, _NO_SERVICE, type="table"),
        Panel(
            "GPUs held",
            {"{{service}} {{accelerator}}": _GPUS_HELD},
            "No replica has a GPU from SkyPilot.",
        ),
    ],
    "Gateways: versions side by side": [
        Panel(
            "Gateway requests by version",
            _by_version("gateway_requests:rate2m"),
            _NO_GATEWAY,
            "reqps",
        ),
        Panel(
            "Gateway error ratio by version",
            _by_version("gateway_error_ratio:rate2m"),
            _NO_GATEWAY,
            "percentunit",
        ),
        Panel(
            "Time to first byte by version, p90",
            _by_version("gateway_first_byte_seconds:p90"),
            _NO_GATEWAY,
            "s",
        ),
        Panel(
            "Outcomes by version",
            {"{{model}} v{{version}} {{outcome}}": _OUTCOMES},
            _NO_GATEWAY,
            "reqps",
        ),
    ],
    "Gateways: keys": [
        Panel(
            "Gateways up",
            {"{{gateway}}": "skyserve_gateway_up"},
            "These services have no gateway.",
            "bool_yes_no",
            "stat",
        ),
        Panel(
            "Requests by key",
            {"{{key}} {{model}} {{outcome}}": _KEYS_REQUESTS},
            _NO_GATEWAY,
            "reqps",
        ),
        Panel("Tokens a second by key", {"{{key}} {{model}} {{kind}}": _KEYS_TOKENS}, _NO_GATEWAY),
        Panel(
            "Requests with unknown tokens",
            {"{{key}} {{model}}": _KEYS_UNKNOWN},
            _NO_GATEWAY,
            "reqps",
        ),
    ],
    "Model servers: traffic": [
        Panel("Requests by version", _by_version("requests:rate2m"), _UNCOUNTED, "reqps"),
        Panel(
            "Error ratio by version", _by_version("error_ratio:rate2m"), _UNCOUNTED, "percentunit"
        ),
        Panel(
            "Time to first token",
            _by_version("first_token_seconds:p50", "first_token_seconds:p95"),
            "No requests, or the server isn't vLLM or SGLang, which alone measure this.",
            "s",
        ),
        Panel(
            "Time to the whole reply",
            _by_version("reply_seconds:p50", "reply_seconds:p95"),
            _UNCOUNTED,
            "s",
        ),
    ],
    "Model servers: load": [
        Panel("Output tokens a second", _by_version("output_tokens:rate2m"), _NO_SERVER),
        Panel("Prompt tokens a second", _by_version("prompt_tokens:rate2m"), _NO_SERVER),
        Panel("Queue depth", _by_version("requests_waiting:sum"), _NO_SERVER),
        Panel("Requests running", _by_version("requests_running:sum"), _NO_SERVER),
    ],
    "Cost and coverage": [
        Panel(
            "Cost an hour",
            {"{{service}}": _COST},
            "No replica has a known price. Set skyserve:gpu_prices.",
            "currencyUSD",
        ),
        Panel(
            "Dollars for a million output tokens",
            _by_version("dollars_per_million_tokens:rate2m"),
            "It needs a cost an hour, and tokens being generated.",
            "currencyUSD",
        ),
        Panel(
            "Replicas with no price",
            {"{{service}} v{{version}}": _of("replicas_unpriced")},
            "No replica has a rented machine.",
        ),
        Panel(
            "Replicas scraped",
            _by_version("replicas_scraped:sum"),
            "No replica is ready, or Prometheus lacks the skyserve-replicas job or the rules.",
        ),
    ],
    "Rollouts": [
        Panel("Updated and outdated replicas", _BY_AGE, _NO_SERVICE),
        Panel(
            "Active versions",
            {"{{service}} v{{version}}": _of("service_active_version")},
            "No version takes traffic.",
        ),
        Panel("Mean time to ready (local only)", {"{{service}}": _MEAN_BOOT}, _LOCAL, "s"),
        Panel(
            "Age of the oldest starting replica",
            {"{{service}}": _OLDEST_BOOT},
            "No replica is starting.",
            "s",
        ),
    ],
    "Replicas": [
        Panel(
            "Replicas by status",
            {"{{service}} {{status}}": f"{_of('replicas')} > 0"},
            "There is no replica.",
        ),
        Panel(
            "Failures in the last hour (local only)",
            {"{{service}} {{reason}}": _FAILURES},
            "None on the local controller. On SkyPilot, see Replicas by status.",
        ),
        Panel("CPU cores (local only)", {"{{service}} {{replica_id}}": _CPU}, _LOCAL),
        Panel("Peak memory (local only)", {"{{service}} {{replica_id}}": _MEMORY}, _LOCAL, "bytes"),
    ],
    "Load balancer": [
        Panel(
            "Requests (local only)",
            {"{{service}} {{code}}": _REQUESTS_BY_CODE},
            _LOCAL_TRAFFIC,
            "reqps",
        ),
        Panel(
            "Error ratio (local only)", {"{{service}}": _ERROR_RATIO}, _LOCAL_TRAFFIC, "percentunit"
        ),
        Panel("Latency (local only)", _LATENCY, _LOCAL_TRAFFIC, "s"),
        Panel("Open streams (local only)", {"{{service}}": _of("lb_streams_open")}, _LOCAL_TRAFFIC),
    ],
    "GPUs": [
        Panel("GPU utilisation", {"{{cluster}}": _GPU_USE}, _NO_SOURCE, "percent"),
        Panel("GPU memory in use", {"{{cluster}}": _GPU_MEMORY}, _NO_SOURCE, "mbytes"),
        Panel(
            "Sources up",
            {"{{cluster}}": _SOURCES_UP},
            "The exporter has no gpu_sources.",
            "bool_yes_no",
            "stat",
        ),
    ],
    "Pools and controller": [
        Panel(
            "Jobs (local only)",
            {"{{service}} {{status}}": f"{_of('pool_jobs')} > 0"},
            "No pool of the local controller has a job. SkyPilot's aren't read.",
        ),
        Panel(
            "Call latency, p95 (local only)",
            {"{{method}}": _quantile(95, _CALLS, "method")},
            _LOCAL,
            "s",
        ),
        Panel("Event-loop lag, p99 (local only)", {"{{instance}}": _LAG}, _LOCAL, "s"),
        Panel("Scrape duration and status age", _FRESHNESS, _UNSCRAPED, "s"),
    ],
}
