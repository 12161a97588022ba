"""The metrics that follow from a controller's status. This module does no I/O."""

import collections
import contextlib
from collections.abc import Iterable

from prometheus_client.metrics_core import Metric

from pulumi_skyserve import exposition
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import machines
from pulumi_skyserve.model import hold, statuses
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot

#: Each gauge's help, and its labels after `service`.
_GAUGES = {
    "service_info": ("Fixed facts about a service or pool.", "kind", "load_balancing_policy"),
    "service_status": ("1 for the current status, 0 for the others.", "status"),
    "service_version": ("The newest version.",),
    "service_active_version": ("1 for each version that takes traffic.", "version"),
    "replicas": ("Replicas or workers, by status.", "status"),
    "replicas_ready": ("Replicas that pass their probe.",),
    "replicas_target": ("Replicas that the autoscaler wants.",),
    "replicas_updated": ("Ready replicas of the newest version.",),
    "replicas_outdated": ("Live replicas of an older version.",),
    "rollout_in_progress": ("1 while a replica is outdated, or the first is starting.",),
    "version_held": ("1 while the newest version is held back from traffic.",),
    "oldest_starting_replica_timestamp_seconds": ("When the oldest starting replica launched.",),
    "gpus_held": ("GPUs of the replicas that have a cluster.", "accelerator", "spot"),
}

#: A gauge's name, its labels after `service`, and its value.
Sample = tuple[str, tuple[str, ...], float]


def describe(snapshots: Iterable[Snapshot], provisions: bool) -> list[Metric]:
    """`provisions` says that the controller launches machines, so that replicas hold GPUs."""
    gauges = {
        name: exposition.gauge(name, text, "service", *labels)
        for name, (text, *labels) in _GAUGES.items()
    }
    for seen in snapshots:
        samples = list(_service(seen))
        if not seen.replicas_unknown:
            samples += [*_replicas(seen), *_rollout(seen)]
        for name, labels, value in [*samples, *(_gpus(seen) if provisions else ())]:
            gauges[name].add_metric([seen.name, *labels], value)
    return list(gauges.values())


def _service(seen: Snapshot) -> Iterable[Sample]:
    policy = seen.load_balancing_policy if seen.kind == "service" else None
    yield "service_info", (seen.kind, policy or ""), 1
    current = seen.status if seen.status in statuses.OF_SERVICE else statuses.UNKNOWN
    for status in (*statuses.OF_SERVICE, statuses.UNKNOWN):
        yield "service_status", (status,), status == current
    for version in sorted(set(seen.active_versions)):
        yield "service_active_version", (str(version),), 1


def _replicas(seen: Snapshot) -> Iterable[Sample]:
    counts = collections.Counter(
        row.status if row.status in statuses.OF_REPLICA else statuses.UNKNOWN
        for row in seen.replicas
    )
    for status in statuses.OF_REPLICA:
        yield "replicas", (status,), counts[status]
    yield "replicas_ready", (), counts[statuses.READY]
    if seen.target is not None:
        yield "replicas_target", (), seen.target
    if launches := [row.launched_at for row in _starting(seen) if row.launched_at]:
        yield "oldest_starting_replica_timestamp_seconds", (), min(launches)


def _rollout(seen: Snapshot) -> Iterable[Sample]:
    newest = _newest_version(seen)
    if newest:
        yield "service_version", (), newest
    outdated = sum(row.live and row.version < newest for row in seen.replicas)
    booting = seen.status == statuses.CONTROLLER_INIT or bool(_starting(seen))
    yield "replicas_updated", (), sum(row.ready and row.version >= newest for row in seen.replicas)
    yield "replicas_outdated", (), outdated
    if not seen.withheld:
        yield "version_held", (), seen.mentions(hold.HEADER)
    yield "rollout_in_progress", (), outdated > 0 or (booting and not seen.ready_count)


def _starting(seen: Snapshot) -> list[ReplicaRow]:
    return [row for row in seen.replicas if row.status in statuses.REPLICA_BOOTING]


def _newest_version(seen: Snapshot) -> int:
    """An interrupted update reserves a version number with no task. That one is skipped."""
    in_use = max([0, *seen.active_versions, *(row.version for row in seen.replicas)])
    with contextlib.suppress(SkyServeError):
        if 0 < in_use < seen.version and seen.stored.task is None:
            return in_use
    return max(in_use, seen.version)


def _gpus(seen: Snapshot) -> Iterable[Sample]:
    clusters = machines.clusters(seen, provisions=True)
    for spot in (False, True):
        held = machines.gpus(each for each in clusters if each.row.is_spot == spot)
        for name, count in held.items():
            yield "gpus_held", (name, str(spot).lower()), count
