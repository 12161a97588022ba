"""The machines that a service's replicas have now: their GPUs, and what they cost."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterable

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot
from pulumi_skyserve.pricing.prices import Prices
from pulumi_skyserve.task.document import present
from pulumi_skyserve.task.normal import accelerators

#: SkyPilot describes a cluster as `2x[spot](gpus=A100:8, cpus=96, p4d.24xlarge, disk=256)`. Text of
#: any other shape means that the machines are unknown, not that they have no GPUs.
_CLUSTER = re.compile(r"([0-9]{1,9})x(?:\[spot\])?\(((?:gpus|cpus|mem|disk)=[^)]*)")
#: Kubernetes and Slurm have no instance type, and a short description may cut one off with dots.
_INSTANCE_TYPE = re.compile(r"\w+([.-]\w+)*")


@dataclasses.dataclass(frozen=True)
class Cluster:
    """The machines of one replica."""

    row: ReplicaRow
    #: A task whose resources are those machines, or include them. None if they are unknown.
    task: tasks.Task | None

    @property
    def gpus(self) -> tuple[str, float] | None:
        """The GPUs' name and their count across all nodes. None if absent or uncertain."""
        task = self.task
        if task is None or len(task.accelerators) != 1:
            return None
        if not all(candidate.get("accelerators") for candidate in task.candidates):
            return None
        ((name, number),) = task.accelerators
        return name, number * task.num_nodes

    def dollars(self, prices: Prices) -> float | None:
        """An hour's price, if it is known."""
        likely = prices.quote(self.task, self.row.is_spot).likely if self.task else None
        return None if self.task is None or likely is None else likely * self.task.num_nodes


def clusters(seen: Snapshot, provisions: bool) -> list[Cluster]:
    """List the replicas that have machines. Undescribed ones are taken from the newest task."""

    @functools.cache
    def newest() -> tasks.Task | None:
        with contextlib.suppress(SkyServeError):
            return seen.stored.task
        return None

    found = []
    for row in seen.replicas:
        if described := _described(row):
            found.append(Cluster(row, described))
        elif row.has_machines(provisions):
            found.append(Cluster(row, newest() if row.version == seen.version else None))
    return found


def billed(seen: Snapshot, prices: Prices) -> list[Cluster]:
    """List the clusters that cost money. Locally, only GPUs that the user has priced do."""
    if not prices.rented and not prices.own:
        return []
    found = clusters(seen, prices.rented)
    applies = prices.rented or any(each.task and prices.applies_to(each.task) for each in found)
    return found if applies else []


def gpus(found: Iterable[Cluster]) -> dict[str, float]:
    counts: dict[str, float] = {}
    for name, number in filter(None, (cluster.gpus for cluster in found)):
        counts[name] = round(counts.get(name, 0) + number, 9)
    return counts


def _described(row: ReplicaRow) -> tasks.Task | None:
    cluster = _CLUSTER.match(row.resources)
    if cluster is None:
        return None
    words = cluster[2].split(", ")
    resources = {
        "infra": f"{row.cloud.lower()}/{row.region or '*'}" if row.cloud else None,
        "instance_type": next(filter(_INSTANCE_TYPE.fullmatch, words), None),
    }
    sizes = dict(word.partition("=")[::2] for word in words)
    if "gpus" in sizes:
        with contextlib.suppress(ValueError):
            resources["accelerators"] = str(accelerators.read(sizes["gpus"]))
    elif not resources["instance_type"]:
        resources |= {"cpus": sizes.get("cpus"), "memory": sizes.get("mem")}
    return tasks.Task({"resources": present(resources), "num_nodes": int(cluster[1])})
