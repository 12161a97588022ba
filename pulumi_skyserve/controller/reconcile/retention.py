"""Deciding which ended replicas, old versions and files a service can forget. It does no I/O."""

import contextlib
import json
from collections.abc import Iterable, Mapping

from pulumi_skyserve.controller.reconcile.replica import Replica
from pulumi_skyserve.controller.store.stored_version import Version
from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.model.revision import History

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


def named_content(*notes: str) -> set[str]:
    """Return the digests of the files of the revisions that these annotations list."""
    digests: set[str] = set()
    for note in notes:
        with contextlib.suppress(ValueError):
            digests.update(History.unpack(Annotation.from_json(json.loads(note)).history).content)
    return digests


def lasting_content(versions: Mapping[int, Version], note: str) -> set[str]:
    """Return the digests that stay until the next update, whatever becomes of the replicas."""
    numbers = sorted(versions)
    proven = [number for number in numbers if versions[number].record.proven]
    staying = (*numbers[-_KEPT_VERSIONS:], *proven[-1:])
    return named_content(note).union(*(versions[number].digests for number in staying))
