"""What the schema needs besides the arguments' models: the outputs, and nested keys' meanings."""

import pydantic

from pulumi_skyserve.resources.arguments import Model
from pulumi_skyserve.task.normal import sections
from pulumi_skyserve.task.validation import keys

#: The arguments whose map is a section of the task format, with what each of its keys means.
SECTIONS: dict[str, tuple[type[pydantic.BaseModel], dict[str, str]]] = {
    "readiness_probe": (
        keys.ReadinessProbe,
        {
            "path": "The path that a ready replica answers with 200.",
            "initial_delay_seconds": "How long a new replica may take to become ready.",
            "timeout_seconds": "How long one probe may take.",
            "endpoint_probe_interval_seconds": "The time between probes.",
            "consecutive_failure_threshold_timeout": (
                "How many seconds a replica that was ready may keep failing before it is replaced."
            ),
            "post_data": "A JSON body, which makes the probe a POST. A string is read as JSON.",
            "headers": "The probe's headers.",
        },
    ),
    "replica_policy": (
        keys.ReplicaPolicy,
        {
            "min_replicas": "The fewest replicas.",
            "max_replicas": "The most replicas. By default, `min_replicas`.",
            "target_qps_per_replica": (
                "The requests per second that one replica should take, or a map by accelerator."
            ),
            "upscale_delay_seconds": "How long the load must stay high before replicas are added.",
            "downscale_delay_seconds": "How long it must stay low before replicas are removed.",
            "num_overprovision": "Spare replicas, on top of what the load needs.",
            "base_ondemand_fallback_replicas": "How many replicas never use spot machines.",
            "dynamic_ondemand_fallback": "Stand in on-demand replicas for missing spot ones.",
            "spot_placer": "`dynamic_fallback` spreads spot replicas away from preemptions.",
        },
    ),
    "load_balancer": (
        keys.LoadBalancer,
        {"stream_timeout_seconds": "How long the load balancer waits on a replica's reply."},
    ),
    "tls": (
        keys.Tls,
        {"keyfile": "The path of the private key.", "certfile": "The path of the certificate."},
    ),
    "workdir": (
        keys.GitWorkdir,
        {"url": "The repository to clone.", "ref": "A branch, a tag or a commit."},
    ),
}
#: The task format applies these itself, so they are described and never filled in by an SDK.
SECTION_DEFAULTS = sections.PROBE_DEFAULTS | sections.DELAY_DEFAULTS | sections.BALANCER_DEFAULTS


class ReplicaInfo(Model):
    """One replica of a service, or one worker of a pool."""

    replica_id: int
    """Its number, which is never used again."""
    version: int
    """The version that it runs."""
    status: str
    """SkyServe's word for its state, such as `STARTING` or `READY`."""
    endpoint: str | None = None
    """Its own URL, once it has one."""


class FleetOutputs(Model):
    name: str
    """The name on the controller."""
    controller: str
    """The address of the controller that runs it."""
    status: str
    """SkyServe's word for its state, such as `READY`."""
    version: int
    """The newest version."""
    active_versions: list[int]
    """The versions that take traffic or jobs."""
    replica_info: list[ReplicaInfo]
    """Its replicas or workers, as last seen."""


class ServiceOutputs(FleetOutputs):
    endpoint: str
    """The load balancer's URL, with its scheme."""
    ready_replicas: int
    """How many replicas were ready when last seen."""


class PoolOutputs(FleetOutputs):
    ready_workers: int
    """How many workers were ready when last seen."""
