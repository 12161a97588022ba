"""The Grafana dashboard."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_SERVICE = 'service=~"$service"'
_CLUSTER = 'cluster=~"$cluster"'
_GRID_WIDTH, _PANEL_HEIGHT = 24, 8


@dataclasses.dataclass(frozen=True)
class _Panel:
    title: str
    #: Each query, under its legend.
    queries: Mapping[str, str]
    unit: str = "short"
    type: str = "timeseries"


def _of(name: str, *matchers: str) -> str:
    """Select a metric of the chosen services."""
    return f"skyserve_{name}{{{','.join([_SERVICE, *matchers])}}}"


def _rate(series: str, by: str) -> str:
    return f"sum by ({by}) (rate({series}[$__rate_interval]))"


def _quantile(percent: int, buckets: str, by: str) -> str:
    return f"histogram_quantile({percent / 100}, {_rate(buckets, f'le, {by}')})"


_SERVICES = {
    "status": f"max by (service, status) ({_of('service_status')} == 1)",
    "version": f"max by (service) ({_of('service_version')})",
    "ready": f"max by (service) ({_of('replicas_ready')})",
    "target": f"max by (service) ({_of('replicas_target')})",
}
_CONTROLLER_UP = "skyserve_controller_up"
_GPUS_HELD = f"sum by (service, accelerator) ({_of('gpus_held')})"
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
_GPU_USE = f"avg by (cluster) (DCGM_FI_DEV_GPU_UTIL{{{_CLUSTER}}})"
_GPU_MEMORY = f"sum by (cluster) (DCGM_FI_DEV_FB_USED{{{_CLUSTER}}})"
_SOURCES_UP = f"skyserve_gpu_source_up{{{_CLUSTER}}}"
#: A watch lasts until something changes, so its time says nothing.
_CALLS = 'skyserve_controller_request_duration_seconds_bucket{method!="Watch"}'
_CALL_LATENCY = _quantile(95, _CALLS, "method")
_LAG = _quantile(99, "skyserve_controller_event_loop_lag_seconds_bucket", "instance")

_ROWS = {
    "Fleet": [
        _Panel("Controller up", {"{{controller}}": _CONTROLLER_UP}, "bool_yes_no", "stat"),
        _Panel("Services", _SERVICES, type="table"),
        _Panel("GPUs held", {"{{service}} {{accelerator}}": _GPUS_HELD}),
    ],
    "Rollouts": [
        _Panel("Updated and outdated replicas", _BY_AGE),
        _Panel("Active versions", {"{{service}} v{{version}}": _of("service_active_version")}),
        _Panel("Mean time to ready (local only)", {"{{service}}": _MEAN_BOOT}, "s"),
        _Panel("Age of the oldest starting replica", {"{{service}}": _OLDEST_BOOT}, "s"),
    ],
    "Replicas": [
        _Panel("Replicas by status", {"{{service}} {{status}}": f"{_of('replicas')} > 0"}),
        _Panel("Failures in the last hour (local only)", {"{{service}} {{reason}}": _FAILURES}),
        _Panel("CPU cores (local only)", {"{{service}} {{replica_id}}": _CPU}),
        _Panel("Peak memory (local only)", {"{{service}} {{replica_id}}": _MEMORY}, "bytes"),
    ],
    "Traffic": [
        _Panel("Requests (local only)", {"{{service}} {{code}}": _REQUESTS_BY_CODE}, "reqps"),
        _Panel("Error ratio (local only)", {"{{service}}": _ERROR_RATIO}, "percentunit"),
        _Panel("Latency (local only)", _LATENCY, "s"),
        _Panel("Open streams (local only)", {"{{service}}": _of("lb_streams_open")}),
    ],
    "GPUs": [
        _Panel("GPU utilisation", {"{{cluster}}": _GPU_USE}, "percent"),
        _Panel("GPU memory in use", {"{{cluster}}": _GPU_MEMORY}, "mbytes"),
        _Panel("Sources up", {"{{cluster}}": _SOURCES_UP}, "bool_yes_no", "stat"),
    ],
    "Pools and controller": [
        _Panel("Jobs (local only)", {"{{service}} {{status}}": f"{_of('pool_jobs')} > 0"}),
        _Panel("Call latency, p95 (local only)", {"{{method}}": _CALL_LATENCY}, "s"),
        _Panel("Event-loop lag, p99 (local only)", {"{{instance}}": _LAG}, "s"),
        _Panel("Scrape duration", {"{{instance}}": "skyserve_scrape_duration_seconds"}, "s"),
    ],
}


def dashboard() -> str:
    """JSON for Grafana's import dialog or its provisioning folder."""
    steps = {
        "name": "New versions",
        "datasource": _SOURCE,
        "enable": True,
        "iconColor": "blue",
        "expr": f"{_of('service_version')} != {_of('service_version')} offset 1m",
        "step": "1m",
        "titleFormat": "{{service}} has a new version",
    }
    variables = [
        {"name": "datasource", "label": "Data source", "type": "datasource", "query": "prometheus"},
        _variable("service", "skyserve_service_info"),
        _variable("cluster", "skyserve_gpu_source_up"),
    ]
    board = {
        "uid": "pulumi-skyserve",
        "title": "SkyServe",
        "tags": ["skyserve"],
        "schemaVersion": 39,
        "time": {"from": "now-3h", "to": "now"},
        "refresh": "30s",
        "graphTooltip": 1,
        "templating": {"list": variables},
        "annotations": {"list": [steps]},
        "panels": [{"id": number, **panel} for number, panel in enumerate(_layout(), 1)],
    }
    return json.dumps(board)


def _variable(label: str, metric: str) -> dict[str, Any]:
    return {
        "name": label,
        "label": label.capitalize(),
        "type": "query",
        "datasource": _SOURCE,
        "query": f"label_values({metric}, {label})",
        "refresh": 2,  # Grafana reloads the values whenever the time range changes.
        "sort": 1,
        "multi": True,
        "includeAll": True,
        "allValue": ".+",
        "current": {"text": "All", "value": "$__all"},
    }


def _layout() -> list[dict[str, Any]]:
    placed: list[dict[str, Any]] = []
    for index, (title, panels) in enumerate(_ROWS.items()):
        top, width = index * (_PANEL_HEIGHT + 1), _GRID_WIDTH // len(panels)
        heading = {"x": 0, "y": top, "w": _GRID_WIDTH, "h": 1}
        placed.append({"type": "row", "title": title, "collapsed": False, "gridPos": heading})
        for column, panel in enumerate(panels):
            place = {"x": column * width, "y": top + 1, "w": width, "h": _PANEL_HEIGHT}
            placed.append({**_render(panel), "gridPos": place})
    return placed


def _render(panel: _Panel) -> dict[str, Any]:
    targets: list[dict[str, Any]] = [
        {"refId": chr(ord("A") + index), "expr": query, "legendFormat": legend}
        for index, (legend, query) in enumerate(panel.queries.items())
    ]
    defaults: dict[str, Any] = {"unit": panel.unit}
    rendered = {
        "type": panel.type,
        "title": panel.title,
        "datasource": _SOURCE,
        "targets": targets,
        "fieldConfig": {"defaults": defaults, "overrides": []},
    }
    if panel.type != "timeseries":
        for target in targets:
            target.update(instant=True, format="table" if panel.type == "table" else "time_series")
    if panel.type == "stat":
        steps = [{"color": "red", "value": None}, {"color": "green", "value": 1}]
        defaults["thresholds"] = {"mode": "absolute", "steps": steps}
        rendered["options"] = {"textMode": "value_and_name"}
    if panel.type == "table":
        # The first query is there for its labels. Each of the others becomes a column.
        columns = {f"Value #{target['refId']}": target["legendFormat"] for target in targets[1:]}
        options = {"excludeByName": {"Time": True, "Value #A": True}, "renameByName": columns}
        rendered["transformations"] = [
            {"id": "merge", "options": {}},
            {"id": "organize", "options": options},
        ]
    return rendered
