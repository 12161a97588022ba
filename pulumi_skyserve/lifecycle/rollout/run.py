"""The one loop that carries out a rollout's steps, for every controller and for a rollback too."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.errors import ControllerError, HalfAppliedError
from pulumi_skyserve.client.interface import Controller, Polled
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import drift, watching
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import RolloutError
from pulumi_skyserve.lifecycle.rollout import conditions, holding, room, send, steps
from pulumi_skyserve.lifecycle.rollout.conditions import Goal
from pulumi_skyserve.model import effects, hold
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.snapshot import Snapshot, Stored
from pulumi_skyserve.model.submission import Mode

if TYPE_CHECKING:
    from pulumi_skyserve.lifecycle.rollout.trying import Trier

#: Held replicas are probed this often at first. The pause grows with the wait, to a second.
_FIRST_PROBES_SECONDS = 0.05
#: How long a service that is ready may take to get an address, as a cloud's load balancer does.
_ADDRESS_SECONDS = 300
_STUCK_AUTOSCALER = (
    "SkyPilot stored the version, and then failed. Every update does so once on-demand fallback, "
    "or a target_qps_per_replica for each GPU, has been turned off, and the old autoscaler stays "
    "in charge. Turn it on again, or give the service a new `name` to replace it."
)


class _HoldLostError(Exception):
    """The hold is of no use, so the rollout goes on without it."""


def can_resume(live: Snapshot, task: tasks.Task) -> bool:
    """Whether the controller is rolling this task out already, and has not failed at it."""
    if live.stored.hold or not drift.same_content(live.stored.task, task):
        return False
    return not isinstance(conditions.judge(live, Goal.resuming(live, task)), conditions.Failed)


@dataclasses.dataclass
class Rollout:
    """One version on its way into service. After a failure, its fields say how far it came."""

    ctx: Context
    controller: Controller
    desired: Desired
    #: The owner and the token for the version's mark.
    owner: str
    token: str
    #: The service as last seen. There is none before a create.
    seen: Snapshot | None = None
    #: Set once the controller has accepted the version.
    goal: Goal | None = None
    #: What the controller had stored before it was sent the version.
    replaced: Stored | None = None
    #: The tasks that are known to have passed, which older replicas may still run.
    passed: tuple[tasks.Task, ...] = ()
    is_rollback: bool = False

    def run(self, start: steps.Start) -> Snapshot:
        """Return the service as it is after the last step. A version that fails raises."""
        try:
            for step in steps.for_version(self.desired, start, self._held_count(start)):
                self._carry_out(step)
        except _HoldLostError as lost:
            self.ctx.report.warn(f"The version takes traffic before it is tried: {lost}.")
            release = start if isinstance(start, steps.Update) else steps.Update("rolling")
            for step in steps.for_version(self.desired, release):
                self._carry_out(step)
        return self._last_seen if self.desired.options.wait else self.look()

    def check_live(self, checks: Iterable[Check]) -> None:
        """Run checks on the service as it is."""
        for check in checks:
            if failed := self._trier.check_endpoint(self._last_seen, check):
                raise self._error(f"The live {self.desired.name!r} failed a check", failed)

    def look(self) -> Snapshot:
        seen = self.controller.find(self.desired.name, self.desired.kind)
        if seen is None or seen.hash != self._last_seen.hash:
            raise RolloutError(f"{self.desired.name!r} was removed at once.", reversible=False)
        return seen.reached_at(self._last_seen.endpoint)

    def _held_count(self, start: steps.Start) -> int:
        if isinstance(start, steps.Create):
            return holding.count_for_create(self.desired)
        if isinstance(start, steps.Resume) or not self.desired.options.holds:
            return 0
        count = holding.count_for_update(self.desired, self._last_seen, self.passed)
        if not count or not (cause := self._trier.unreachable(self._last_seen)):
            return count
        if self.desired.options.checks_run == "before_traffic":
            raise SkyServeError(f"{_out_of_reach(cause)} Nothing was changed.")
        self.ctx.report.warn(f"The version takes traffic before it is tried: {cause}.")
        return 0

    def _carry_out(self, step: steps.Step) -> None:
        desired = self.desired
        match step:
            case steps.Create():
                self._send(desired, "rolling")
            case steps.Update(mode, earlier, settled):
                self._send(
                    _with_options(desired, settle_seconds=0) if settled else desired, mode, earlier
                )
            case steps.Hold(count):
                self._hold(count)
            case steps.WaitHeld(count):
                self._wait_held(count)
            case steps.CheckHeld(check):
                self._check_held(check)
            case steps.RecordLive(check):
                live = self._last_seen.stored.task or desired.task
                if effects.replica_part(live.document) != effects.replica_part(
                    desired.task.document
                ):
                    self._trier.record(self._last_seen, check)
            case steps.ShrinkPool():
                self._shrink_pool(step)
            case steps.MakeRoom(count):
                self._make_room(count)
            case steps.Resume():
                self.goal = Goal.resuming(self._last_seen, desired.task)
            case steps.Wait():
                self._wait(step)
            case steps.WaitAddress():
                self._wait_for_address()
            case steps.ProbeEndpoint():
                if fault := self._trier.probe_endpoint(self._last_seen):
                    self.ctx.report.warn(
                        f"The replicas are ready, but the endpoint isn't, seen from here: {fault}."
                    )
            case steps.CheckEndpoint(check):
                if failed := self._trier.check_endpoint(self._last_seen, check):
                    raise self._error(f"{self._label} failed a check", failed)

    def _send(self, desired: Desired, mode: Mode, earlier: Stored | None = None) -> None:
        """Send a version, which creates the service if there is none."""
        live, task = self.seen, hold.released(desired.task)
        must_stay_ready = self.desired.options.settle_seconds > 0
        if live is None:
            sent = send.submission(desired, self.owner, self.token)
            self.seen = send.create(self.ctx, self.controller, desired.name, sent)
            self.goal = Goal(self.seen.hash, self.seen.version, task, must_stay_ready)
            return
        had = conditions.wanted_count(live, live.stored.task or task)
        if self.goal and self.goal.held:
            had, earlier = self.goal.had or 0, live.stored
            if desired.keeps_replicas:  # The controller has the files, and a check may alter ours.
                sent_before = {
                    k: dataclasses.replace(s, at_hand=False) for k, s in desired.sources.items()
                }
                desired = dataclasses.replace(desired, sources=sent_before)
        elif earlier is None and not desired.files_at_hand:  # As with `ignore_changes` on them.
            earlier = live.stored
        sent = send.submission(desired, self.owner, self.token, earlier)
        self.replaced = self.replaced or live.stored
        fault = None
        try:
            version = send.update(self.ctx, self.controller, live, sent, mode, self.is_rollback)
        except HalfAppliedError as error:
            version, fault = self.look().version, error
            if version == live.version:
                raise
        self.goal = Goal(live.hash, version, task, must_stay_ready, conditions.troubled(live), had)
        if fault and not self.is_rollback:  # A rollback is still worth seeing through.
            raise RolloutError(f"{fault}\n{_STUCK_AUTOSCALER}")

    def _hold(self, count: int) -> None:
        desired, live = self.desired, self.seen
        scaling = desired.task.scaling
        target, beneath = scaling.min_replicas, set[str]()
        if live:
            target = conditions.wanted_count(live, desired.task) - scaling.num_overprovision
            beneath = holding.serving(live, self.passed)
        task = hold.holding(desired.task, count, target, holding.lifetime(desired, live), beneath)
        room_for = min(desired.options.max_unavailable, count)
        held = _with_options(dataclasses.replace(desired, task=task), max_unavailable=room_for)
        self._send(held, "blue_green")  # A rolling update would end old replicas over its count.
        assert self.goal is not None
        self.goal = dataclasses.replace(self.goal, held=count)

    def _wait_held(self, max_unavailable: int) -> None:
        started = self.ctx.now()
        while isinstance(self._observe(), conditions.Waiting):
            if max_unavailable and not self._last_seen.makes_room:
                self._end_old_replicas(max_unavailable)
            now = self.ctx.now()
            latest = now + max(_FIRST_PROBES_SECONDS, (now - started) / 20)
            if isinstance(self.controller, Polled):  # Each round of probes costs it a status.
                latest = now + 1 if self._trier.is_settling() else self._deadline
            self._watch.pause(self.seen, latest)

    def _check_held(self, check: Check) -> None:
        """The checks have limits of their own, so their time doesn't count against the rollout."""
        assert self.goal is not None
        started = self.ctx.now()
        if failed := self._trier.check_held(self._last_seen, self.goal, check):
            raise self._error(f"{self._label} failed a check", failed)
        self._deadline += self.ctx.now() - started

    def _shrink_pool(self, step: steps.ShrinkPool) -> None:
        if task := room.smaller_pool(self._last_seen, self.desired.task, step.max_unavailable):
            self._send(dataclasses.replace(self.desired, task=task), "rolling", step.earlier)
            self._wait(steps.Wait(0, 0))
            if step.regrow:
                self._send(self.desired, "rolling", step.earlier)

    def _make_room(self, max_unavailable: int) -> None:
        assert self.goal is not None
        self._observe()
        while not self._last_seen.makes_room and room.old_rows(self._last_seen, self.goal):
            self._end_old_replicas(max_unavailable)
            self._watch.pause(self.seen, self._deadline)
            self._observe()

    def _end_old_replicas(self, max_unavailable: int) -> None:
        assert self.goal is not None
        if self.desired.abilities.makes_room:
            self.ctx.warn_once(
                "This version was sent without max_unavailable, so more than the wanted count may "
                "be alive."
            )
        for row in room.to_end(self._last_seen, self.goal, max_unavailable):
            try:
                self.controller.terminate_replica(self.desired.name, row.replica_id)
            except ControllerError as error:  # The next look shows whether it still runs.
                self.ctx.report.progress(f"can't end replica {row.replica_id} yet: {error}")

    def _wait(self, step: steps.Wait) -> None:
        assert self.goal is not None
        done_since: float | None = None
        while True:
            outcome, now = self._observe(), self.ctx.now()
            if isinstance(outcome, conditions.Waiting):
                done_since = None
                self._watch.pause(self.seen, self._deadline)
                continue
            done_since = now if done_since is None else done_since
            ends = done_since + conditions.steady_seconds(step, outcome)
            stage = ", draining" if outcome.draining else ", settling"
            ready = f"version {self.goal.version}: {outcome.count} ready"
            self.ctx.report.progress(ready if now >= ends else ready + stage)
            if now >= ends:
                return
            # A relapse may last for no more than one round of probes.
            self._watch.pause(self.seen, min(ends, now + self.goal.task.probe.interval_seconds / 2))

    def _wait_for_address(self) -> None:
        """A service that is healthy is never failed for the lack of one."""
        ends = min(self._deadline, self.ctx.now() + _ADDRESS_SECONDS)
        while not self._last_seen.endpoint:
            if self.ctx.now() >= ends or send.is_behind_firewall(self.controller, self._last_seen):
                self.ctx.report.warn(
                    "The replicas are ready, but SkyPilot gives no endpoint. Its controller may be "
                    "busy with a launch, the cloud may have yet to assign an address, or you may "
                    "lack read access to the `default` workspace. `pulumi refresh` asks again."
                )
                return
            self.ctx.report.progress("waiting for the endpoint's address")
            self._watch.pause(self.seen, ends)
            self._look()

    def _look(self) -> Snapshot | None:
        seen = self._watch.look(self._deadline)
        if seen and seen.hash == self._last_seen.hash:
            seen = self.seen = seen.reached_at(self._last_seen.endpoint)
        return seen

    def _observe(self) -> conditions.Done | conditions.Waiting:
        """Look at the service once. A version that has failed or run out of time raises."""
        assert self.goal is not None
        seen = self._look()
        outcome = self._judge_held(seen) if self.goal.held else conditions.judge(seen, self.goal)
        if isinstance(outcome, conditions.Failed):
            failed = dataclasses.replace(outcome, text=f"{outcome.text}.")
            raise self._error(f"{self._label} failed", failed)
        if isinstance(outcome, conditions.Waiting):
            text, desired = outcome.text, self.desired
            if (
                outcome.crowded
                and desired.abilities.provisions
                and not desired.options.max_unavailable
            ):
                text += "; if the quota is full, set max_unavailable to let old ones make room"
            self.ctx.report.progress(text)
            if self.ctx.now() >= self._deadline:
                late = f"was not done within timeout_seconds ({desired.timeout_seconds:g} s)"
                failed = conditions.Failed(f"{text}.", outcome.row)
                raise self._error(f"{self._label} {late}. Last seen", failed)
        return outcome

    def _judge_held(self, seen: Snapshot | None) -> conditions.Outcome:
        assert self.goal is not None
        goal = dataclasses.replace(self.goal, must_stay_ready=False)
        if seen and (cause := holding.caught(seen, goal)):
            raise _HoldLostError(cause)
        if failed := conditions.failure(seen, goal):
            return failed
        assert seen is not None
        outcome = self._trier.probe_held(seen, goal)
        if cause := self._trier.silent():
            if self.desired.options.checks_run == "before_traffic":
                return conditions.Failed(_out_of_reach(cause).rstrip("."))
            raise _HoldLostError(cause)
        return outcome

    def _error(self, what: str, failed: conditions.Failed) -> RolloutError:
        tail = watching.log_tail(self.ctx, self.controller, self.seen, failed.row)
        held = "\nIt was held back, so it got no traffic." if self.goal and self.goal.held else ""
        return RolloutError(f"{what}: {failed.text}{tail}{held}", reversible=failed.reversible)

    @functools.cached_property
    def _deadline(self) -> float:
        """It counts from the first look, and all the steps share it."""
        return self.ctx.now() + self.desired.timeout_seconds

    @functools.cached_property
    def _watch(self) -> watching.Watch:
        return watching.Watch(self.ctx, self.controller, self.desired.name, self.desired.kind)

    @functools.cached_property
    def _trier(self) -> "Trier":
        from pulumi_skyserve.lifecycle.rollout.trying import Trier  # Loads an HTTP library.

        return Trier(self.ctx, self.controller, self.desired)

    @property
    def _last_seen(self) -> Snapshot:
        assert self.seen is not None
        return self.seen

    @property
    def _label(self) -> str:
        assert self.goal is not None
        return f"Version {self.goal.version} of {self.desired.name!r}"


def _with_options(desired: Desired, **changes: Any) -> Desired:
    return dataclasses.replace(desired, options=dataclasses.replace(desired.options, **changes))


def _out_of_reach(cause: str) -> str:
    return (
        f"checks_run is 'before_traffic', but {cause}. Run Pulumi where the replicas can be "
        "reached, use an ssh:// controller, or set checks_run to 'after_traffic'."
    )
