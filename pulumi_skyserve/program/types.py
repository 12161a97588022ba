"""The resources' classes, arguments and outputs, typed for editors. Made by `make generate`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from pulumi import Input, Output, ResourceOptions
from typing_extensions import Required, Unpack

from pulumi_skyserve.program.resource import Resource

PathInput = Input[str] | os.PathLike[str]


class ReadinessProbe(TypedDict, total=False):
    path: Input[str]
    initial_delay_seconds: Input[float]
    timeout_seconds: Input[float]
    endpoint_probe_interval_seconds: Input[float]
    consecutive_failure_threshold_timeout: Input[float]
    post_data: Any
    headers: Input[Mapping[str, Input[str]]]


class ReplicaPolicy(TypedDict, total=False):
    min_replicas: Input[int]
    max_replicas: Input[int]
    target_qps_per_replica: Any
    upscale_delay_seconds: Input[float]
    downscale_delay_seconds: Input[float]
    num_overprovision: Input[int]
    base_ondemand_fallback_replicas: Input[int]
    dynamic_ondemand_fallback: Input[bool]
    spot_placer: Input[str]


class Resources(TypedDict, total=False):
    accelerators: Any
    gpus: Any
    ports: Any
    infra: Input[str]
    cloud: Input[str]
    region: Input[str]
    zone: Input[str]
    cpus: Any
    memory: Any
    use_spot: Input[bool]
    instance_type: Input[str]
    image_id: Any
    disk_size: Any
    disk_tier: Input[str]
    network_tier: Input[str]
    local_disk: Any
    ephemeral_storage: Any
    max_hourly_cost: Input[float]
    labels: Input[Mapping[str, Input[str]]]
    accelerator_args: Input[Mapping[str, Any]]
    autostop: Any
    priority: Input[int]
    priority_class: Input[str]
    volumes: Input[Sequence[Input[Mapping[str, Any]]]]
    job_recovery: Any
    any_of: Input[Sequence[Input[Mapping[str, Any]]]]
    ordered: Input[Sequence[Input[Mapping[str, Any]]]]


class LoadBalancer(TypedDict, total=False):
    stream_timeout_seconds: Input[float]


class Tls(TypedDict, total=False):
    keyfile: Required[PathInput]
    certfile: Required[PathInput]


class Check(TypedDict, total=False):
    path: Input[str]
    post_data: Any
    headers: Input[Mapping[str, Input[str]]]
    status: Input[int]
    contains: Input[str]
    name: Input[str]
    repeat: Input[int]
    max_seconds: Input[float]
    json: Input[Mapping[str, Any]]
    same_as_live: Input[bool | Sequence[Input[str]]]
    max_slowdown: Input[float]
    command: Input[Sequence[Input[str]]]
    min_similarity: Input[float]


class Model(TypedDict, total=False):
    repo: Input[str]
    revision: Input[str]


class Affinity(TypedDict, total=False):
    header: Input[str]


class Route(TypedDict, total=False):
    model: Input[str]
    via: Input[Literal["replicas", "endpoint"]]
    priority: Input[int]
    weight: Input[int]
    backend_key: Input[str]
    wait_seconds: Input[float]
    affinity: Input[Literal["prefix"] | Affinity]


class Canary(TypedDict, total=False):
    share: Input[float]
    max_error_increase: Input[float]
    max_slowdown: Input[float]
    max_seconds: Input[float]
    undecided: Input[Literal["fail", "pass"]]


class ScheduleWindow(TypedDict, total=False):
    min_replicas: Input[int]
    days: Input[str]
    start: Input[str]
    end: Input[str]


class Scaling(TypedDict, total=False):
    target_concurrency: Input[float]
    schedule: Input[Sequence[Input[ScheduleWindow]]]
    timezone: Input[str]


class ReplicaInfo(TypedDict):
    replica_id: int
    version: int
    status: str
    endpoint: str | None


class _SharedArgs(TypedDict, total=False):
    update_mode: Input[Literal["auto", "rolling", "blue_green"]] | None
    on_failure: Input[Literal["rollback", "keep"]] | None
    timeout_seconds: Input[float] | None
    settle_seconds: Input[float] | None
    wait: Input[bool] | None
    adopt: Input[bool] | None
    purge: Input[bool] | None
    max_unavailable: Input[int] | None
    max_cost_per_hour: Input[float] | None
    max_gpus: Input[float] | None
    task_file: PathInput | None
    setup: Input[str] | None
    run: Input[str] | None
    workdir: PathInput | Input[Mapping[str, Input[str]]] | None
    envs: Input[Mapping[str, Input[str | int | float | bool]]] | None
    secrets: Input[Mapping[str, Input[str | int | float | bool]]] | None
    resources: Input[Resources | Mapping[str, Any]] | None
    file_mounts: Input[Mapping[str, Any]] | None
    num_nodes: Input[int] | None
    name: Input[str] | None
    controller: Input[str] | None
    workspace: Input[str] | None
    triggers: Any
    model: Input[Model] | None
    promoted_from: Input[str] | None


class _SharedOutputs:
    name: Output[str]
    """The name on the controller."""
    controller: Output[str]
    """The address of the controller that runs it."""
    status: Output[str]
    """SkyServe's word for its state, such as `READY`."""
    version: Output[int]
    """The newest version."""
    active_versions: Output[list[int]]
    """The versions that take traffic or jobs."""
    replica_info: Output[list[ReplicaInfo]]
    """Its replicas or workers, as last seen."""


class ServiceArgs(_SharedArgs, total=False):
    checks: Input[Sequence[Input[Check]]] | None
    trial: Input[bool] | None
    checks_run: Input[Literal["auto", "before_traffic", "after_traffic"]] | None
    gateways: Input[Sequence["GatewayOutputs | Input[str]"]] | None
    route: Input[Route] | None
    canary: Input[Canary] | None
    scaling: Input[Scaling] | None
    readiness_probe: Input[str | ReadinessProbe] | None
    replicas: Input[int] | None
    replica_policy: Input[ReplicaPolicy] | None
    ports: Input[int | str] | None
    load_balancing_policy: Input[str] | None
    load_balancer: Input[LoadBalancer] | None
    tls: Input[Tls] | None


class ServiceOutputs(_SharedOutputs):
    endpoint: Output[str]
    """The load balancer's URL, with its scheme."""
    ready_replicas: Output[int]
    """How many replicas were ready when last seen."""
    revision: Output[str | None]
    """Names the pins, scripts and files that serve, for another service's `promoted_from`."""
    cost_per_hour: Output[float | None]
    """Dollars an hour at the minimum count, as of the last update. Null if the price is unknown."""


class Service(ServiceOutputs, Resource):
    """Replicas of a model server behind one endpoint."""

    _type_name, _outputs = "Service", ServiceOutputs

    def __init__(
        self, resource_name: str, opts: ResourceOptions | None = None, **args: Unpack[ServiceArgs]
    ) -> None:
        self._declare(resource_name, args, opts)


class PoolArgs(_SharedArgs, total=False):
    workers: Input[int] | None
    min_workers: Input[int] | None
    max_workers: Input[int] | None


class PoolOutputs(_SharedOutputs):
    ready_workers: Output[int]
    """How many workers were ready when last seen."""
    revision: Output[str | None]
    """Names the pins, scripts and files that serve, for another service's `promoted_from`."""
    cost_per_hour: Output[float | None]
    """Dollars an hour at the minimum count, as of the last update. Null if the price is unknown."""


class Pool(PoolOutputs, Resource):
    """Workers that are set up once, and then run jobs."""

    _type_name, _outputs = "Pool", PoolOutputs

    def __init__(
        self, resource_name: str, opts: ResourceOptions | None = None, **args: Unpack[PoolArgs]
    ) -> None:
        self._declare(resource_name, args, opts)


class ReplicaArgs(TypedDict, total=False):
    controller: Input[str] | None
    replica_id: Input[int] | None
    triggers: Any
    purge: Input[bool] | None


class ReplicaOutputs:
    replica_id: Output[int]
    """Its number, which is never used again."""
    version: Output[int]
    """The version that it runs."""
    status: Output[str]
    """SkyServe's word for its state, such as `STARTING` or `READY`."""
    endpoint: Output[str | None]
    """Its own URL, once it has one."""


class MetricsExporterArgs(TypedDict, total=False):
    controller: Input[str] | None
    gateways: Input[Sequence["GatewayOutputs | Input[str]"]] | None
    host: Input[str] | None
    port: Input[int] | None
    gpu_sources: Input[Mapping[str, Input[str]]] | None
    run: Input[bool] | None


class MetricsExporterOutputs:
    url: Output[str]
    """The URL of `/metrics`."""
    scrape_config: Output[str]
    """A Prometheus configuration that scrapes the exporter, as YAML."""
    alert_rules: Output[str]
    """A Prometheus rule file, as YAML."""
    dashboard: Output[str]
    """A Grafana dashboard, as JSON."""
    command: Output[str]
    """A shell command that runs this exporter in the foreground."""


class GatewayArgs(TypedDict, total=False):
    host: Input[str] | None
    listen: Input[str] | None
    tls: Input[Tls] | None
    plain_http: Input[bool] | None
    credentials: Input[Mapping[str, Input[str]]] | None


class GatewayOutputs:
    url: Output[str]
    """What clients call. An OpenAI client's `base_url` is this and `/v1`."""
    address: Output[str]
    """What `gateways` takes in another stack."""


class Gateway(GatewayOutputs, Resource):
    """One lasting address, with keys and TLS, in front of any number of services."""

    _type_name, _outputs = "Gateway", GatewayOutputs

    def __init__(
        self, resource_name: str, opts: ResourceOptions | None = None, **args: Unpack[GatewayArgs]
    ) -> None:
        self._declare(resource_name, args, opts)


class ApiKeyArgs(TypedDict, total=False):
    gateways: Input[Sequence["GatewayOutputs | Input[str]"]] | None
    models: Input[Sequence[Input[str]]] | None
    requests_per_minute: Input[int] | None
    triggers: Any


class ApiKeyOutputs:
    key: Output[str]
    """The key. It is empty after an import, as a gateway keeps only its hash."""


class ApiKey(ApiKeyOutputs, Resource):
    """A key for the clients of some gateways, with the models and the rate that it may use."""

    _type_name, _outputs = "ApiKey", ApiKeyOutputs

    def __init__(
        self, resource_name: str, opts: ResourceOptions | None = None, **args: Unpack[ApiKeyArgs]
    ) -> None:
        self._declare(resource_name, args, opts)


class ProviderArgs(TypedDict, total=False):
    controller: Input[str] | None
    pool_controller: Input[str] | None
    workspace: Input[str] | None
    owner: Input[str] | None
    inline_files_kib: Input[str | int] | None
    price_catalog: Input[str] | None
    gpu_prices: Input[str | Mapping[str, float]] | None
    pin: Input[str] | None
    secrets: Input[Mapping[str, Input[str]]] | None


__all__ = [
    "Affinity",
    "ApiKey",
    "ApiKeyArgs",
    "Canary",
    "Check",
    "Gateway",
    "GatewayArgs",
    "LoadBalancer",
    "Model",
    "Pool",
    "PoolArgs",
    "ReadinessProbe",
    "ReplicaInfo",
    "ReplicaPolicy",
    "Resources",
    "Route",
    "Scaling",
    "ScheduleWindow",
    "Service",
    "ServiceArgs",
    "Tls",
]
