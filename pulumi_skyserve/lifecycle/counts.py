"""Changing how many replicas a task has, and nothing else. This module does no I/O."""

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.model import effects
from pulumi_skyserve.task.document import as_map, whole, without
from pulumi_skyserve.task.normal import sections

_SIZE = ("replicas", "replica_policy")
_ON_DEMAND = "base_ondemand_fallback_replicas"
_AUTOSCALER = (*sections.SPOT_SETTINGS, "target_qps_per_replica")


def size_of(document: tasks.Document) -> tasks.Document:
    """The keys that give a task's count, or say how it autoscales."""
    if "pool" in document:
        return dict(document["pool"])
    return {name: value for name, value in as_map(document.get("service")).items() if name in _SIZE}


def with_size(document: tasks.Document, size: tasks.Document) -> tasks.Document:
    if "pool" in document:
        return {**document, "pool": size}
    return {**document, "service": {**without(as_map(document.get("service")), *_SIZE), **size}}


def scaled(task: tasks.Task, count: int, most: int | None = None) -> tasks.Task:
    """The task with this count. One that autoscales goes on doing so, from `count` upwards."""
    scaling = task.scaling
    if scaling.min_replicas == scaling.max_replicas:
        if most not in (None, count):
            raise SkyServeError(
                f"This {task.kind} has a fixed size, so --max has no meaning. Leave it out, or "
                "`apply` a task that autoscales."
            )
        most = count
    elif most is None:
        most = max(count, scaling.max_replicas)
    elif most < count:
        raise SkyServeError(f"--max must be at least the count, which is {count}.")
    if task.kind == "pool":
        pool = {**task.document["pool"], "min_workers": count, "max_workers": most}
        return tasks.Task({**task.document, "pool": whole(sections.normalise_pool(pool))})
    return _with_policy(task, _policy(task), count, most)


def awake(task: tasks.Task) -> tasks.Task:
    """The task with at least one replica."""
    return task if task.scaling.least else scaled(task, 1)


def with_autoscaler_of(task: tasks.Task, other: tasks.Task) -> tasks.Task:
    """The task with the other's kind of autoscaler, if SkyPilot can't leave that kind again."""
    if not effects.autoscaler_lost(other, task):
        return task
    kept = {name: value for name, value in _policy(other).items() if name in _AUTOSCALER}
    scaling = task.scaling
    return _with_policy(task, _policy(task) | kept, scaling.min_replicas, scaling.max_replicas)


def _policy(task: tasks.Task) -> tasks.Document:
    return as_map(task.document["service"].get("replica_policy"))


def _with_policy(task: tasks.Task, policy: tasks.Document, least: int, most: int) -> tasks.Task:
    policy = {**policy, "min_replicas": least, "max_replicas": most}
    if policy.get(_ON_DEMAND):
        policy[_ON_DEMAND] = min(policy[_ON_DEMAND], max(1, most))
    service = {**task.document["service"], "replica_policy": policy}
    normal = whole(sections.normalise_service(service, task.port))
    return tasks.Task({**task.document, "service": normal})
