"""What "rolled out" means, for create, update, rollback, refresh and the CLI alike.

A service's own status stays READY while any old replica answers, so we judge by the replicas. A
version is done when its desired count is ready, it alone takes traffic, and no older replica lives.
"""

import collections
import dataclasses
import math

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle import counts
from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot

WITHOUT_MACHINE = (statuses.PENDING, statuses.PROVISIONING)

#: SkyPilot retries a broken launch for ever, so we stop at this many. Lack of capacity isn't one.
_FAILED_LAUNCHES = 2

_STAGES = {
    statuses.PENDING: "waiting for capacity",
    statuses.PROVISIONING: "provisioning",
    statuses.STARTING: "starting",
    statuses.NOT_READY: "not ready",
}


@dataclasses.dataclass(frozen=True)
class Goal:
    hash: str
    version: int
    task: tasks.Task
    #: A replica that was ready and no longer is fails the rollout.
    must_stay_ready: bool = False
    #: Replicas that were unhealthy before this rollout began, and so can't fail it.
    already_unhealthy: frozenset[int] = frozenset()
    #: How many replicas the version before it wanted, if that is known.
    had: int | None = None
    #: While the version is held back from traffic, how many of its replicas are launched.
    held: int = 0
    #: How many later versions, which `scale` made, the rollout has followed to reach `version`.
    followed: int = 0

    @property
    def sent_version(self) -> int:
        return self.version - self.followed

    @classmethod
    def resuming(cls, live: Snapshot, task: tasks.Task) -> "Goal":
        """Make the goal for the newest version. Once it has served, past failures don't count."""
        served = any(row.ready and row.version == live.version for row in live.replicas)
        already_unhealthy = unhealthy(live) if served else frozenset()
        return cls(live.hash, live.version, task, already_unhealthy=already_unhealthy)


@dataclasses.dataclass(frozen=True)
class Done:
    text: str = ""
    #: How many replicas serve.
    count: int = 0
    #: Replicas that it replaced are still shutting down.
    draining: bool = False


@dataclasses.dataclass(frozen=True)
class Waiting:
    text: str
    #: The replica that is furthest behind.
    row: ReplicaRow | None = None
    #: New replicas lack machines while old ones still have theirs.
    lacks_capacity: bool = False
    #: The condition is tested again within this time, even if the service doesn't change.
    recheck_seconds: float = math.inf
    #: False while the rollout only waits for a fixed time to pass.
    can_time_out: bool = True


@dataclasses.dataclass(frozen=True)
class Failed:
    text: str
    row: ReplicaRow | None = None
    #: Whether a rollback could help.
    reversible: bool = True


Outcome = Done | Waiting | Failed
REMOVED = Failed("it was removed during the rollout", reversible=False)


@dataclasses.dataclass(frozen=True)
class ProbeHistory:
    """What the user's own probe has shown of one held replica."""

    first_at: float
    #: When it first passed.
    passed_at: float | None = None
    last_at: float = 0
    #: Why the last probe failed, if it did.
    fault: str = ""
    #: Since when every connection to it has been dropped, if the last one was.
    dropped_since: float | None = None

    def after(self, fault: str, now: float, dropped: bool = False) -> "ProbeHistory":
        passed_at = now if self.passed_at is None and not fault else self.passed_at
        since = now if self.dropped_since is None else self.dropped_since
        return ProbeHistory(self.first_at, passed_at, now, fault, since if dropped else None)


def held_rows(seen: Snapshot, goal: Goal) -> list[ReplicaRow]:
    """The held replicas that have a machine, and so can be probed."""
    rows = [row for row in seen.replicas if row.version == goal.version]
    return [row for row in rows if row.status == statuses.STARTING and row.endpoint]


def unhealthy(seen: Snapshot) -> frozenset[int]:
    return frozenset(
        r.replica_id for r in seen.replicas if r.failed or r.status == statuses.NOT_READY
    )


def following_scale(seen: Snapshot, goal: Goal) -> Goal:
    """Take a count that was set by hand during the rollout as its goal, so both take effect."""
    if seen.version <= goal.version or goal.held or seen.stored.annotation.from_program:
        return goal
    task, size = seen.stored.task, counts.size_of(goal.task.document)
    if not task or tasks.changed_keys(counts.with_size(task.document, size), goal.task.document):
        return goal
    followed = seen.version - goal.sent_version
    return dataclasses.replace(goal, version=seen.version, task=task, followed=followed)


def wanted_count(seen: Snapshot | None, task: tasks.Task) -> int:
    scaling, target = task.scaling, seen and (seen.hold.target if seen.hold else seen.target)
    target = max(scaling.min_replicas, min(scaling.max_replicas, target or 0))
    return target + scaling.num_overprovision


def rollout_status(seen: Snapshot | None, goal: Goal) -> Outcome:
    if failed_already := failure(seen, goal):
        return failed_already

    assert seen is not None
    scaling = goal.task.scaling
    wanted = wanted_count(seen, goal.task)
    new = [row for row in seen.replicas if row.version == goal.version and row.live]
    old = [row for row in seen.replicas if row.version < goal.version and row.live]
    ready = sum(row.ready for row in new)
    fixed_size = scaling.min_replicas == scaling.max_replicas and not scaling.spot_settings
    surplus = fixed_size and len(new) > wanted and any(not row.used_by for row in new)
    routed = seen.active_versions == (goal.version,) or not wanted
    has_balancer = seen.endpoint or seen.port or seen.kind == "pool"
    started = seen.status != statuses.CONTROLLER_INIT and has_balancer
    if started and ready >= wanted and routed and not old and not surplus:
        draining = any(row.status == statuses.SHUTTING_DOWN for row in seen.replicas)
        return Done(f"version {goal.version}: {ready} ready", ready, draining)

    parts = [f"version {goal.version}: {ready}/{wanted} ready"]
    behind = [row for row in new if not row.ready]
    parts += stages(behind)
    failed = [r for r in seen.replicas if r.version == goal.version and r.failed]
    if failed and ready < wanted:
        parts.append(f"{noun(seen)} {failed[-1].replica_id} {describe_status(failed[-1])}")
    if old:
        parts.append(f"{len(old)} old left")
    if surplus:
        parts.append("scaling down")
    lacks_capacity = bool(old) and any(row.status in WITHOUT_MACHINE for row in behind)
    return Waiting(", ".join(parts), next(iter(behind or failed[-1:]), None), lacks_capacity)


def stages(rows: list[ReplicaRow]) -> list[str]:
    """How many of these replicas are at each stage."""
    parts = []
    for status, count in collections.Counter(row.status for row in rows).items():
        detail = next(row.detail for row in rows if row.status == status)
        parts.append(f"{count} {_STAGES.get(status, status)}" + (f" ({detail})" if detail else ""))
    return parts


def noun(seen: Snapshot) -> str:
    return "worker" if seen.kind == "pool" else "replica"


def failure(seen: Snapshot | None, goal: Goal) -> Failed | None:
    if seen is None or seen.hash != goal.hash:
        return REMOVED
    if seen.status in statuses.PAST_SERVING:
        return Failed(f"the {seen.kind} is {seen.status}", reversible=False)
    if seen.version > goal.version and seen.stored.task is not None:
        return Failed(f"someone superseded it with version {seen.version}", reversible=False)
    for row in seen.replicas:
        if row.version != goal.version or row.replica_id in goal.already_unhealthy:
            continue
        label = f"{noun(seen)} {row.replica_id}"
        if row.status in statuses.REPLICA_FATAL:
            return Failed(f"{label} {describe_status(row)}", row)
        if goal.must_stay_ready and row.status == statuses.NOT_READY:
            return Failed(f"{label} was ready, then relapsed: it {describe_status(row)}", row)
    if seen.rollout_error and seen.version == goal.version:
        return Failed(seen.rollout_error)
    return _failed_launches(seen, goal)


def _failed_launches(seen: Snapshot, goal: Goal) -> Failed | None:
    """Fail if too many launches have failed. Each successful launch allows one more failure.

    A spot placer's failures are routine. A failed launch can also show only as a failed cleanup.
    """
    rows = [row for row in seen.replicas if row.version == goal.version]
    placed = "spot_placer" in goal.task.scaling.spot_settings
    failed = [
        row
        for row in rows
        if row.status in (statuses.FAILED_PROVISION, statuses.FAILED_CLEANUP)
        and row.replica_id not in goal.already_unhealthy
        and not (placed and row.is_spot)
    ]
    launched = sum(row.live and row.status not in WITHOUT_MACHINE for row in rows)
    if len(failed) < _FAILED_LAUNCHES + launched or launched >= wanted_count(seen, goal.task):
        return None
    why = f": {failed[0].detail}" if failed[0].detail else ""
    return Failed(f"{len(failed)} launches of a {noun(seen)} failed{why}", failed[0])


def describe_status(row: ReplicaRow) -> str:
    text = f"is {row.status}" + (f": {row.detail}" if row.detail else "")
    if row.status == statuses.FAILED_INITIAL_DELAY:
        text += ". If it was still loading, raise readiness_probe.initial_delay_seconds"
    return text
