"""Each resource's arguments, declared once: their types, meanings, and the task keys they set."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

import pydantic
from pydantic import Field, SkipValidation

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.desired import DEFAULT_SETTLE_SECONDS
from pulumi_skyserve.lifecycle.ownership import importing
from pulumi_skyserve.model import effects
from pulumi_skyserve.task.errors import nearest, spell


class Sets:
    """Marks an argument as part of the task, which the task's own parser checks."""

    def __init__(self, *keys: str) -> None:
        self.keys: tuple[tasks.Key, ...] = tuple(tuple(key.split(".")) for key in keys)


@dataclasses.dataclass(frozen=True)
class Secret:
    """Marks an argument that is always stored encrypted."""


_SIZE = Sets("service.replicas", "service.replica_policy")
Map = SkipValidation[dict[str, Any] | None]
Count = SkipValidation[int | None]
Text = SkipValidation[str | None]
Seconds = Annotated[float, Field(allow_inf_nan=False, le=7 * 24 * 3600)]


class Model(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        extra="forbid", strict=True, defer_build=True, use_attribute_docstrings=True
    )


class CheckArguments(Model):
    """A request that a new version must pass."""

    path: str = Field("/", pattern="^/")
    """The path and query to request."""
    post_data: Any = None
    """A JSON body, which makes the request a POST. A string is read as JSON."""
    headers: Annotated[dict[str, str], Secret()] = {}
    """The request's headers."""
    status: int = Field(200, ge=100, le=599)
    """The status that the reply must have."""
    contains: str | None = None
    """Text that the reply's body must hold."""


class FleetArguments(Model):
    """What a service and a pool have in common."""

    task_file: str | None = None
    """A SkyPilot task file. The other arguments override it."""
    setup: Annotated[Text, Sets("setup")] = None
    """The shell script that prepares a replica."""
    run: Annotated[Text, Sets("run")] = None
    """The shell script that serves. A pool ignores it."""
    workdir: Annotated[SkipValidation[str | dict[str, str] | None], Sets("workdir")] = None
    """A folder to copy to each replica, or a git repository as `{url, ref}`."""
    envs: Annotated[SkipValidation[dict[str, str] | None], Sets("envs")] = None
    """Environment variables, merged into the file's."""
    secrets: Annotated[SkipValidation[dict[str, str] | None], Sets("secrets"), Secret()] = None
    """Environment variables that are encrypted in the state and kept out of logs."""
    resources: Annotated[Map, Sets("resources")] = None
    """SkyPilot's `resources`, such as `accelerators` and `infra`, merged into the file's."""
    file_mounts: Annotated[Map, Sets("file_mounts")] = None
    """Destinations on the replica, each with a path, a bucket URL or a storage map."""
    num_nodes: Annotated[Count, Sets("num_nodes")] = None
    """Machines for each replica."""

    name: str | None = None
    """The name on the controller. By default, the resource's name and a short suffix."""
    controller: str | None = None
    """`local`, `grpc://host:port`, `ssh://host` or `https://host`. By default, the stack's."""
    triggers: Any = None
    """Any values. A change replaces the replicas."""
    update_mode: Literal["auto", "rolling", "blue_green"] = "auto"
    """How replicas are replaced. `auto` picks blue-green when old and new should not mix."""
    on_failure: Literal["rollback", "keep"] = "rollback"
    """What a failed update does with the new version."""
    timeout_seconds: Annotated[Seconds, Field(gt=0)] | None = None
    """How long a rollout may take. By default, the probe's initial delay plus time to provision."""
    settle_seconds: Annotated[Seconds, Field(ge=0)] = DEFAULT_SETTLE_SECONDS
    """How long the new version must stay ready before the rollout counts."""
    wait: bool = True
    """False returns as soon as the controller has accepted a version."""
    adopt: bool = False
    """Take over a live service or pool of this name that no stack owns."""
    purge: bool = False
    """On delete, erase the records of one that has failed or is stuck."""


class ServiceArguments(FleetArguments):
    """Replicas of a model server behind one endpoint."""

    readiness_probe: Annotated[
        SkipValidation[str | dict[str, Any] | None], Sets("service.readiness_probe")
    ] = None
    """A path, or a map with `path`, `initial_delay_seconds`, `post_data`, `headers` and more."""
    replicas: Annotated[Count, _SIZE] = None
    """A fixed number of replicas. It displaces the file's `replica_policy`."""
    replica_policy: Annotated[Map, _SIZE] = None
    """Autoscaling: `min_replicas`, `max_replicas`, `target_qps_per_replica` and more."""
    ports: Annotated[SkipValidation[int | str | None], Sets("service.ports", "resources.ports")] = (
        None
    )
    """The port that replicas serve on."""
    load_balancing_policy: Annotated[Text, Sets("service.load_balancing_policy")] = None
    """`least_load` (the default), `round_robin` or `instance_aware_least_load`."""
    load_balancer: Annotated[Map, Sets("service.load_balancer")] = None
    """The load balancer's `stream_timeout_seconds`."""
    tls: Annotated[SkipValidation[dict[str, str] | None], Sets("service.tls")] = None
    """The paths of the endpoint's `keyfile` and `certfile`."""
    checks: list[CheckArguments] = []
    """Requests that a new version must pass."""


class PoolArguments(FleetArguments):
    """Workers that are set up once, and then run jobs."""

    workers: Annotated[Count, Sets("pool")] = None
    """A fixed number of workers."""
    min_workers: Annotated[Count, Sets("pool")] = None
    """The fewest workers, when the pool scales by its queue."""
    max_workers: Annotated[Count, Sets("pool")] = None
    """The most workers. Setting it turns scaling on."""


class ReplicaArguments(Model):
    """Takes charge of one live replica of a service, so that it can be recycled."""

    service: str
    """The service's name on its controller."""
    controller: str | None = None
    """The service's controller. By default, the stack's."""
    replica_id: int | None = Field(None, ge=1)
    """The replica to attach to. By default, a ready one that is not in `taken`."""
    taken: list[int] = []
    """The `replica_id` outputs of the stack's earlier `Replica`s of this service."""
    triggers: Any = None
    """Any values. A change terminates the replica and waits for its successor."""
    purge: bool = False
    """On delete, also erase the record of a replica that has failed."""


M = TypeVar("M", bound=Model)


def task_keys(model: type[Model]) -> dict[str, tuple[tasks.Key, ...]]:
    """The arguments that are merged into the task, with the keys that each one sets."""
    return {
        name: mark.keys
        for name, field in model.model_fields.items()
        for mark in field.metadata
        if isinstance(mark, Sets)
    }


def reach(model: type[Model], name: str) -> tuple[tasks.Key, ...]:
    """Every key of the task that an argument can change."""
    others: dict[str, tuple[tasks.Key, ...]] = {"task_file": ((),), "triggers": (effects.TRIGGERS,)}
    return (task_keys(model) | others).get(name, ())


def validate(model: type[M], given: Mapping[str, Any]) -> M:
    """Errors name the argument and never quote its value."""
    for key, _ in importing.references(given):
        raise SkyServeError(
            f"{spell(key)}: only the plugin fills in a `[skyserve:secrets.…]` reference. Import "
            "`pulumi_skyserve.native`, or pass the value with `Config().require_secret`."
        )
    try:
        return model.model_validate(given)
    except pydantic.ValidationError as invalid:
        error = invalid.errors()[0]
    key = tuple(map(str, error["loc"]))
    if error["type"] != "extra_forbidden":
        raise SkyServeError(f"{spell(key)}: {error['msg'].replace('Input should', 'should')}.")
    known = (CheckArguments if len(key) > 1 else model).model_fields
    guess = nearest(key[-1], known)
    fix = f"Did you mean `{guess}`?" if guess else "Remove it."
    raise SkyServeError(f"{spell(key)}: is not an argument of this resource. {fix}")
