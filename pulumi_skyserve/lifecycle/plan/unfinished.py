"""The replicas that an unfinished update left, and when they go. This module does no I/O.

Those that never served are its leftovers.
"""

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle import conditions
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.plan import hold_size
from pulumi_skyserve.lifecycle.revisions.history import Revisions
from pulumi_skyserve.model import effects, hold, statuses
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot


def leftovers(revisions: Revisions, live: Snapshot) -> list[ReplicaRow]:
    stable = revisions.stable
    if revisions.pending is None:
        return []
    later = [row for row in live.replicas if row.version > (stable.last_version if stable else 0)]
    return [row for row in later if row.live and not hold_size.has_served(row)]


def may_have_leftovers(revisions: Revisions, live: Snapshot) -> bool:
    """Whether there are leftovers, or an unfinished version has yet to launch its first."""
    has_launched = any(row.version == live.version for row in live.replicas)
    wants_any = live.stored.task and (live.hold or conditions.wanted_count(live, live.stored.task))
    is_launching = revisions.pending and wants_any and not has_launched
    return bool(leftovers(revisions, live) or is_launching)


def is_taking_over(revisions: Revisions, live: Snapshot, new: Desired) -> bool:
    """Whether the newest version's replicas are ready, or were released and are about to be."""
    pending, task = revisions.pending, live.stored.task
    if task is None or live.hold:
        return False
    is_unfinished = pending is not None and pending.last_version == live.version
    is_released = is_unfinished and pending and pending.results and new.keeps_replicas
    passing = (statuses.READY, statuses.STARTING) if is_released else (statuses.READY,)
    rows = [row for row in live.replicas if row.version == live.version and row.status in passing]
    return len(rows) >= conditions.wanted_count(live, task)


def can_end_first(revisions: Revisions, live: Snapshot, old: Desired | None, new: Desired) -> bool:
    """Whether sending `old`, the stable task, ends the leftovers and launches nothing."""
    stable = revisions.stable
    if not (old and stable and may_have_leftovers(revisions, live) and old.keeps_replicas):
        return False
    if new.capabilities.provisions and is_taking_over(revisions, live, new):
        return False  # The stable replicas could be retired before their task arrives.
    running = [row for row in live.replicas if row.ready and row.version == stable.last_version]
    is_whole = len(running) >= conditions.wanted_count(live, old.task) and not stable.inherited
    is_reused = effects.same_replicas(old.task, new.task) or _keeps_leftovers(live, new)
    return is_whole and new.options.wait and not is_reused


def overlapping(
    revisions: Revisions, live: Snapshot, old: Desired | None, new: Desired
) -> tasks.Task | None:
    """The task of the leftovers, if they are still shutting down while `new` launches."""
    task = live.stored.task
    if not (task and new.capabilities.provisions and may_have_leftovers(revisions, live)):
        return None
    if new.options.wait and is_taking_over(revisions, live, new):
        return None  # The run waits until they have replaced the older replicas.
    if _keeps_leftovers(live, new) or can_end_first(revisions, live, old, new):
        return None
    return hold.holding(task, len(leftovers(revisions, live)) or 1) if live.hold else task


def _keeps_leftovers(live: Snapshot, new: Desired) -> bool:
    task = live.stored.task
    return bool(task and new.keeps_replicas and effects.same_replicas(task, new.task))
