"""Holding a version back from traffic, in the same way on every controller.

A load balancer routes only to ready replicas. So a held version is the user's task with a probe
that can't pass: it has a header whose value no HTTP client will send. A made-up path would not
work, as many servers answer 200 to any path. The header's value records what else was changed.
"""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import msgspec

from pulumi_skyserve import task as tasks
from pulumi_skyserve.task.document import as_map, whole, without
from pulumi_skyserve.task.normal import sections

HEADER = "X-Pulumi-Skyserve-Hold"
#: The probe error that the local controller reports for a replica of a held version.
FAULT = "held back from traffic"

_UNSENDABLE = " \n"
_SIZE = ("replicas", "replica_policy")
_DELAY, _ON_DEMAND = "initial_delay_seconds", "base_ondemand_fallback_replicas"


@dataclasses.dataclass(frozen=True)
class Hold:
    #: The autoscaler's count for the whole version, of which the hold may launch only a part.
    target: int
    #: How long a held replica lasts. The controller then ends it, as one that never got ready.
    seconds: int
    #: The user's own replica count and initial delay, which the hold overrides.
    size: dict[str, Any]
    initial_delay_seconds: float
    #: Digests of the tasks that older replicas may run. A controller shows only the newest task.
    beneath: tuple[str, ...] = ()


def holding(
    task: tasks.Task, count: int, target: int = 0, seconds: float = 0, beneath: Iterable[str] = ()
) -> tasks.Task:
    """The task with `count` replicas, overprovision included, none of which can become ready."""
    service = as_map(task.document.get("service"))
    size = {name: service[name] for name in _SIZE if name in service}
    delay = task.probe.initial_delay_seconds
    hold = Hold(target, math.ceil(seconds), size, delay, tuple(sorted(beneath)))
    headers = {**task.probe.headers, HEADER: _UNSENDABLE + msgspec.json.encode(hold).decode()}
    count = max(0, count - task.scaling.num_overprovision)
    # The rest of the policy stays, since SkyPilot can't change to another kind of autoscaler.
    policy = {**service.get("replica_policy", {}), "min_replicas": count, "max_replicas": count}
    if policy.get(_ON_DEMAND):
        policy[_ON_DEMAND] = min(policy[_ON_DEMAND], max(1, count))
    return _with(task, {"replica_policy": policy}, {"headers": headers, _DELAY: hold.seconds})


def of(task: tasks.Task) -> Hold | None:
    try:
        return msgspec.json.decode(task.probe.headers.get(HEADER, ""), type=Hold)
    except (msgspec.DecodeError, TypeError):
        return None


def released(task: tasks.Task) -> tasks.Task:
    """Undo `holding`. A task that is not held stays as it is."""
    if (hold := of(task)) is None:
        return task
    headers = without(task.probe.headers, HEADER)
    return _with(task, hold.size, {"headers": headers, _DELAY: hold.initial_delay_seconds})


def _with(task: tasks.Task, size: tasks.Document, probe: tasks.Document) -> tasks.Task:
    service = as_map(task.document.get("service"))
    probe = {**service.get("readiness_probe", {}), **probe}
    section = {**without(service, *_SIZE), **size, "readiness_probe": probe}
    normal = sections.normalise_service(section, service.get("ports"))
    return dataclasses.replace(task, document={**task.document, "service": whole(normal)})
