"""Which replicas to launch, route to and retire. Pure."""

import dataclasses
from collections.abc import Sequence

from pulumi_skyserve.model import statuses


@dataclasses.dataclass(frozen=True)
class Member:
    """A live replica."""

    replica_id: int
    version: int
    status: str
    #: It runs what the goal's version would run. If its number is older, it awaits promotion.
    matches: bool
    routed: bool = False
    #: A worker with a job.
    busy: bool = False


@dataclasses.dataclass(frozen=True)
class Goal:
    version: int
    count: int
    blue_green: bool = False
    #: Launch nothing, and leave the serving replicas alone.
    blocked: bool = False
    #: The version is given up, so even its replicas that are still starting go.
    abandoned: bool = False


@dataclasses.dataclass(frozen=True)
class Steps:
    launch: int = 0
    route: Sequence[int] = ()
    retire: Sequence[int] = ()
    #: The goal's version alone serves, in full.
    complete: bool = False


def decide(members: Sequence[Member], goal: Goal) -> Steps:
    ordered = sorted(members, key=_first_to_go)
    # What was superseded before it ever served has nothing to hand over.
    retire = [m for m in ordered if not m.routed and (goal.abandoned or not m.matches)]
    if goal.blocked:
        return Steps(retire=_ids(retire))

    new = [m for m in ordered if m.matches]
    if all(m.version == goal.version for m in new):
        surplus = [m for m in new if not m.busy][: max(0, len(new) - goal.count)]
        retire += surplus
        new = [m for m in new if m not in surplus]
    ready = [m for m in new if m.status == statuses.READY and m.version == goal.version]
    missing = max(0, goal.count - len(ready))

    old = [m for m in ordered if not m.matches and m.routed]
    old_serves = any(m.status == statuses.READY for m in old)
    holding = goal.blue_green and missing > 0 and old_serves
    if not holding and (ready or not missing):
        # Rolling keeps an old replica for each new one that is missing; a switch keeps none.
        keep = 0 if goal.blue_green else missing
        retire += old[: max(0, len(old) - keep)]
    return Steps(
        launch=max(0, goal.count - len(new)),
        route=() if holding else _ids([m for m in ready if not m.routed]),
        retire=_ids(retire),
        complete=bool(ready) and not missing,
    )


def backoff_seconds(failures: int) -> float:
    """How long to wait before a launch, after this many failures in a row."""
    return 0.0 if failures <= 1 else min(60.0, 2.0 ** min(failures - 2, 6))


def _first_to_go(member: Member) -> tuple[int, bool, int, int]:
    rank = statuses.REPLICA_LIVE.index(member.status)
    return rank, member.busy, member.version, -member.replica_id


def _ids(members: Sequence[Member]) -> list[int]:
    return [member.replica_id for member in members]
