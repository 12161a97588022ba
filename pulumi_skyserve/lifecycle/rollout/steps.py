"""The steps of a rollout, and the pure functions that list them. `run` carries them out."""

import dataclasses

from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.model.check import Check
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


@dataclasses.dataclass(frozen=True)
class Resume:
    """Send nothing, since the controller's newest version has the task already."""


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
Step = Start | Wait | ProbeEndpoint | CheckEndpoint


def for_version(desired: Desired, start: Start) -> list[Step]:
    """The steps that bring the desired task into service."""
    options, can = desired.options, desired.abilities
    if not options.wait:
        return [start]
    drain_seconds = max(_LEAST_DRAIN_SECONDS, can.lag_seconds)
    if can.checks_before_routing and not isinstance(start, Resume):
        # The controller gets the checks and the settling time with the task, and applies them.
        return [start, Wait(0, drain_seconds)]
    steps: list[Step] = [start, Wait(_settle_seconds(desired), drain_seconds)]
    if not can.routes_at_once:
        steps.append(ProbeEndpoint())
    return [*steps, *map(CheckEndpoint, options.checks)]


def checks_after_traffic(steps: list[Step]) -> bool:
    return any(isinstance(step, CheckEndpoint) for step in steps)


def _settle_seconds(desired: Desired) -> float:
    seconds = desired.options.settle_seconds
    if not seconds or desired.kind == "pool":
        return 0
    if desired.abilities.checks_before_routing:
        return seconds
    # SkyPilot can't show a relapse before its next probe.
    return max(seconds, desired.task.probe.interval_seconds + 1)
