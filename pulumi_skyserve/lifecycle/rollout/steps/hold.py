"""The steps that start a version's replicas, and keep them from traffic until they are checked."""

import dataclasses
import math
from collections.abc import Mapping
from concurrent import futures

from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.client.interface import Polled
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import conditions
from pulumi_skyserve.lifecycle.checks.replies import ConnectFailure, NoReply
from pulumi_skyserve.lifecycle.conditions import (
    Done,
    Failed,
    Goal,
    Outcome,
    ProbeHistory,
    Waiting,
)
from pulumi_skyserve.lifecycle.plan import hold_size
from pulumi_skyserve.lifecycle.rollout.steps import max_unavailable, send, targets
from pulumi_skyserve.lifecycle.rollout.steps.base import Progress, Rollout, Step, WaitStep
from pulumi_skyserve.model import hold, statuses
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot

#: Held replicas are probed this often at first. The pause grows with the wait.
_FIRST_PROBES_SECONDS = 0.05
#: A held replica whose machine drops every connection for this long can't be reached from here.
_SILENCE_SECONDS = 60
_REPLICAS_TRIED = 2
_PROBES_AT_ONCE = 16


class HoldAbandonedError(SkyServeError):
    """The version can't be checked before it takes traffic, so the rollout drops the hold."""


@dataclasses.dataclass(frozen=True)
class Hold(Step):
    """Send the task with this many replicas, which get no traffic. An `Update` releases them."""

    count: int

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        desired, live = rollout.desired, progress.last_seen
        target, beneath = desired.task.scaling.min_replicas, set[str]()
        if live:
            _require_reach(rollout, live)
            progress = dataclasses.replace(progress, reachable=bool(live.serving))
            target = conditions.wanted_count(live, desired.task)
            target -= desired.task.scaling.num_overprovision
            beneath = hold_size.serving(live, rollout.stable)
        lifetime = hold_size.lifetime(desired, live)
        task = hold.holding(desired.task, self.count, target, lifetime, beneath)
        room = hold_size.room(desired, self.count, live)
        held = dataclasses.replace(desired, task=task).with_options(max_unavailable=room)
        # A rolling update would end the old replicas that are over the held count.
        progress = send.version(rollout, progress, held, "blue_green")
        # The controller never marks a held replica ready, so `WaitHeld` watches its probes.
        goal = dataclasses.replace(progress.goal, held=self.count, must_stay_ready=False)
        return progress if progress.error else dataclasses.replace(progress, accepted=goal)


@dataclasses.dataclass(frozen=True)
class WaitHeld(WaitStep):
    """Wait until the held replicas pass the user's probe and settle, making room as needed."""

    max_unavailable: int

    def poll(self, rollout: Rollout, progress: Progress) -> Progress:
        if cause := _already_serves(progress.seen, progress.goal):
            raise HoldAbandonedError(cause)
        if conditions.failure(progress.seen, progress.goal):
            return progress
        progress = _probe(rollout, progress)
        cause = _out_of_reach(progress)
        if cause and rollout.desired.options.checks_run != "before_traffic":
            raise HoldAbandonedError(cause)
        if self.max_unavailable and isinstance(self.condition(rollout, progress), Waiting):
            max_unavailable.end_old_replicas(rollout, progress, self.max_unavailable)
        return progress

    def condition(self, rollout: Rollout, progress: Progress) -> Outcome:
        seen, goal, probes = progress.seen, progress.goal, progress.probes
        if failed := conditions.failure(seen, goal):
            return failed
        if cause := _out_of_reach(progress):
            return Failed(_must_reach(cause))
        outcome = held_status(seen, goal, probes, rollout.desired.options.settle_seconds)
        if not isinstance(outcome, Waiting):
            return outcome
        recheck = max(_FIRST_PROBES_SECONDS, (progress.waited - progress.step_began) / 20)
        if isinstance(rollout.controller, Polled):  # Each round of probes costs a status request.
            recheck = 1 if any(not each.fault for each in probes.values()) else math.inf
        return dataclasses.replace(outcome, recheck_seconds=recheck)


def held_status(
    seen: Snapshot, goal: Goal, probed: Mapping[int, ProbeHistory], settle_seconds: float
) -> Outcome:
    """Apply the controller's readiness rules to held replicas, which it can't judge itself."""
    delay, rows, settled = (
        goal.task.probe.initial_delay_seconds,
        conditions.held_rows(seen, goal),
        0,
    )
    for row in rows:
        shown, label = probed[row.replica_id], f"replica {row.replica_id}"
        if shown.passed_at is not None and shown.fault:
            return Failed(f"{label} passed its probe, then relapsed: {shown.fault}", row)
        if shown.passed_at is not None:
            settled += shown.last_at - shown.passed_at >= settle_seconds
        elif shown.last_at - shown.first_at > delay:
            detail = f"no probe passed in {delay:g} s; last {shown.fault}"
            late = dataclasses.replace(row, status=statuses.FAILED_INITIAL_DELAY, detail=detail)
            return Failed(f"{label} {conditions.describe_status(late)}", row)
    if settled >= max(goal.held, len(rows)):
        return Done(count=settled)

    passing = [row for row in rows if not probed[row.replica_id].fault]
    live = [row for row in seen.replicas if row.version == goal.version and row.live]
    behind = [
        dataclasses.replace(row, detail=probed[row.replica_id].fault) if row in rows else row
        for row in live
        if row not in passing
    ]
    parts = [f"version {goal.version}, held: {len(passing)}/{goal.held} pass their probe"]
    parts += conditions.stages(behind) or ["settling" if passing else "launching"]
    unplaced = any(row.status in conditions.WITHOUT_MACHINE for row in behind)
    old = any(row.live and row.version < goal.version for row in seen.replicas)
    return Waiting(", ".join(parts), next(iter(behind), None), unplaced and old)


def _already_serves(seen: Snapshot, goal: Goal) -> str | None:
    """Say why the hold is pointless, if an older replica turns out to run the same task.

    SkyPilot applies the hold's probe to such a replica. The local controller abandons the hold.
    """
    if (seen.hash, seen.version) != (goal.hash, goal.version):
        return None
    for row in seen.replicas:
        if row.version == goal.version and hold_size.has_served(row):
            return f"replica {row.replica_id}, which runs it, serves already"
    if hold.FAULT in (seen.rollout_error or ""):
        return "an older replica, which runs it, serves already"
    return None


def _require_reach(rollout: Rollout, live: Snapshot) -> None:
    """Raise if the serving replicas are unreachable from here, as new ones would be too."""
    rows, probe = live.serving[:_REPLICAS_TRIED], (live.stored.task or rollout.desired.task).probe
    if not rows and live.endpoint and rollout.controller.address.scheme != "ssh":
        targets.refuse_keys_in_clear(rollout.desired, live.endpoint)  # Replicas will be near it.
    try:
        if not rows or any(targets.replica(rollout, row).answers(probe.path) for row in rows):
            return
        cause = f"replica {rows[0].replica_id} doesn't answer this machine at {rows[0].endpoint}"
    except ControllerError as error:
        cause = str(error)
    if rollout.desired.options.checks_run == "before_traffic":
        raise SkyServeError(f"{_must_reach(cause)}. Nothing was changed.")
    raise HoldAbandonedError(cause)


def _probe(rollout: Rollout, progress: Progress) -> Progress:
    rows, probes = conditions.held_rows(progress.seen, progress.goal), dict(progress.probes)

    def probe(row: ReplicaRow) -> NoReply | None:
        return targets.replica(rollout, row).probe(progress.goal.task)

    with futures.ThreadPoolExecutor(_PROBES_AT_ONCE) as threads:
        faults = list(threads.map(probe, rows))
    now = rollout.ctx.now()
    for row, fault in zip(rows, faults, strict=True):
        history = probes.get(row.replica_id, ProbeHistory(now))
        dropped = fault is not None and fault.connect_failure is ConnectFailure.DROPPED
        probes[row.replica_id] = history.after(fault.text if fault else "", now, dropped)
    reachable = progress.reachable or any(not (fault and fault.connect_failure) for fault in faults)
    return dataclasses.replace(progress, probes=probes, reachable=reachable)


def _out_of_reach(progress: Progress) -> str | None:
    """Say why the held replicas count as unreachable, if they do.

    A replica that is still starting can also cause a DNS failure or a proxy error, so those are
    tolerated for the whole initial delay.
    """
    delay = progress.goal.task.probe.initial_delay_seconds
    for number, each in () if progress.reachable else progress.probes.items():
        dropped = 0 if each.dropped_since is None else each.last_at - each.dropped_since
        if dropped > _SILENCE_SECONDS or each.last_at - each.first_at > delay:
            return f"replica {number} doesn't answer this machine: {each.fault}"
    return None


def _must_reach(cause: str) -> str:
    return (
        f"checks_run is 'before_traffic', but {cause}. Run Pulumi or a gateway where the replicas "
        "can be reached, use an ssh:// controller, or set checks_run to 'after_traffic'"
    )
