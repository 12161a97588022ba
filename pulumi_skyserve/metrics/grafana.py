"""The Grafana dashboard, as JSON. `panels` says what is on it."""

import json
from typing import Any

from pulumi_skyserve.metrics.panels import NEW_VERSIONS, ROWS, Panel

_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_GRID_WIDTH, _PANEL_HEIGHT = 24, 8


def dashboard() -> str:
    """JSON for Grafana's import dialog or its provisioning folder."""
    steps = {
        "name": "New versions",
        "datasource": _SOURCE,
        "enable": True,
        "iconColor": "blue",
        "expr": NEW_VERSIONS,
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
    for index, (title, panels) in enumerate(ROWS.items()):
        top, width = index * (_PANEL_HEIGHT + 1), _GRID_WIDTH // len(panels)
        heading = {"x": 0, "y": top, "w": _GRID_WIDTH, "h": 1}
        placed.append({"type": "row", "title": title, "collapsed": False, "gridPos": heading})
        for column, panel in enumerate(panels):
            position = {"x": column * width, "y": top + 1, "w": width, "h": _PANEL_HEIGHT}
            placed.append({**_render(panel), "gridPos": position})
    return placed


def _render(panel: Panel) -> dict[str, Any]:
    targets: list[dict[str, Any]] = [
        {"refId": chr(ord("A") + index), "expr": query, "legendFormat": legend}
        for index, (legend, query) in enumerate(panel.queries.items())
    ]
    defaults: dict[str, Any] = {"unit": panel.unit, "noValue": panel.if_empty}
    rendered = {
        "type": panel.type,
        "title": panel.title,
        "description": f"If this is empty: {panel.if_empty}",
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
        del defaults["noValue"]  # A table would show it in each empty cell.
        # The first query is there for its labels. Each of the others becomes a column.
        columns = {f"Value #{target['refId']}": target["legendFormat"] for target in targets[1:]}
        options = {"excludeByName": {"Time": True, "Value #A": True}, "renameByName": columns}
        rendered["transformations"] = [
            {"id": "merge", "options": {}},
            {"id": "organize", "options": options},
        ]
    return rendered
