"""The steps of a rollout, and the pure functions that list them. `run` carries them out."""

import dataclasses

from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.snapshot import Stored
from pulumi_skyserve.model.submission import Mode

#: A finished rollout waits at least this many seconds for the replicas that it replaced to go.
_LEAST_DRAIN = 5


@dataclasses.dataclass(frozen=True)
class Create:
    """Send the task as the first version of a new service."""


@dataclasses.dataclass(frozen=True)
class Update:
    """Send the task as a new version."""

    mode: Mode
    #: In a rollback, what the controller had stored before the version that failed.
    earlier: Stored | None = None
    #: All of its replicas have settled already, under a hold.
    settled: bool = False


@dataclasses.dataclass(frozen=True)
class Resume:
    """Send nothing, since the controller's newest version has the task already."""


@dataclasses.dataclass(frozen=True)
class Hold:
    """Send the task with this many replicas, which get no traffic. An `Update` releases them."""

    count: int


@dataclasses.dataclass(frozen=True)
class WaitHeld:
    """Wait until the held replicas pass the user's probe and have settled, and make their room."""

    max_unavailable: int


@dataclasses.dataclass(frozen=True)
class CheckHeld:
    """Try one of the user's checks on the held replicas."""

    check: Check


@dataclasses.dataclass(frozen=True)
class RecordLive:
    """Keep the live version's answers to a check, which can run only once that has gone."""

    check: Check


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
class WaitAddress:
    """Wait for a while until an API server says where the load balancer is."""


@dataclasses.dataclass(frozen=True)
class ProbeEndpoint:
    """Send the readiness probe through the load balancer, until that has caught up."""


@dataclasses.dataclass(frozen=True)
class CheckEndpoint:
    """Send one of the user's checks through the load balancer."""

    check: Check


Start = Create | Update | Resume
Held = Hold | WaitHeld | CheckHeld
AtEndpoint = RecordLive | WaitAddress | ProbeEndpoint | CheckEndpoint
Step = Start | Held | MakeRoom | ShrinkPool | Wait | AtEndpoint


def for_version(desired: Desired, start: Start, held: int = 0) -> list[Step]:
    """The steps that bring the desired task into service, with `held` replicas tried first."""
    options = desired.options
    if not options.wait:
        return [start]
    if not held:
        compared = [check for check in options.checks if check.compares]
        before = map(RecordLive, compared if isinstance(start, Update) else ())
        return [*before, *_into_service(desired, start), *map(CheckEndpoint, options.checks)]
    scaling = desired.task.scaling
    settled = desired.keeps_replicas and held >= scaling.max_replicas + scaling.num_overprovision
    release = Update(start.mode if isinstance(start, Update) else "rolling", settled=settled)
    return [
        Hold(held),
        WaitHeld(min(options.max_unavailable, held)),
        *map(CheckHeld, options.checks),
        WaitHeld(0),  # Nothing is released that has crashed or been superseded meanwhile.
        *_into_service(desired, release),
    ]


def _into_service(desired: Desired, start: Start) -> list[Step]:
    can = desired.abilities
    # A controller that settles replicas gets the settling time with the task.
    settled = can.settles_replicas and not isinstance(start, Resume)
    settled |= isinstance(start, Update) and start.settled
    wait = Wait(0 if settled else _settle_seconds(desired), max(_LEAST_DRAIN, can.lag_seconds))
    listed: list[Step] = [*_with_room(desired, start), wait]
    if can.prepares_tasks and desired.kind == "service":
        listed.append(WaitAddress())
    return listed if can.routes_at_once else [*listed, ProbeEndpoint()]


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
    if desired.abilities.settles_replicas:
        return seconds
    # SkyPilot can't show a relapse before its next probe.
    return max(seconds, desired.task.probe.interval_seconds + 1)
