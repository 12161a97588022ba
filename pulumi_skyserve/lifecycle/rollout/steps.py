"""The steps of a rollout, and the pure functions that list them. `run` carries them out."""

import dataclasses

from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.snapshot import Stored
from pulumi_skyserve.model.submission import Mode

#: A finished rollout waits at least this long for the replicas that it replaced to go.
_LEAST_DRAIN_SECONDS = 5


@dataclasses.dataclass(frozen=True)
class Create:
    """Send the task as the first version of a new service."""


@dataclasses.dataclass(frozen=True)
class Update:
    """Send the task as a new version."""

    mode: Mode
    #: In a rollback, what the controller had stored before the version that failed.
    earlier: Stored | None = None


@dataclasses.dataclass(frozen=True)
class Resume:
    """Send nothing, since the controller's newest version has the task already."""


@dataclasses.dataclass(frozen=True)
class MakeRoom:
    """End old replicas ahead of their successors, until none is left."""

    max_unavailable: int


@dataclasses.dataclass(frozen=True)
class ShrinkPool:
    """Roll a pool's task out with this many fewer workers, which the update after it adds again.

    It makes room where a single worker can't be ended: a rolling update ends the old workers that
    are over the new count at once, and each of the others when a new one is ready.
    """

    max_unavailable: int
    #: As in `Update`.
    earlier: Stored | None = None
    #: No update follows, so this step adds the workers again, if it had any to replace.
    regrow: bool = False


@dataclasses.dataclass(frozen=True)
class Wait:
    """Wait until the version alone serves, and has done so for `settle_seconds`."""

    settle_seconds: float
    #: The wait lasts up to this long while replaced replicas are still shutting down.
    drain_seconds: float


@dataclasses.dataclass(frozen=True)
class ProbeEndpoint:
    """Send the readiness probe through the load balancer, until that has caught up."""


@dataclasses.dataclass(frozen=True)
class CheckEndpoint:
    """Send one of the user's checks through the load balancer."""

    check: Check


Start = Create | Update | Resume
Step = Start | MakeRoom | ShrinkPool | Wait | ProbeEndpoint | CheckEndpoint


def for_version(desired: Desired, start: Start) -> list[Step]:
    """The steps that bring the desired task into service."""
    options, can = desired.options, desired.abilities
    if not options.wait:
        return [start]
    drain_seconds = max(_LEAST_DRAIN_SECONDS, can.lag_seconds)
    first = _with_room(desired, start)
    if can.checks_before_routing and not isinstance(start, Resume):
        # The controller gets the checks and the settling time with the task, and applies them.
        return [*first, Wait(0, drain_seconds)]
    steps: list[Step] = [*first, Wait(_settle_seconds(desired), drain_seconds)]
    if not can.routes_at_once:
        steps.append(ProbeEndpoint())
    return [*steps, *map(CheckEndpoint, options.checks)]


def checks_after_traffic(steps: list[Step]) -> bool:
    return any(isinstance(step, CheckEndpoint) for step in steps)


def shrinks_to_make_room(desired: Desired) -> bool:
    whole_only = desired.kind == "pool" and not desired.abilities.terminates_workers
    return whole_only and desired.options.max_unavailable > 0


def _with_room(desired: Desired, start: Start) -> list[Step]:
    count = desired.options.max_unavailable
    if not count or isinstance(start, Create):
        return [start]
    if not shrinks_to_make_room(desired):
        return [start, MakeRoom(count)]
    if isinstance(start, Update):
        return [ShrinkPool(count, start.earlier), start]
    return [start, ShrinkPool(count, regrow=True)]


def _settle_seconds(desired: Desired) -> float:
    seconds = desired.options.settle_seconds
    if not seconds or desired.kind == "pool":
        return 0
    if desired.abilities.checks_before_routing:
        return seconds
    # SkyPilot can't show a relapse before its next probe.
    return max(seconds, desired.task.probe.interval_seconds + 1)
