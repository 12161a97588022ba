"""How many replicas a service or pool should have, by SkyServe's rules. No I/O, and no clock."""

import math

from pulumi_skyserve import task as tasks
from pulumi_skyserve.traffic.balancer import WINDOW_SECONDS


def clip(task: tasks.Task, count: int) -> int:
    return max(task.scaling.min_replicas, min(task.scaling.max_replicas, count))


def service_wish(task: tasks.Task, requests: int, held: bool) -> int:
    """`requests` came in the last minute; `held` says that some are waiting for a replica."""
    per_replica = task.scaling.target_qps_per_replica
    if isinstance(per_replica, dict):  # One machine has one kind of accelerator, whichever it is.
        per_replica = max(per_replica.values(), default=0)
    if not requests:
        wish = 0
    elif per_replica:
        wish = math.ceil(requests / WINDOW_SECONDS / per_replica)
    else:
        wish = task.scaling.max_replicas
    return clip(task, max(wish, held))


def pool_wish(task: tasks.Task, target: int, pending: int, running: int) -> int:
    threshold = task.scaling.queue_length_threshold
    wish = target + (pending > threshold) - (pending < threshold) if pending else 0
    return clip(task, max(wish, running, pending > 0))


class Hysteresis:
    """Moves the target only when the wish has stayed on one side of it for that side's delay."""

    def __init__(self) -> None:
        self._side = 0
        self._since = 0.0

    def step(self, task: tasks.Task, target: int, wish: int, now: float) -> int:
        side = (wish > target) - (wish < target)
        if side != self._side:
            self._side, self._since = side, now
        scaling = task.scaling
        delay = scaling.upscale_delay_seconds if side > 0 else scaling.downscale_delay_seconds
        if target and now - self._since < delay:
            return target
        self._side = 0
        return wish
