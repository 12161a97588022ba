"""The steps that give the controller a version, or find that it has the version already."""

import dataclasses

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.errors import HalfAppliedError
from pulumi_skyserve.lifecycle import conditions, counts, drift
from pulumi_skyserve.lifecycle.conditions import Goal
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import RolloutError
from pulumi_skyserve.lifecycle.rollout import submit
from pulumi_skyserve.lifecycle.rollout.steps import backend_key, record
from pulumi_skyserve.lifecycle.rollout.steps.base import Progress, Rollout, Step
from pulumi_skyserve.model import hold
from pulumi_skyserve.model.snapshot import Snapshot, Stored
from pulumi_skyserve.model.submission import Mode, Submission

_STUCK_AUTOSCALER = (
    "SkyPilot stored the version, and then failed. Every update does so once on-demand fallback, "
    "or a target_qps_per_replica for each GPU, has been turned off, and the old autoscaler stays "
    "in charge. Turn it on again, or give the service a new `name` to replace it."
)


@dataclasses.dataclass(frozen=True)
class Create(Step):
    """Send the task as the first version of a new service."""

    #: As in `Update`.
    awake: bool = False

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        return version(rollout, progress, _sized(rollout.desired, self.awake))


@dataclasses.dataclass(frozen=True)
class Update(Step):
    """Send the task as a new version. After a hold, that releases the held replicas."""

    mode: Mode
    #: In a rollback, what the controller had stored before the version that failed.
    earlier: Stored | None = None
    #: All of its replicas have settled already, while they were held.
    settled: bool = False
    #: Run one replica even if the task wants none, until `RestoreCount`.
    awake: bool = False

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        desired = _sized(rollout.desired, self.awake)
        desired = desired.with_options(settle_seconds=0) if self.settled else desired
        return version(rollout, progress, desired, self.mode, self.earlier)


@dataclasses.dataclass(frozen=True)
class Wake(Update):
    """Run a replica of a version that has rolled out with none, as when it fell asleep."""

    def is_needed(self, rollout: Rollout, progress: Progress) -> bool:
        return not progress.seen.ready_count


@dataclasses.dataclass(frozen=True)
class RestoreCount(Step):
    """Give a task that went out with another count its own again."""

    def is_needed(self, rollout: Rollout, progress: Progress) -> bool:
        return progress.goal.task != rollout.desired.task and not progress.goal.followed

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        return version(rollout, progress, rollout.desired)


@dataclasses.dataclass(frozen=True)
class Resume(Step):
    """Send nothing, since the controller's newest version has the task already."""

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        goal = Goal.resuming(progress.seen, rollout.desired.task)
        return dataclasses.replace(progress, accepted=goal)


@dataclasses.dataclass(frozen=True)
class ReadStatus(Step):
    """Read the service once, for the outputs of a rollout that doesn't wait."""

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        return dataclasses.replace(progress, last_seen=_read(rollout, progress.seen))


First = Create | Update | Resume


def can_resume(live: Snapshot, task: tasks.Task) -> bool:
    """Whether the controller is rolling this task out already, and has not failed at it."""
    if live.stored.hold or not drift.same_content(live.stored.task, task):
        return False
    return not isinstance(
        conditions.rollout_status(live, Goal.resuming(live, task)), conditions.Failed
    )


def release_after(first: First, settled: bool = False) -> Update:
    """Return the update that releases a hold, for a rollout that began as `first`."""
    return Update(first.mode if isinstance(first, Update) else "rolling", settled=settled)


def version(
    rollout: Rollout,
    progress: Progress,
    desired: Desired,
    mode: Mode = "rolling",
    earlier: Stored | None = None,
) -> Progress:
    """Send `desired`, which creates the service if there is none."""
    ctx, controller, live = rollout.ctx, rollout.controller, progress.last_seen
    task, must_stay_ready = hold.released(desired.task), rollout.desired.options.settle_seconds > 0
    history = record.for_version(rollout, progress, desired).pack()
    if live is None:
        seen = submit.create(ctx, controller, desired.name, _submission(rollout, desired, history))
        goal = Goal(seen.hash, seen.version, task, must_stay_ready)
        return dataclasses.replace(progress, last_seen=seen, accepted=goal)

    had = conditions.wanted_count(live, live.stored.task or task)
    if progress.accepted and progress.goal.held:
        had, earlier = progress.goal.had or 0, live.stored
        if desired.keeps_replicas:  # Reuse the controller's files, as a check may alter ours.
            kept = {k: dataclasses.replace(s, at_hand=False) for k, s in desired.sources.items()}
            desired = dataclasses.replace(desired, sources=kept)
    elif earlier is None and not desired.files_at_hand:  # Such as files in `ignore_changes`.
        earlier = live.stored
    backend_key.announce(rollout, progress, desired)
    sent, error = _submission(rollout, desired, history, earlier), None
    try:
        number = submit.update(ctx, controller, live, sent, mode, rollout.is_rollback)
    except HalfAppliedError as fault:
        number = _read(rollout, live).version
        if number == live.version:
            raise
        if not rollout.is_rollback:  # A rollback should go on despite the error.
            error = RolloutError(f"{fault}\n{_STUCK_AUTOSCALER}")
    goal = Goal(live.hash, number, task, must_stay_ready, conditions.unhealthy(live), had)
    return dataclasses.replace(progress, accepted=goal, error=error)


def _submission(
    rollout: Rollout, desired: Desired, history: str, earlier: Stored | None = None
) -> Submission:
    """A version that is held or resized is followed by the rollout's own task, or a rollback."""
    sent = submit.submission(desired, rollout.owner, rollout.token, earlier, history)
    if desired.task == rollout.desired.task:
        return sent
    targets = [each.scaling.target_qps for each in (rollout.desired.task, rollout.stable) if each]
    return dataclasses.replace(sent, next_target_qps=next(filter(None, targets), 0))


def _sized(desired: Desired, awake: bool) -> Desired:
    return dataclasses.replace(desired, task=counts.awake(desired.task)) if awake else desired


def _read(rollout: Rollout, before: Snapshot) -> Snapshot:
    seen = rollout.controller.find(before.name, before.kind)
    if seen is None or seen.hash != before.hash:
        raise RolloutError(f"{before.name!r} was removed at once.", reversible=False)
    return seen.reached_at(before.endpoint)
