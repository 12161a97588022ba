"""Deciding which old replicas make room for new ones, under `max_unavailable`. It does no I/O."""

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.rollout import conditions
from pulumi_skyserve.lifecycle.rollout.conditions import Goal
from pulumi_skyserve.model import effects, statuses
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot


def least_ready(had: int, wanted: int, max_unavailable: int) -> int:
    """The count that a rollout never takes the ready replicas below."""
    return max(0, min(had, wanted) - max_unavailable)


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


def smaller_pool(live: Snapshot, task: tasks.Task, max_unavailable: int) -> tasks.Task | None:
    """The pool's task with the least count. None if it would replace no worker."""
    before = live.stored.task or task
    same = effects.replica_part(before.document) == effects.replica_part(task.document)
    if same and all(row.version == live.version for row in live.replicas if row.live):
        return None
    had, wanted = conditions.wanted_count(live, before), conditions.wanted_count(live, task)
    workers = least_ready(had, wanted, max_unavailable)
    return tasks.from_stored({**task.document, "pool": {"workers": workers}})
