"""A task's main facts, for `validate --json`."""

from typing import Any

from pulumi_skyserve.redaction.redactor import Redactor
from pulumi_skyserve.task import secret_places, variables
from pulumi_skyserve.task.document import as_map, present, value_at
from pulumi_skyserve.task.views import Task

_PROBE = ("service", "readiness_probe")
_PLAIN_HEADERS = ("accept", "content-type", "host", "user-agent")
_SHORTEST = 4
_TARGET = ("service", "replica_policy", "target_qps_per_replica")


def facts(task: Task) -> dict[str, Any]:
    """Return what the task asks for, with defaults filled in and secrets redacted."""
    probe, written = task.probe, task.written or task.document
    # A header that a variable fills is as secret as that variable.
    filled = [text for text in variables.values_of(written).values() if len(text) >= _SHORTEST]
    literal = [
        value
        for name, value in probe.headers.items()
        if name.lower() not in _PLAIN_HEADERS and not any(text in value for text in filled)
    ]
    redactor = Redactor([*task.secrets.values(), *literal])

    def hidden(name: str, value: Any) -> Any:
        return secret_places.scrubbed(value, redactor, (*_PROBE, name))

    serving = {
        "readiness_path": hidden("path", probe.path),
        "initial_delay_seconds": probe.initial_delay_seconds,
        "probe_timeout_seconds": probe.timeout_seconds,
        "post_data": hidden("post_data", probe.post_data),
        "probe_headers": hidden("headers", probe.headers) or None,
        "port": task.port,
        "load_balancing_policy": task.load_balancing_policy,
    }
    return {
        "kind": task.kind,
        "min_replicas": task.scaling.min_replicas,
        "max_replicas": task.scaling.max_replicas,
        # This comes from the task as written, since the normal form drops it for a fixed size.
        "target_qps_per_replica": value_at(written, _TARGET),
        **(serving if task.kind == "service" else dict.fromkeys(serving)),
        "tls": task.tls is not None,
        "num_nodes": task.num_nodes,
        "env_names": sorted(present(as_map(written.get("envs")))),
        "secret_names": sorted({*task.secrets, *task.secret_references}),
    }
