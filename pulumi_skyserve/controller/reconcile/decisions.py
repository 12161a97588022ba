"""Deciding which replicas to launch, route to and retire. This module does no I/O."""

import dataclasses
from collections.abc import Sequence

from pulumi_skyserve.model import statuses


@dataclasses.dataclass(frozen=True)
class Member:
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
    whole: int = 0


@dataclasses.dataclass(frozen=True)
class Steps:
    launch: int = 0
    route: Sequence[int] = ()
    retire: Sequence[int] = ()
    #: True when the desired version has all of its replicas ready, and no other version serves.
    complete: bool = False


def decide(members: Sequence[Member], desired: Desired, leaving: int = 0) -> Steps:
    """Return the next actions. `leaving` counts the ended replicas whose processes remain."""
    ordered = sorted(members, key=_first_to_go)
    # A replica that was superseded before it ever got traffic can go at once.
    retire = [m for m in ordered if not m.routed and (desired.abandoned or not m.matches)]
    if desired.blocked:
        return Steps(retire=_ids(retire))

    new = [m for m in ordered if m.matches]
    if all(m.version == desired.version for m in new):
        surplus = [m for m in new if not m.busy][: max(0, len(new) - desired.count)]
        retire += surplus
        new = [m for m in new if m not in surplus]
    ready = [m for m in new if m.status == statuses.READY and m.version == desired.version]
    missing = max(0, desired.count - len(ready))

    old = [m for m in ordered if not m.matches and m.routed]
    old_serves = any(m.status == statuses.READY for m in old)
    holding = desired.blue_green and missing > 0 and old_serves
    launch = desired.count - len(new)
    if desired.max_unavailable:
        whole = max(desired.count, desired.whole)
        keep = max(0, whole - len(ready) - desired.max_unavailable)
        retire += old[: max(0, len(old) - keep)]
        launch = min(launch, whole - len(members) - leaving)
    elif not holding and (ready or not missing):
        # A rolling update keeps an old replica for each missing new one. Blue-green keeps none.
        keep = 0 if desired.blue_green else missing
        retire += old[: max(0, len(old) - keep)]
    return Steps(
        launch=max(0, launch),
        route=() if holding else _ids([m for m in ready if not m.routed]),
        retire=_ids(retire),
        complete=bool(ready) and not missing,
    )


def backoff_seconds(failures: int) -> float:
    """Return how long to wait before a launch, after this many failures in a row."""
    if failures <= 1:
        return 0.0
    return min(60.0, 2.0 ** min(failures - 2, 6))


def _first_to_go(member: Member) -> tuple[int, bool, int, int]:
    rank = statuses.REPLICA_LIVE.index(member.status)
    return rank, member.busy, member.version, -member.replica_id


def _ids(members: Sequence[Member]) -> list[int]:
    return [member.replica_id for member in members]
