"""The arguments of a service and of a pool. Those that shape a rollout are in `model.options`."""

import dataclasses
import functools
import typing
from typing import Annotated, Any, NewType

from msgspec import Meta

from pulumi_skyserve import task as tasks
from pulumi_skyserve.model import effects
from pulumi_skyserve.model.options import Options, ServiceOptions
from pulumi_skyserve.task.document import LocalPath

#: A map whose keys the task format declares, in `task.validation.keys`.
Keys = NewType("Keys", dict[str, Any])
#: A variable's value. A Python program may also give a number or a bool.
Variable = NewType("Variable", str)


class InTask:
    """Marks an argument as the task's key of that name, which the task's own parser checks."""

    def __init__(self, also: str = "") -> None:
        #: Another key that the argument can change or displace.
        self.also = tuple(also.split(".")) if also else None


@dataclasses.dataclass(frozen=True)
class Model:
    """A model on the Hugging Face hub."""

    repo: Annotated[str, Meta(min_length=1)]
    """Its name, such as `Qwen/Qwen3-8B`. Replicas get it as `SKYSERVE_MODEL`."""
    revision: Annotated[str, Meta(min_length=1)] = "main"
    """A branch, a tag or a commit. Replicas get the commit as `SKYSERVE_MODEL_REVISION`."""


@dataclasses.dataclass(frozen=True)
class SharedInputs:
    task_file: LocalPath | None = None
    """A SkyPilot task file. The other arguments override it."""
    setup: Annotated[str | None, InTask()] = None
    """The shell script that prepares a replica."""
    run: Annotated[str | None, InTask()] = None
    """The shell script that serves. A pool ignores it."""
    workdir: Annotated[LocalPath | Keys | None, InTask()] = None
    """A folder to copy to each replica, or a git repository as `{url, ref}`."""
    envs: Annotated[dict[str, Variable] | None, InTask()] = None
    """Environment variables, merged into the file's."""
    secrets: Annotated[dict[str, Variable] | None, InTask()] = None
    """Environment variables that are encrypted in the state and kept out of logs."""
    resources: Annotated[dict[str, Any] | None, InTask()] = None
    """SkyPilot's `resources`, such as `accelerators` and `infra`, merged into the file's."""
    file_mounts: Annotated[dict[str, Any] | None, InTask()] = None
    """Destinations on the replica, each with a path, a bucket URL or a storage map."""
    num_nodes: Annotated[int | None, InTask()] = None
    """Machines for each replica."""
    name: str | None = None
    """The name on the controller. By default, the resource's name and a short suffix."""
    controller: str | None = None
    """`local`, `grpc://host:port`, `ssh://host` or `https://host`. By default, the stack's."""
    workspace: str | None = None
    """The SkyPilot workspace. By default `skyserve:workspace`, else the active one of `sky`."""
    triggers: Any = None
    """Any value. Change it to replace the replicas and to look the pins up again."""
    model: Model | None = None
    """The model that replicas load, which is pinned to a commit."""
    promoted_from: str | None = None
    """Another service's `revision`. This one uses its pins, and must have its scripts and files."""


@dataclasses.dataclass(frozen=True)
class ServiceInputs(ServiceOptions, SharedInputs):
    """Replicas of a model server behind one endpoint."""

    readiness_probe: Annotated[str | Keys | None, InTask()] = None
    """A path, or a map with `path`, `initial_delay_seconds`, `post_data`, `headers` and more."""
    replicas: Annotated[int | None, InTask(also="service.replica_policy")] = None
    """A fixed number of replicas. It displaces the file's `replica_policy`."""
    replica_policy: Annotated[Keys | None, InTask(also="service.replicas")] = None
    """Autoscaling: `min_replicas`, `max_replicas`, `target_qps_per_replica` and more."""
    ports: Annotated[int | str | None, InTask(also="resources.ports")] = None
    """The port that replicas serve on."""
    load_balancing_policy: Annotated[str | None, InTask()] = None
    """`least_load` (the default), `round_robin` or `instance_aware_least_load`."""
    load_balancer: Annotated[Keys | None, InTask()] = None
    """The load balancer's `stream_timeout_seconds`."""
    tls: Annotated[Keys | None, InTask()] = None
    """The paths of the endpoint's `keyfile` and `certfile`."""


@dataclasses.dataclass(frozen=True)
class PoolInputs(Options, SharedInputs):
    """Workers that are set up once, and then run jobs."""

    workers: Annotated[int | None, InTask(also="pool")] = None
    """A fixed number of workers."""
    min_workers: Annotated[int | None, InTask(also="pool")] = None
    """The fewest workers, when the pool scales by its queue."""
    max_workers: Annotated[int | None, InTask(also="pool")] = None
    """The most workers. Setting it turns scaling on."""


INPUTS: dict[tasks.Kind, type[ServiceInputs | PoolInputs]] = {
    "service": ServiceInputs,
    "pool": PoolInputs,
}


@functools.cache
def task_keys(kind: tasks.Kind) -> dict[str, tuple[tasks.Key, ...]]:
    """The arguments that are merged into the task. Each has its key, then any that it also sets."""
    return {
        field.name: tuple(filter(None, [tasks.key_of(kind, field.name), marker.also]))
        for field in dataclasses.fields(INPUTS[kind])
        for marker in typing.get_args(field.type)
        if isinstance(marker, InTask)
    }


def reach(kind: tasks.Kind, name: str) -> tuple[tasks.Key, ...]:
    """Every key of the task that an argument can change. The empty key is the whole task."""
    others: dict[str, tuple[tasks.Key, ...]] = {
        "task_file": ((),),
        "triggers": (effects.TRIGGERS,),
        "model": effects.MODEL,
    }
    return (task_keys(kind) | others).get(name, ())
