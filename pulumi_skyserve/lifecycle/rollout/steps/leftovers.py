"""The steps that clear away replicas which an unfinished update left, and which never served."""

import dataclasses

from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.lifecycle.conditions import Done, Outcome, Waiting
from pulumi_skyserve.lifecycle.plan import sizes, unfinished
from pulumi_skyserve.lifecycle.rollout.steps.base import Progress, Rollout, Step, WaitStep
from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.snapshot import Snapshot


@dataclasses.dataclass(frozen=True)
class EndLeftovers(Step):
    """End them, now that a newer version keeps the controller from launching them again."""

    def is_needed(self, rollout: Rollout, progress: Progress) -> bool:
        can = rollout.controller.capabilities
        can_end = rollout.desired.kind == "service" or can.terminates_workers
        return can_end and rollout.may_have_leftovers

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        seen, goal = rollout.controller.find(progress.seen.name, progress.seen.kind), progress.goal
        if seen is None or (seen.hash, seen.version) != (goal.hash, goal.version):
            return progress
        for row in unfinished.leftovers(rollout.revisions, seen):
            if row.version < goal.version:  # Those that the new version has kept are renumbered.
                rollout.ctx.check_cancelled()
                try:
                    rollout.controller.terminate_replica(seen.name, row.replica_id)
                except ControllerError as error:  # The controller ends it after the rollout.
                    rollout.ctx.report.progress(f"can't end replica {row.replica_id}: {error}")
        return progress


@dataclasses.dataclass(frozen=True)
class WaitGone(WaitStep):
    """Wait for machines that are going or about to go, since they count against the plan's peak."""

    counts_against_timeout = False

    def is_needed(self, rollout: Rollout, progress: Progress) -> bool:
        seen = progress.seen
        return bool(progress.accepted or _shutting_down(seen) or _outdated(rollout, seen))

    def condition(self, rollout: Rollout, progress: Progress) -> Outcome:
        desired, seen, can = rollout.desired, progress.seen, rollout.desired.capabilities
        count, limit = _shutting_down(seen), can.teardown_seconds
        if not count:  # The controller needs a probe and a round of scaling to retire them.
            count = _outdated(rollout, seen)
            limit = 2 * can.lag_seconds + desired.task.probe.interval_seconds
        left = progress.step_began + min(limit, desired.timeout_seconds) - progress.waited
        if not count or left <= 0:  # One that is stuck must not block every later update.
            return Done()
        going = sizes.counted(count, sizes.noun(desired.task))
        return Waiting(f"waiting for {going} to go", recheck_seconds=left, can_time_out=False)


def _outdated(rollout: Rollout, seen: Snapshot) -> int:
    older = sum(row.live and row.version < seen.version for row in seen.replicas)
    is_retiring = older and unfinished.is_taking_over(rollout.revisions, seen, rollout.desired)
    return older if is_retiring else 0


def _shutting_down(seen: Snapshot) -> int:
    return sum(row.status == statuses.SHUTTING_DOWN for row in seen.replicas)
