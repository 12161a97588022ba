"""Whether to hold a version back, and what its held replicas have shown. It does no I/O."""

import dataclasses
from collections.abc import Iterable, Mapping

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.rollout import conditions
from pulumi_skyserve.lifecycle.rollout.conditions import Done, Failed, Goal, Waiting
from pulumi_skyserve.model import effects, hold, statuses
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot


def count(desired: Desired, wanted: int) -> int:
    """How many replicas a hold launches, of the `wanted`. 0 means that there is no hold."""
    options, scaling = desired.options, desired.task.scaling
    if not options.holds or not scaling.max_replicas + scaling.num_overprovision:
        return 0
    if options.trial or not desired.keeps_replicas:  # Replicas that can't be kept are thrown away.
        wanted = 1
    return max(1, scaling.num_overprovision, min(wanted, options.max_unavailable or wanted))


def count_for_create(desired: Desired) -> int:
    """Nobody has the endpoint yet. A hold only spares machines, or gives the checks a replica."""
    scaling = desired.task.scaling
    starts_empty = not scaling.min_replicas + scaling.num_overprovision
    return count(desired, 1) if desired.options.trial or starts_empty else 0


def count_for_update(desired: Desired, live: Snapshot, passed: Iterable[tasks.Task]) -> int:
    """A task that may be serving is never held: its replicas would come under the hold's probe."""
    if effects.replica_digest(desired.task.document) in serving(live, passed):
        return 0
    return count(desired, conditions.wanted_count(live, desired.task))


def serving(live: Snapshot, passed: Iterable[tasks.Task]) -> set[str]:
    """The digests of what the serving replicas may run. `passed` are guesses at the older ones."""
    versions = {row.version for row in live.replicas if has_served(row)}
    found = [live.stored.task] if live.stored.task and live.version in versions else []
    digests: set[str] = set()
    if versions - {live.version}:
        found += passed
        digests.update(live.hold.beneath if live.hold else ())
    return digests | {effects.replica_digest(task.document) for task in found}


def lifetime(desired: Desired, live: Snapshot | None) -> float:
    """How long a held replica may last. One that an earlier run held has used some of that."""
    earlier = live.hold.seconds if live and live.hold else 0
    checks = sum(2 * (each.rounds + 1) * each.limit_seconds for each in desired.options.checks)
    return earlier + desired.timeout_seconds + desired.task.probe.initial_delay_seconds + checks


def has_served(row: ReplicaRow) -> bool:
    return row.status in (statuses.READY, statuses.NOT_READY)


def caught(seen: Snapshot, goal: Goal) -> str | None:
    """Why the hold is of no use, if an older replica has turned out to run the same task.

    SkyPilot puts such a replica under the hold's probe. The local controller gives the hold up.
    """
    if (seen.hash, seen.version) != (goal.hash, goal.version):
        return None
    for row in seen.replicas:
        if row.version == goal.version and has_served(row):
            return f"replica {row.replica_id}, which runs it, serves already"
    if hold.FAULT in (seen.rollout_error or ""):
        return "an older replica, which runs it, serves already"
    return None


def started(seen: Snapshot, goal: Goal) -> list[ReplicaRow]:
    """The held replicas that have a machine, and so can be probed."""
    rows = [row for row in seen.replicas if row.version == goal.version]
    return [row for row in rows if row.status == statuses.STARTING and row.endpoint]


@dataclasses.dataclass(frozen=True)
class Probed:
    """What the user's own probe has shown of one held replica."""

    first_at: float
    #: When it first passed.
    passed_at: float | None = None
    last_at: float = 0
    #: Why the last probe failed, if it did.
    fault: str = ""

    def after(self, fault: str, now: float) -> "Probed":
        passed_at = now if self.passed_at is None and not fault else self.passed_at
        return Probed(self.first_at, passed_at, now, fault)


def judge(
    seen: Snapshot, goal: Goal, probed: Mapping[int, Probed], settle_seconds: float
) -> Done | Waiting | Failed:
    """The controller can't tell when a held replica is ready, so this applies its rules."""
    delay, rows, settled = goal.task.probe.initial_delay_seconds, started(seen, goal), 0
    for row in rows:
        shown, label = probed[row.replica_id], f"replica {row.replica_id}"
        if shown.passed_at is not None and shown.fault:
            return Failed(f"{label} passed its probe, then relapsed: {shown.fault}", row)
        if shown.passed_at is not None:
            settled += shown.last_at - shown.passed_at >= settle_seconds
        elif shown.last_at - shown.first_at > delay:
            detail = f"no probe passed in {delay:g} s; last {shown.fault}"
            late = dataclasses.replace(row, status=statuses.FAILED_INITIAL_DELAY, detail=detail)
            return Failed(f"{label} {conditions.fate(late)}", row)
    if settled >= max(goal.held, len(rows)):
        return Done(settled)

    passing = [row for row in rows if not probed[row.replica_id].fault]
    live = [row for row in seen.replicas if row.version == goal.version and row.live]
    behind = [
        dataclasses.replace(row, detail=probed[row.replica_id].fault) if row in rows else row
        for row in live
        if row not in passing
    ]
    parts = [f"version {goal.version}, held: {len(passing)}/{goal.held} pass their probe"]
    parts += conditions.stages(behind) or ["settling" if passing else "launching"]
    crowded = any(row.status in conditions.WITHOUT_MACHINE for row in behind)
    old = any(row.live and row.version < goal.version for row in seen.replicas)
    return Waiting(", ".join(parts), next(iter(behind), None), crowded and old)
