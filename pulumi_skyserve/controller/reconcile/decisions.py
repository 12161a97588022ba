"""Deciding which replicas to launch, route to and retire. This module does no I/O."""

import dataclasses
from collections.abc import Sequence

from pulumi_skyserve.model import statuses


@dataclasses.dataclass(frozen=True)
class LiveReplica:
    """What a decision needs to know about a replica that has not ended."""

    replica_id: int
    version: int
    status: str
    #: True if it runs the desired version's scripts and files, even under an older version number.
    matches: bool
    routed: bool = False
    #: True for a worker that is running a job.
    busy: bool = False


@dataclasses.dataclass(frozen=True)
class Desired:
    """What a service should be running."""

    version: int
    count: int
    blue_green: bool = False
    #: If true, nothing is launched, and the serving replicas are left alone.
    blocked: bool = False
    #: If true, the version has failed for good, so even its replicas that are starting are retired.
    abandoned: bool = False
    #: How many old replicas may go before new ones are ready. Above 0, no extra one is launched.
    max_unavailable: int = 0
    #: A held version launches only `count` replicas. This is its count once it is released.
    full_count: int = 0


@dataclasses.dataclass(frozen=True)
class Actions:
    launch: int = 0
    route: Sequence[int] = ()
    retire: Sequence[int] = ()
    #: True when the desired version has all of its replicas ready, and no other version serves.
    complete: bool = False


def decide(
    replicas: Sequence[LiveReplica], desired: Desired, leaving: int = 0, superseded: int = 0
) -> Actions:
    """Return the next actions.

    `leaving` counts the ended replicas whose processes remain, and `superseded` those of them that
    belong to an earlier version, and either never got traffic or were retired a moment ago.
    """
    ordered = sorted(replicas, key=_first_to_go)
    # A replica that was superseded before it ever got traffic can go at once.
    retire = [r for r in ordered if not r.routed and (desired.abandoned or not r.matches)]
    if desired.blocked:
        return Actions(retire=_ids(retire))

    # Their successors wait until they have gone, or versions in quick succession would pile up.
    must_wait = bool(retire or superseded)

    new = [r for r in ordered if r.matches]
    if all(r.version == desired.version for r in new):
        surplus = [r for r in new if not r.busy][: max(0, len(new) - desired.count)]
        retire += surplus
        new = [r for r in new if r not in surplus]
    ready = [r for r in new if r.status == statuses.READY and r.version == desired.version]
    missing = max(0, desired.count - len(ready))

    old = [r for r in ordered if not r.matches and r.routed]
    old_serves = any(r.status == statuses.READY for r in old)
    awaiting_switch = desired.blue_green and missing > 0 and old_serves
    launch = desired.count - len(new)
    if desired.max_unavailable:
        full_count = max(desired.count, desired.full_count)
        keep = max(0, full_count - len(ready) - desired.max_unavailable)
        retire += old[: max(0, len(old) - keep)]
        launch = min(launch, full_count - len(replicas) - leaving)
    elif not awaiting_switch and (ready or not missing):
        # A rolling update keeps an old replica for each missing new one. Blue-green keeps none.
        keep = 0 if desired.blue_green else missing
        retire += old[: max(0, len(old) - keep)]
    return Actions(
        launch=0 if must_wait else max(0, launch),
        route=() if awaiting_switch else _ids([r for r in ready if not r.routed]),
        retire=_ids(retire),
        complete=bool(ready) and not missing,
    )


def backoff_seconds(failures: int) -> float:
    """Return how long to wait before a launch, after this many failures in a row."""
    if failures <= 1:
        return 0.0
    return min(60.0, 2.0 ** min(failures - 2, 6))


def _first_to_go(replica: LiveReplica) -> tuple[int, bool, int, int]:
    rank = statuses.REPLICA_LIVE.index(replica.status)
    return rank, replica.busy, replica.version, -replica.replica_id


def _ids(replicas: Sequence[LiveReplica]) -> list[int]:
    return [replica.replica_id for replica in replicas]
