"""Pure functions that list the steps of a rollout."""

from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.plan import hold_size
from pulumi_skyserve.lifecycle.rollout.steps import check, hold, max_unavailable, send, wait
from pulumi_skyserve.lifecycle.rollout.steps.base import Rollout, Step

#: A finished rollout waits at least this many seconds for the replicas that it replaced to go.
_LEAST_DRAIN = 5


def for_rollout(rollout: Rollout, first: send.First) -> list[Step]:
    desired, live, held = rollout.desired, rollout.live, 0
    if live is None:
        held = hold_size.for_create(desired)
    elif isinstance(first, send.Update):
        held = hold_size.for_update(desired, live, rollout.stable)
    steps = for_version(desired, first, held)
    return steps if desired.options.wait else [*steps, send.ReadStatus()]


def for_version(desired: Desired, first: send.First, held: int = 0) -> list[Step]:
    """The steps that bring the desired task into service, with `held` replicas checked first."""
    options, scaling = desired.options, desired.task.scaling
    if not options.wait:
        return [first]
    if not held:
        compared = [each for each in options.checks if each.compares]
        return [
            *map(check.RecordBaseline, compared if isinstance(first, send.Update) else ()),
            *_into_service(desired, first),
            *map(check.CheckEndpoint, options.checks),
        ]
    settled = desired.keeps_replicas and held >= scaling.max_replicas + scaling.num_overprovision
    return [
        hold.Hold(held),
        hold.WaitHeld(min(options.max_unavailable, held)),
        *map(check.CheckHeld, options.checks),
        hold.WaitHeld(0),  # Don't release a version that has crashed or been superseded meanwhile.
        *_into_service(desired, send.release_after(first, settled)),
    ]


def _into_service(desired: Desired, first: send.First) -> list[Step]:
    can = desired.capabilities
    steps = _with_room(desired, first)
    steps.append(
        wait.WaitReady(_settle_seconds(desired, first), max(_LEAST_DRAIN, can.lag_seconds))
    )
    if can.prepares_tasks and desired.kind == "service":
        steps.append(wait.WaitAddress())
    if not can.routes_at_once:
        steps.append(check.ProbeEndpoint())
    return steps


def _with_room(desired: Desired, first: send.First) -> list[Step]:
    count = desired.options.max_unavailable
    if not count or isinstance(first, send.Create):
        return [first]
    if not desired.shrinks_to_make_room:
        return [first, max_unavailable.MakeRoom(count)]
    if isinstance(first, send.Update):
        return [max_unavailable.ShrinkPool(count, first.earlier), first]
    return [first, max_unavailable.ShrinkPool(count), max_unavailable.RegrowPool()]


def _settle_seconds(desired: Desired, first: send.First) -> float:
    seconds = desired.options.settle_seconds
    if not seconds or desired.kind == "pool" or (isinstance(first, send.Update) and first.settled):
        return 0
    if desired.capabilities.settles_replicas:
        # This controller applies the settling time itself, to any task that is sent.
        return seconds if isinstance(first, send.Resume) else 0
    # SkyPilot can't report that a replica is no longer ready until its next probe.
    return max(seconds, desired.task.probe.interval_seconds + 1)
