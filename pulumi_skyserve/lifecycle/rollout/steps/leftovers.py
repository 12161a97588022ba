"""The steps that clear away replicas which an unfinished update left, and which never served."""

import dataclasses

from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.lifecycle.conditions import Done, Outcome, Waiting
from pulumi_skyserve.lifecycle.plan import hold_size, sizes
from pulumi_skyserve.lifecycle.rollout.steps.base import Progress, Rollout, Step, WaitStep
from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot


@dataclasses.dataclass(frozen=True)
class EndLeftovers(Step):
    """End them, now that a newer version keeps the controller from launching them again."""

    def is_needed(self, rollout: Rollout, progress: Progress) -> bool:
        can = rollout.controller.capabilities
        can_end = rollout.desired.kind == "service" or can.terminates_workers
        return can_end and bool(rollout.live and of(rollout, rollout.live))

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        seen, goal = rollout.controller.find(progress.seen.name, progress.seen.kind), progress.goal
        if seen is None or (seen.hash, seen.version) != (goal.hash, goal.version):
            return progress
        for row in of(rollout, seen):
            if row.version < goal.version:  # Those that the new version has kept are renumbered.
                rollout.ctx.check_cancelled()
                try:
                    rollout.controller.terminate_replica(seen.name, row.replica_id)
                except ControllerError as error:  # The controller ends it after the rollout.
                    rollout.ctx.report.progress(f"can't end replica {row.replica_id}: {error}")
        return progress


@dataclasses.dataclass(frozen=True)
class WaitGone(WaitStep):
    """Wait for machines that are shutting down, since they count against the plan's peak."""

    def is_needed(self, rollout: Rollout, progress: Progress) -> bool:
        return progress.accepted is not None or bool(_leaving(progress.seen))

    def condition(self, rollout: Rollout, progress: Progress) -> Outcome:
        count = _leaving(progress.seen)
        limit = min(rollout.desired.capabilities.teardown_seconds, rollout.desired.timeout_seconds)
        left = progress.step_began + limit - progress.waited
        if not count or left <= 0:  # One that is stuck must not block every later update.
            return Done()
        going = sizes.counted(count, sizes.noun(rollout.desired.task))
        return Waiting(f"waiting for {going} to go", recheck_seconds=left, can_time_out=False)


def of(rollout: Rollout, seen: Snapshot) -> list[ReplicaRow]:
    stable = rollout.revisions.stable
    if rollout.revisions.pending is None:
        return []
    later = [row for row in seen.replicas if row.version > (stable.last_version if stable else 0)]
    return [row for row in later if row.live and not hold_size.has_served(row)]


def _leaving(seen: Snapshot) -> int:
    return sum(row.status == statuses.SHUTTING_DOWN for row in seen.replicas)
