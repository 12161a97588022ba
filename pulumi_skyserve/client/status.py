"""Converts a status record, from any transport, to a `Snapshot`."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot, Stored

#: The keys of a record that can contain the ownership annotation.
_STORED_TEXTS = ("note", "entrypoint", "yaml_content")


def snapshot(
    record: Mapping[str, Any], kind: tasks.Kind, host: str, load_stored: Callable[[], Stored]
) -> Snapshot:
    """Build a snapshot. Unknown keys are ignored, and unknown statuses are kept as text.

    `host` is where the load balancer can be reached, in the form that a URL takes.
    """
    name, rows = record.get("name"), record.get("replica_info") or []
    if not isinstance(name, str) or not isinstance(rows, list):
        raise ControllerError("The controller's status has a record without a name or its rows.")
    port = _integer(record.get("load_balancer_port")) if kind == "service" else None
    status = _text(record.get("status")) or statuses.UNKNOWN
    has_failed = not rows and _has_failed(record)
    scheme = "https" if record.get("tls_encrypted") else "http"
    seen = Snapshot(
        name=name,
        kind=kind,
        status=statuses.UNKNOWN if has_failed and status not in statuses.PAST_SERVING else status,
        version=_integer(record.get("version")) or 0,
        hash=_text(record.get("hash")),
        active_versions=tuple(sorted(_integers(record.get("active_versions")))),
        replicas=tuple(sorted(map(_row, rows), key=lambda row: row.replica_id)),
        target=_integer(record.get("target_num_replicas")),
        endpoint=f"{scheme}://{host}:{port}" if port else None,
        port=port,
        load_balancing_policy=_text(record.get("load_balancing_policy")) or None,
        rollout_error=_text(record.get("rollout_error")),
        change_count=_integer(record.get("revision")) or 0,
        makes_room=bool(record.get("max_unavailable")),
        first_ready_at=_integer(record.get("uptime")),
        replicas_unknown=has_failed,
        workspace_id=_text(record.get("workspace")),
        load_stored=load_stored,
        mentions=lambda word: any(word in _text(record.get(key)) for key in _STORED_TEXTS),
    )
    return _redacted(seen)


def with_replicas(seen: Snapshot) -> Snapshot:
    """Raise if the service's replicas are unknown, unless it is shutting down anyway."""
    if seen.replicas_unknown and seen.status != statuses.SHUTTING_DOWN:
        raise ControllerError(
            f"The replicas of {seen.name!r} are unknown: SkyPilot failed to read them, and gave a "
            f"status without them. Try again. If it lasts, `pulumi-skyserve down {seen.name}` can "
            f"still remove the {seen.kind}."
        )
    return seen


def _has_failed(record: Mapping[str, Any]) -> bool:
    """From 0.14.3, a record that SkyPilot fails to build has no rows, target or workspace."""
    is_bare = "workspace" not in record and record.get("target_num_replicas") is None
    return is_bare and "serve_version" in record


def _row(row: Any) -> ReplicaRow:
    replica_id = _integer(row.get("replica_id")) if isinstance(row, dict) else None
    if replica_id is None:
        raise ControllerError("The controller's status has a replica without an id.")
    launched_at = row.get("launched_at")
    return ReplicaRow(
        replica_id=replica_id,
        version=_integer(row.get("version")) or 0,
        status=_text(row.get("status")) or statuses.UNKNOWN,
        endpoint=_text(row.get("endpoint")) or None,
        launched_at=launched_at if isinstance(launched_at, int | float) else None,
        is_spot=bool(row.get("is_spot")),
        detail=_text(row.get("status_detail")),
        resources=_text(row.get("resources_str_full")) or _text(row.get("resources_str")),
        used_by=tuple(_integers(row.get("used_by"))),
        lineage=_integer(row.get("seat")),
        cloud=_text(row.get("cloud")),
        region=_text(row.get("region")),
    )


def _redacted(seen: Snapshot) -> Snapshot:
    """Redact the status details, for every transport. The task is parsed only if there are any."""
    if not seen.rollout_error and not any(row.detail for row in seen.replicas):
        return seen

    def redact(text: str) -> str:
        with contextlib.suppress(ControllerError):  # If the secrets are unknown, show no text.
            return seen.stored.redactor.text(text)
        return ""

    return dataclasses.replace(
        seen,
        replicas=tuple(dataclasses.replace(r, detail=redact(r.detail)) for r in seen.replicas),
        rollout_error=redact(seen.rollout_error),
        load_stored=lambda: seen.stored,
    )


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def _integer(value: Any) -> int | None:
    if isinstance(value, float):
        return int(value) if math.isfinite(value) else None
    return value if isinstance(value, int) else None


def _integers(value: Any) -> list[int]:
    items = value if isinstance(value, list) else [value]
    return [number for number in map(_integer, items) if number is not None]
