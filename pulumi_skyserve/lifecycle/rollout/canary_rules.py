"""Which rollouts have a canary. This module does no I/O."""

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.revisions import content
from pulumi_skyserve.lifecycle.rollout.steps.base import Rollout
from pulumi_skyserve.model import effects


def in_update(rollout: Rollout) -> bool:
    """Whether the service has served before, with replicas other than the desired task's."""
    live, stable, task = rollout.live, rollout.revisions.stable, rollout.desired.task
    if not rollout.desired.options.canary or live is None or rollout.proven:
        return False
    if stable is None or stable.inherited:  # None of its own has passed, so go by what serves.
        is_ours = live.stored.task and effects.same_replicas(live.stored.task, task)
        return any(not is_ours or row.version < live.version for row in live.serving)
    return not (rollout.stable and effects.same_replicas(rollout.stable, task))


def in_replacement(rollout: Rollout) -> bool:
    """Whether a service that this one replaces, if there is one, may run other replicas."""
    desired = rollout.desired
    if not desired.options.canary:
        return False
    old = next((each for each in rollout.history.earlier if each.inherited), None)
    new = content.revision_of(desired.task, desired.hidden)
    if not (old and old.task and new.task) or old.secrets != new.secrets:
        return True
    return not effects.same_replicas(tasks.Task(old.task), tasks.Task(new.task))


def was_passed(rollout: Rollout) -> bool:
    """Whether an earlier run released this very version after its canary, and then died."""
    live, pending = rollout.live, rollout.revisions.pending
    if not (live and live.stored.task and pending and pending.canary) or live.stored.hold:
        return False
    return effects.same_replicas(live.stored.task, rollout.desired.task)
