"""How many replicas a service or pool should have, by SkyServe's rules. It does no I/O."""

import math

from pulumi_skyserve import task as tasks
from pulumi_skyserve.model.hold import Hold
from pulumi_skyserve.traffic.counts import WINDOW_SECONDS


def clip(task: tasks.Task, count: int) -> int:
    return max(task.scaling.min_replicas, min(task.scaling.max_replicas, count))


def count_after_hold(hold: Hold, before: int | None, released: bool) -> int:
    """Return the count that the version after a hold starts from. The hold's own is no guide.

    `hold.target` is within the held version's limits, so any other version goes back to the count
    from `before` the hold. A controller that has restarted since doesn't know that one.
    """
    return hold.target if released or before is None else before


def desired_replicas(task: tasks.Task, requests: int, waiting: bool) -> int:
    """Return the desired count. `requests` is the last minute's, and some may be `waiting`."""
    per_replica = task.scaling.target_qps_per_replica
    if isinstance(per_replica, dict):  # One machine has one kind of accelerator, whichever it is.
        per_replica = max(per_replica.values(), default=0)
    if not requests:
        desired = 0
    elif per_replica:
        desired = math.ceil(requests / WINDOW_SECONDS / per_replica)
    else:
        desired = task.scaling.max_replicas
    return clip(task, max(desired, 1) if waiting else desired)


def desired_workers(task: tasks.Task, target: int, pending: int, running: int) -> int:
    """Return the desired count, which moves by one worker at a time with the queue's length."""
    threshold = task.scaling.queue_length_threshold
    if not pending:
        return clip(task, running)
    step = _direction(threshold, pending)
    return clip(task, max(target + step, running, 1))


def _direction(start: float, end: float) -> int:
    """Return 1 if `end` is above `start`, -1 if it is below, and 0 if they are equal."""
    if end == start:
        return 0
    return 1 if end > start else -1


class Hysteresis:
    """Delays scaling until the desired count has stayed above or below the target long enough."""

    def __init__(self) -> None:
        self._side = 0
        self._since = 0.0

    def step(self, task: tasks.Task, target: int, desired: int, now: float) -> int:
        side = _direction(target, desired)
        if side != self._side:
            self._side, self._since = side, now
        scaling = task.scaling
        delay = scaling.upscale_delay_seconds if side > 0 else scaling.downscale_delay_seconds
        if target and now - self._since < delay:
            return target
        self._side = 0
        return desired
