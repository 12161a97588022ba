"""What a change to each key of a task does to a running service."""

import enum
import hashlib

from pulumi_skyserve.task.document import Document, Key, canonical, changed_keys, replaced, value_at
from pulumi_skyserve.task.views import Task

#: A digest of a resource's `triggers`. It lies outside `service`, so it replaces replicas.
TRIGGERS = ("_metadata", "pulumi_skyserve_triggers")
#: The task's list of its pins, and the variables that give replicas their model and its commit.
PINS = ("_metadata", "pulumi_skyserve_pins")
MODEL: tuple[Key, Key] = (("envs", "SKYSERVE_MODEL"), ("envs", "SKYSERVE_MODEL_REVISION"))
PORT = ("service", "ports")
#: SkyServe reads these when it creates the load balancer, and never again.
FIXED = ("tls", "load_balancing_policy", "load_balancer")


class Effect(enum.IntEnum):
    KEEP_REPLICAS = 1
    REPLACE_REPLICAS = 2
    REPLACE_SERVICE = 3


def of(key: Key) -> Effect:
    if key[:1] not in (("service",), ("pool",)) or key == PORT:
        return Effect.REPLACE_REPLICAS
    fixed = key[0] == "service" and len(key) > 1 and key[1] in FIXED
    return Effect.REPLACE_SERVICE if fixed else Effect.KEEP_REPLICAS


def fixed_changes(old: Document, new: Document) -> list[str]:
    """Return the changed settings that can be applied only by replacing the service."""
    keys = changed_keys(old, new)
    return sorted({key[1] for key in keys if of(key) is Effect.REPLACE_SERVICE})


def autoscaler_lost(old: Task, new: Task) -> str | None:
    """Name the autoscaler feature that the new task turns off, if SkyPilot can't do that.

    SkyPilot never swaps an autoscaler for its base class, and the plain one is the base of both
    others. It stores such an update, which then fails and leaves the old autoscaler running.
    """
    return None if _special_autoscaler(new) else _special_autoscaler(old)


def _special_autoscaler(task: Task) -> str | None:
    scaling = task.scaling
    if scaling.base_on_demand or scaling.dynamic_on_demand:
        return "on-demand fallback"
    by_gpu = isinstance(scaling.target_qps_per_replica, dict)
    return "a target_qps_per_replica for each GPU" if by_gpu else None


def replica_part(document: Document) -> Document:
    """Return the keys that affect a replica. Two tasks that agree on them can share replicas."""
    rest = {name: value for name, value in document.items() if name not in ("service", "pool")}
    return {**rest, "service": {"ports": value_at(document, PORT)}}


def replica_digest(document: Document) -> str:
    return hashlib.sha256(canonical(replica_part(document)).encode()).hexdigest()[:16]


def with_triggers(document: Document, digest: str | None) -> Document:
    """The document with this digest of triggers; unchanged if there is none."""
    result: Document = replaced(document, TRIGGERS, digest) if digest else document
    return result


def without_triggers(document: Document) -> Document:
    return without_metadata(document, TRIGGERS)


def without_metadata(document: Document, key: Key) -> Document:
    rest = {name: value for name, value in document.items() if name != key[0]}
    metadata = {k: v for k, v in document.get(key[0], {}).items() if k != key[1]}
    return {**rest, key[0]: metadata} if metadata else rest


def same_probe(one: Task, other: Task) -> bool:
    """Whether the two tasks' readiness probes send the same request."""
    first, second = ((t.probe.path, t.probe.post_data, t.probe.headers) for t in (one, other))
    return first == second


def same_replicas(one: Task, other: Task) -> bool:
    """Whether a replica of one task can be kept for the other."""
    return replica_part(one.document) == replica_part(other.document)
