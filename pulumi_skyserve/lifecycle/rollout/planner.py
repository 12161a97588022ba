"""Pure functions that list the steps of a rollout."""

import dataclasses

from pulumi_skyserve.lifecycle import conditions
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.plan import hold_size
from pulumi_skyserve.lifecycle.rollout import canary_rules
from pulumi_skyserve.lifecycle.rollout.steps import (
    canary,
    check,
    gateways,
    hold,
    leftovers,
    max_unavailable,
    send,
    wait,
)
from pulumi_skyserve.lifecycle.rollout.steps.base import Rollout, Step
from pulumi_skyserve.model import effects

#: A finished rollout waits at least this many seconds for the replicas that it replaced to go.
_LEAST_DRAIN = 5


def for_rollout(rollout: Rollout, first: send.First) -> list[Step]:
    desired, live, held = _as_held(rollout), rollout.live, 0
    # A version that is resumed may yet be held, if it went out with no canary.
    owes_canary = canary_rules.in_update(rollout) and not canary_rules.was_passed(rollout)
    if live is None:
        held = hold_size.for_create(desired)
    elif owes_canary or (isinstance(first, send.Update) and not rollout.proven):
        held = hold_size.for_update(desired, live, rollout.stable)
    found = [gateways.FindRoutes(), gateways.WaitFollowed()] if rollout.gateways else []
    if held and desired.options.canary:
        found.append(canary.RequireTraffic())
    elif owes_canary:
        found.append(canary.RefuseUnheld())
    return [*found, *_before_any_change(rollout, first), *for_version(rollout, first, held)]


def for_routes(rollout: Rollout) -> list[Step]:
    """The steps that change a service's routes, and nothing else."""
    return [gateways.FindRoutes(), gateways.PutRoutes(), gateways.WaitReached(), gateways.Switch()]


def for_version(rollout: Rollout, first: send.First, held: int = 0) -> list[Step]:
    """The steps that bring the desired task into service, with `held` replicas checked first."""
    return [*_until_passed(rollout, first, held), *_taking_traffic(rollout)]


def _as_held(rollout: Rollout) -> Desired:
    """Only a canary that is due has a part in the hold."""
    desired = rollout.desired
    return desired if canary_rules.in_update(rollout) else desired.with_options(canary=None)


def _taking_traffic(rollout: Rollout) -> list[Step]:
    """A new or changed route is put last, so that it leads only to a version that has passed."""
    desired = rollout.desired
    if not (rollout.route_token and desired.options.gateways):
        return []
    if not desired.options.wait:
        return [gateways.PutRoutes(), gateways.Switch()]
    return [
        gateways.PutRoutes(),
        gateways.MatchCount(),
        gateways.WaitResized(0, 0),
        gateways.WaitReached(),
        *(canary.steps() if canary_rules.in_replacement(rollout) else []),
        gateways.Switch(),
        gateways.WaitMeasured(),
        send.RestoreCount(),
        gateways.WaitResized(0, 0),
    ]


def _until_passed(rollout: Rollout, first: send.First, held: int) -> list[Step]:
    desired = rollout.desired
    options, scaling = desired.options, desired.task.scaling
    if not options.wait:
        return [first, leftovers.EndLeftovers(), send.ReadStatus()]
    if not held:
        return _checked_in_service(rollout, first)
    # A release or a rollback may launch more, so an earlier run's machines have to be gone by then.
    is_crowded = rollout.may_have_leftovers and desired.capabilities.provisions
    trial = [
        hold.Hold(held),
        leftovers.EndLeftovers(),
        *([leftovers.WaitGone()] if is_crowded else []),
        hold.WaitHeld(hold_size.room(desired, held, rollout.live)),
        *map(check.CheckHeld, options.checks),
        *(canary.steps() if canary_rules.in_update(rollout) else []),
        hold.WaitHeld(0),  # Don't release a version that has crashed or been superseded meanwhile.
    ]
    if rollout.trial_only:
        return trial
    settled = desired.keeps_replicas and held >= scaling.max_replicas + scaling.num_overprovision
    return [*trial, *_into_service(desired, send.release_after(first, settled))]


def _before_any_change(rollout: Rollout, first: send.First) -> list[Step]:
    desired, stable = rollout.desired, rollout.stable
    steps: list[Step] = [check.RecordBaselines()]
    if rollout.proven or not isinstance(first, send.Update):
        return steps
    if stable and effects.same_replicas(stable, desired.task):
        return [*steps, check.TryProbe()] if not effects.same_probe(stable, desired.task) else steps
    # The local controller waits by itself, and a manual change can't afford to.
    waits = desired.capabilities.provisions and desired.owner and desired.options.wait
    return [*steps, leftovers.WaitGone()] if waits else steps


def _checked_in_service(rollout: Rollout, first: send.First) -> list[Step]:
    """With no hold, a service that may be at zero runs one replica until it has been checked."""
    desired = rollout.desired
    checks = list(map(check.CheckEndpoint, desired.options.checks))
    if rollout.proven or desired.task.scaling.least:
        return [*_into_service(desired, first), *checks]
    if not isinstance(first, send.Resume):
        is_asleep = not conditions.wanted_count(rollout.live, desired.task)
        first = dataclasses.replace(first, awake=is_asleep)
    return [
        *_into_service(desired, first),
        *_into_service(desired.with_options(max_unavailable=0), send.Wake("rolling", awake=True)),
        *checks,
        send.RestoreCount(),
        wait.WaitReady(0, 0),
    ]


def _into_service(desired: Desired, first: send.First) -> list[Step]:
    can = desired.capabilities
    steps = _with_room(desired, first)
    waiting = gateways.WaitRouted if desired.options.gateways else wait.WaitReady
    steps.append(waiting(_settle_seconds(desired, first), max(_LEAST_DRAIN, can.lag_seconds)))
    if can.prepares_tasks and desired.kind == "service":
        steps.append(wait.WaitAddress())
    if not can.routes_at_once:
        steps.append(check.ProbeEndpoint())
    return steps


def _with_room(desired: Desired, first: send.First) -> list[Step]:
    count = desired.options.max_unavailable
    sent: list[Step] = [first, leftovers.EndLeftovers()]
    if not count or isinstance(first, send.Create):
        return sent
    if not desired.shrinks_to_make_room:
        return [*sent, max_unavailable.MakeRoom(count)]
    if isinstance(first, send.Update):
        return [max_unavailable.ShrinkPool(count, first.earlier), first]
    return [first, max_unavailable.ShrinkPool(count), send.RestoreCount()]


def _settle_seconds(desired: Desired, first: send.First) -> float:
    seconds = desired.options.settle_seconds
    if not seconds or desired.kind == "pool" or (isinstance(first, send.Update) and first.settled):
        return 0
    if desired.capabilities.settles_replicas:
        # This controller applies the settling time itself, to any task that is sent.
        return seconds if isinstance(first, send.Resume) else 0
    # SkyPilot can't report that a replica is no longer ready until its next probe.
    return max(seconds, desired.task.probe.interval_seconds + 1)
