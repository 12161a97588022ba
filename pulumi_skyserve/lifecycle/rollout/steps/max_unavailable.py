"""The steps that end old replicas to make room for new ones, under `max_unavailable`.

The local controller does this by itself, in `controller/reconcile/decisions.py`.
"""

import dataclasses

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.lifecycle import conditions
from pulumi_skyserve.lifecycle.conditions import Goal, Outcome
from pulumi_skyserve.lifecycle.plan.sizes import least_ready
from pulumi_skyserve.lifecycle.rollout.steps import send
from pulumi_skyserve.lifecycle.rollout.steps.base import Progress, Rollout, WaitStep
from pulumi_skyserve.model import effects, statuses
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot, Stored


@dataclasses.dataclass(frozen=True)
class MakeRoom(WaitStep):
    """End old replicas ahead of their successors, until none is left."""

    max_unavailable: int

    def poll(self, rollout: Rollout, progress: Progress) -> Progress:
        end_old_replicas(rollout, progress, self.max_unavailable)
        return progress

    def condition(self, rollout: Rollout, progress: Progress) -> Outcome:
        if progress.seen.makes_room or not old_rows(progress.seen, progress.goal):
            return conditions.Done()
        return conditions.rollout_status(progress.seen, progress.goal)


@dataclasses.dataclass(frozen=True)
class ShrinkPool(WaitStep):
    """Roll a pool's task out with this many fewer workers, which the next step adds again.

    It makes room where a single worker can't be ended: a rolling update ends the old workers that
    are over the new count at once, and each of the others when a new one is ready.
    """

    max_unavailable: int
    #: As in `send.Update`.
    earlier: Stored | None = None

    def is_needed(self, rollout: Rollout, progress: Progress) -> bool:
        """Skip the step if the task would replace no worker."""
        live, task = progress.seen, rollout.desired.task
        mixed = any(row.version != live.version for row in live.replicas if row.live)
        return mixed or not effects.same_replicas(live.stored.task or task, task)

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        live, task = progress.seen, rollout.desired.task
        had, wanted = (conditions.wanted_count(live, t) for t in (live.stored.task or task, task))
        size = {"workers": least_ready(had, wanted, self.max_unavailable)}
        smaller = tasks.from_stored({**task.document, "pool": size})
        desired = dataclasses.replace(rollout.desired, task=smaller)
        return send.version(rollout, progress, desired, earlier=self.earlier)

    def condition(self, rollout: Rollout, progress: Progress) -> Outcome:
        return conditions.rollout_status(progress.seen, progress.goal)


def end_old_replicas(rollout: Rollout, progress: Progress, max_unavailable: int) -> None:
    """End old replicas to make room, unless the controller does so or the version has failed."""
    seen, goal = progress.seen, progress.goal
    if seen.makes_room or not old_rows(seen, goal) or conditions.failure(seen, goal):
        return
    if rollout.desired.capabilities.makes_room:
        rollout.ctx.warn_once(
            "This version was sent without max_unavailable, so more than the wanted count may "
            "be alive."
        )
    for row in to_end(seen, goal, max_unavailable):
        try:
            rollout.controller.terminate_replica(seen.name, row.replica_id)
        except ControllerError as error:  # The next snapshot shows whether it still runs.
            rollout.ctx.report.progress(f"can't end replica {row.replica_id} yet: {error}")


def old_rows(seen: Snapshot, goal: Goal) -> list[ReplicaRow]:
    return [row for row in seen.replicas if row.version < goal.version and row.live]


def to_end(seen: Snapshot, goal: Goal, max_unavailable: int) -> list[ReplicaRow]:
    """The old replicas to end now: one for each new one that lacks a machine, as far as allowed."""
    wanted = conditions.wanted_count(seen, goal.task)
    new = [row for row in seen.replicas if row.version == goal.version and row.live]
    placed = sum(row.status not in conditions.WITHOUT_MACHINE for row in new)
    leaving = sum(row.status == statuses.SHUTTING_DOWN for row in seen.replicas)
    lacking = max(0, (goal.held or wanted) - placed - leaving)

    serving = sum(row.ready and row.version in seen.active_versions for row in seen.replicas)
    had = wanted if goal.had is None else goal.had
    spare = max(0, serving - least_ready(had, wanted, max_unavailable))
    old = sorted(old_rows(seen, goal), key=lambda row: (bool(row.used_by), -row.replica_id))
    idle, ready = [row for row in old if not row.ready], [row for row in old if row.ready]
    return [*idle, *ready[:spare]][:lacking]
