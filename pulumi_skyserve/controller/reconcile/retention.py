"""Deciding which ended replicas and old versions a service can forget. This module does no I/O."""

from collections.abc import Iterable, Mapping

from pulumi_skyserve.controller.reconcile.replica import Replica
from pulumi_skyserve.controller.store.stored_version import Version
from pulumi_skyserve.model import statuses

#: The newest versions are kept for rollbacks, besides those in use and the last two that served.
_KEPT_VERSIONS = 3
_KEPT_FAILURES = 3


def stale_replicas(replicas: Iterable[Replica], current: Version, failing: bool) -> list[Replica]:
    """Return the ended replicas, except for the last few failures that still explain something."""
    ended = [replica for replica in replicas if replica.gone.is_set()]
    failures = [replica for replica in ended if replica.record.status != statuses.SHUTTING_DOWN]
    if current.record.proven:
        failures = [replica for replica in failures if failing and replica.version is current]
    return [replica for replica in ended if replica not in failures[-_KEPT_FAILURES:]]


def unused_versions(versions: Mapping[int, Version], replicas: Iterable[Replica]) -> set[int]:
    numbers = sorted(versions)
    proven = [number for number in numbers if versions[number].record.proven]
    in_use = [replica.record.version for replica in replicas]
    return set(numbers) - {*numbers[-_KEPT_VERSIONS:], *proven[-2:], *in_use}
