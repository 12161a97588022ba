"""What each kind of controller can do. Known from the address alone, so a preview needs no call."""

import dataclasses

from pulumi_skyserve import task as tasks
from pulumi_skyserve.model import portability
from pulumi_skyserve.model.address import Address


@dataclasses.dataclass(frozen=True)
class Abilities:
    """Every controller can create, upload and give logs. These are the differences."""

    #: It launches machines, so GPUs, spot, images, buckets and volumes mean something.
    provisions: bool
    #: It keeps replicas across a version even when the task has a workdir or mounts.
    keeps_replicas_with_files: bool
    #: It keeps a retired version's files, so any task can be rolled back.
    keeps_content: bool
    #: It runs checks and settling before a new replica gets traffic.
    checks_before_routing: bool
    #: It applies a changed `num_overprovision`.
    updates_overprovision: bool
    #: It can change a service's mark without making a version.
    rewrites_mark: bool
    #: It lets a worker finish its job before an update replaces it.
    drains_workers: bool
    #: It can terminate one worker of a pool.
    terminates_workers: bool
    #: It counts requests and measures replicas.
    traffic_metrics: bool
    #: It tells apart names that differ only in case, or in `-`, `_` and `.`.
    exact_names: bool
    #: How long its load balancer can lag behind its status.
    routing_lag_seconds: float
    #: The time for machines and `setup` that a rollout's default timeout allows.
    provision_seconds: float
    #: How long a teardown may take.
    teardown_seconds: float


LOCAL = Abilities(
    provisions=False,
    keeps_replicas_with_files=True,
    keeps_content=True,
    checks_before_routing=True,
    updates_overprovision=True,
    rewrites_mark=True,
    drains_workers=True,
    terminates_workers=True,
    traffic_metrics=True,
    exact_names=True,
    routing_lag_seconds=0,
    provision_seconds=600,
    teardown_seconds=120,
)
SKYLET = Abilities(
    provisions=True,
    keeps_replicas_with_files=False,
    keeps_content=False,
    checks_before_routing=False,
    updates_overprovision=False,
    rewrites_mark=True,
    drains_workers=False,
    terminates_workers=False,
    traffic_metrics=False,
    exact_names=False,
    routing_lag_seconds=25,
    provision_seconds=1800,
    teardown_seconds=1200,
)
API_SERVER = dataclasses.replace(SKYLET, rewrites_mark=False)


def of(address: Address) -> Abilities:
    if address.scheme == "local":
        return LOCAL
    return SKYLET if address.scheme in ("grpc", "ssh") else API_SERVER


def refusal(task: tasks.Task, address: Address) -> str | None:
    """Say why this controller can't run the task, and which can; None if it can."""
    if address.scheme == "local":
        return portability.beyond_one_machine(task)
    if address.scheme in ("grpc", "ssh"):
        return portability.beyond_skylet(task)
    return None
