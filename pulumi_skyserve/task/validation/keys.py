"""The keys of a task file, each with its type and default. Rules across keys are in `rules`.

`make generate` carries a change here to `task/declared.py`, the typed classes and `schema.json`.
"""

import re
from collections.abc import Callable
from typing import Annotated, Any

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from pulumi_skyserve.task import limits, variables
from pulumi_skyserve.task.document import LocalPath, read_json
from pulumi_skyserve.task.errors import Problem, one_of
from pulumi_skyserve.task.normal import accelerators, infra, mounts, ports, quantities


def _checked(check: Callable[[Any], object]) -> AfterValidator:
    """A validator that only raises, and leaves the value alone."""

    def validate(value: Any) -> Any:
        check(value)
        return value

    return AfterValidator(validate)


def _matching(pattern: str, cause: str) -> AfterValidator:
    def check(text: str) -> None:
        if not re.fullmatch(pattern, text, re.DOTALL):
            raise ValueError(cause)

    return _checked(check)


def _choice(*choices: str, any_case: bool = False) -> AfterValidator:
    def check(word: str) -> None:
        if word not in choices and not (any_case and word.lower() in map(str.lower, choices)):
            raise ValueError(one_of(word, choices))

    return _checked(check)


def _or_short(expand: Callable[[Any], Any], *short_types: type) -> BeforeValidator:
    """Accept a short form, by checking it as the long form that it stands for."""
    return BeforeValidator(lambda value: expand(value) if isinstance(value, short_types) else value)


def _check_post_data(value: Any) -> None:
    if isinstance(value, str):
        read_json(value)
    elif not isinstance(value, dict):
        raise ValueError("must be a map, or a string of JSON.")


def _check_target(value: Any) -> None:
    for name, target in value.items() if isinstance(value, dict) else [(None, value)]:
        key = () if name is None else (name,)
        if name is not None and not re.fullmatch(r"[A-Z0-9]+(:[0-9]+)?", name):
            raise Problem(key, "must be capitals and digits, with an optional count: H100:1.")
        if type(target) not in (int, float) or target < 0:
            raise Problem(key, "must be a number, 0 or more.")


def _check_accelerators(value: Any) -> None:
    for choice in accelerators.choices(value):
        accelerators.read(choice)


def _check_one_accelerator(value: Any) -> None:
    if isinstance(value, list) or (
        isinstance(value, dict) and (len(value) > 1 or None in value.values())
    ):
        raise ValueError("must be one accelerator, such as L4:1, within `any_of` or `ordered`.")
    _check_accelerators(value)


def _check_duration(value: Any) -> None:
    if not re.fullmatch(r"0*[1-9][0-9]*[smhdwSMHDW]?", str(value)):
        raise ValueError("must be seconds above 0, or a time such as 90s, 30m or 2h.")


def _check_infra(text: str) -> None:
    cloud = infra.read(text).cloud
    if cloud is not None and cloud not in infra.CLOUDS:
        raise ValueError(f"the cloud {one_of(cloud, infra.CLOUDS)}")


def _check_secrets(value: Any) -> None:
    prefix = variables.REFERENCE_PREFIX
    if isinstance(value, list):
        for i, item in enumerate(value):
            if not (isinstance(item, str) and re.fullmatch(rf"{prefix}\S+", item)):
                raise Problem((str(i),), f"must be `{prefix}NAME`. To give values, use a map.")
        return
    if not isinstance(value, dict):
        raise ValueError(f"must be a map of names to values, or a list of `{prefix}NAME`.")
    for name, secret in value.items():
        if secret is not None and name.startswith(prefix):
            raise Problem((name,), f"a reference takes no value. Drop it, or the `{prefix}`.")
        pattern = rf"({prefix})?[\w.-]+" if secret is None else variables.NAME
        if not re.fullmatch(pattern, name):
            raise Problem((name,), _BAD_NAME)
        if secret is not None and "\0" in secret:
            raise Problem((name,), _CONTAINS_NUL)


_BAD_NAME = "is not a valid name. Use letters, digits and `_`, and no digit first."
_CONTAINS_NUL = "holds a NUL character, which no process or path can take. Remove it."

Text = Annotated[str, _matching(r"[^\x00]*", _CONTAINS_NUL)]
Path = Annotated[Text, Field(min_length=1)]
File = Annotated[LocalPath, Field(min_length=1), _matching(r"[^\x00]*", _CONTAINS_NUL)]
Count = Annotated[int, Field(ge=0, le=limits.COUNT)]
Seconds = Annotated[float, Field(ge=0)]
Name = Annotated[str, _matching(variables.NAME, _BAD_NAME)]
Header = Annotated[str, _matching(r"[^\x00\r\n]*", "holds a line break or NUL. Remove it.")]
Gigabytes = Annotated[dict[str, float], Field(max_length=1)]
Ports = Annotated[Any, _checked(ports.spans)]
Cloud = Annotated[str, _choice(*infra.CLOUDS, "k8s", any_case=True)]
AnyMap = dict[str, Any]


class Section(pydantic.BaseModel):
    """A map with a fixed set of keys. A known key that is null counts as absent."""

    model_config = pydantic.ConfigDict(strict=True, extra="forbid", defer_build=True)

    @classmethod
    def key_names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @pydantic.model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        known = cls.key_names()
        return {k: v for k, v in value.items() if v is not None or k not in known}


class ReadinessProbe(Section):
    path: Annotated[Header, _matching("/.*", "must start with a slash, as in /health.")]
    """The path that a ready replica answers with 200."""
    initial_delay_seconds: Seconds = 1200
    """How long a new replica may take to become ready."""
    timeout_seconds: Seconds = 15
    """How long one probe may take."""
    endpoint_probe_interval_seconds: Seconds = 10
    """The time between probes."""
    consecutive_failure_threshold_timeout: Seconds = 180
    """How many seconds a replica that was ready may keep failing before it is replaced."""
    post_data: Annotated[Any, _checked(_check_post_data)] = None
    """A JSON body, which makes the probe a POST. A string is read as JSON."""
    headers: dict[Header, Header] | None = None
    """The probe's headers."""


class ReplicaPolicy(Section):
    min_replicas: Count
    """The fewest replicas."""
    max_replicas: Count | None = None
    """The most replicas. By default, `min_replicas`."""
    target_qps_per_replica: Annotated[Any, _checked(_check_target)] = None
    """The requests per second that one replica should take, or a map by accelerator."""
    upscale_delay_seconds: Seconds = 300
    """How long the load must stay high before replicas are added."""
    downscale_delay_seconds: Seconds = 1200
    """How long it must stay low before replicas are removed."""
    num_overprovision: Count = 0
    """Spare replicas, on top of what the load needs."""
    base_ondemand_fallback_replicas: Count = 0
    """How many replicas never use spot machines."""
    dynamic_ondemand_fallback: bool = False
    """Stand in on-demand replicas for missing spot ones."""
    spot_placer: Annotated[str, _choice("dynamic_fallback")] | None = None
    """`dynamic_fallback` spreads spot replicas away from preemptions."""


class LoadBalancer(Section):
    stream_timeout_seconds: Seconds = 120
    """How long the load balancer waits on a replica's reply."""


class Tls(Section):
    keyfile: File
    """The path of the private key."""
    certfile: File
    """The path of the certificate."""


class Pool(Section):
    workers: Count | None = None
    min_workers: Count = 1
    max_workers: Count | None = None
    queue_length_threshold: Annotated[int, Field(ge=1)] = 1
    upscale_delay_seconds: Seconds = 300
    downscale_delay_seconds: Seconds = 1200


class Service(Section):
    readiness_probe: Annotated[ReadinessProbe | None, _or_short(lambda p: {"path": p}, str)] = None
    replicas: Count = 1
    replica_policy: ReplicaPolicy | None = None
    ports: Annotated[int, Field(ge=1, le=65535)] | None = None
    load_balancing_policy: Annotated[
        str, _choice("least_load", "round_robin", "instance_aware_least_load")
    ] = "least_load"
    load_balancer: LoadBalancer | None = None
    tls: Tls | None = None
    workers: Count | None = None
    pool: Pool | None = None


class AcceleratorArgs(Section):
    runtime_version: str | None = None
    tpu_name: str | None = None
    tpu_vm: bool | None = None
    gcp_queued_resource: bool | None = None
    multi_host: bool | None = None


class Autostop(Section):
    idle_minutes: int | None = None
    down: bool | None = None
    wait_for: str | None = None
    hook: str | None = None
    hook_timeout: int | None = None


def _idle_minutes(value: Any) -> AnyMap:
    return {} if isinstance(value, bool) else {"idle_minutes": quantities.minutes(value)}


class DockerLogin(Section):
    username: str
    password: str
    server: str


class Candidate(Section):
    accelerators: Annotated[Any, _checked(_check_one_accelerator)] = None
    gpus: Annotated[Any, _checked(_check_one_accelerator)] = None
    ports: Ports = None
    infra: Annotated[str, _checked(_check_infra)] | None = None
    cloud: Cloud | None = None
    region: str | None = None
    zone: str | None = None
    cpus: Annotated[Any, _checked(quantities.cpus)] = None
    memory: Annotated[Any, _checked(quantities.memory)] = None
    use_spot: bool = False
    instance_type: str | None = None
    image_id: Annotated[dict[str, str] | None, _or_short(lambda i: {"": i}, str)] = None
    disk_size: Annotated[Any, _checked(quantities.disk_size)] = 256
    disk_tier: (
        Annotated[str, _choice("low", "medium", "high", "ultra", "best", any_case=True)] | None
    ) = None
    network_tier: Annotated[str, _choice("standard", "best", any_case=True)] | None = None
    local_disk: Annotated[Any, _checked(quantities.local_disk)] = None
    ephemeral_storage: Any = None
    max_hourly_cost: Annotated[float, Field(gt=0)] | None = None
    labels: dict[str, str] | None = None
    accelerator_args: AcceleratorArgs | None = None
    autostop: Annotated[Autostop | None, _or_short(_idle_minutes, int, str)] = None
    priority: Annotated[int, Field(ge=-1000, le=1000)] | None = None
    priority_class: str | None = None
    volumes: list[AnyMap] | None = None
    job_recovery: Any = None
    overrides: AnyMap | None = Field(None, alias="_cluster_config_overrides")
    docker_login: DockerLogin | None = Field(None, alias="_docker_login_config")
    is_image_managed: bool | None = Field(None, alias="_is_image_managed")
    requires_fuse: bool | None = Field(False, alias="_requires_fuse")
    no_warnings: bool | None = Field(None, alias="_no_missing_accel_warnings")


class Resources(Candidate):
    accelerators: Annotated[Any, _checked(_check_accelerators)] = None
    gpus: Annotated[Any, _checked(_check_accelerators)] = None
    any_of: list[Candidate] | None = None
    ordered: list[Candidate] | None = None


class Storage(Section):
    name: str | None = None
    source: Annotated[
        Annotated[list[Path], Field(min_length=1)] | None, _or_short(lambda s: [s], str)
    ] = None
    store: Annotated[str, _choice(*mounts.STORES, any_case=True)] | None = None
    mode: Annotated[str, _choice("MOUNT", "COPY", "MOUNT_CACHED", any_case=True)] = "MOUNT"
    persistent: bool = True
    type: str | None = None
    config: AnyMap | None = None
    is_sky_managed: bool | None = Field(None, alias="_is_sky_managed")
    bucket_sub_path: str | None = Field(None, alias="_bucket_sub_path")
    force_delete: bool | None = Field(False, alias="_force_delete")


class GitWorkdir(Section):
    url: Path
    """The repository to clone."""
    ref: Text | None = None
    """A branch, a tag or a commit."""


class ManagedSecret(Section):
    mount_path: str | None = None


class Job(Section):
    wait_for_scheduling_timeout: Annotated[Any, _checked(_check_duration)] = None


def _path_or(stand_in: AnyMap, shapes: str) -> BeforeValidator:
    """Accept a path in place of a map."""

    def validate(value: Any) -> Any:
        if isinstance(value, dict):
            return value
        if not isinstance(value, str) or not value:
            raise ValueError(f"must be {shapes}.")
        if "\0" in value:
            raise ValueError(_CONTAINS_NUL)
        return stand_in

    return BeforeValidator(validate)


Mount = Annotated[Storage, _path_or({}, "a path, a bucket URL or a storage map")]
Workdir = Annotated[GitWorkdir, _path_or({"url": "."}, "a folder, or a map with `url` and `ref`")]
VolumePath = Annotated[str, _matching("[/~].*", "must start with `/` or `~`.")]
Volume = Annotated[AnyMap, _path_or({}, "a volume's name, or a map")]
Reference = Annotated[
    dict[str, ManagedSecret], Field(max_length=1), _or_short(lambda name: {name: {}}, str)
]


class TaskFile(Section):
    service: Service | None = None
    pool: Pool | None = None
    name: str | None = None
    resources: Resources | None = None
    num_nodes: Annotated[int, Field(ge=1, le=limits.COUNT)] = 1
    job: Job | None = None
    setup: Text | None = None
    run: Text | None = None
    envs: dict[Name, Text | None] | None = None
    secrets: Annotated[Any, _checked(_check_secrets)] = None
    managed_secrets: list[Reference] | None = None
    workdir: Workdir | None = None
    file_mounts: dict[Path, Mount] | None = None
    volumes: dict[VolumePath, Volume] | None = None
    config: AnyMap | None = None
    api_server_access: bool = True
    event_callback: str | None = None
    inputs: Gigabytes | None = None
    outputs: Gigabytes | None = None
    volume_mounts: list[AnyMap] | None = None
    file_mounts_mapping: AnyMap | None = None
    metadata: AnyMap | None = Field(None, alias="_metadata")
    user_yaml: str | None = Field(None, alias="_user_specified_yaml")
