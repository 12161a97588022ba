"""The one loop that carries out a rollout's steps, for every controller and for a rollback too."""

import dataclasses
import functools
from pathlib import Path
from typing import TYPE_CHECKING

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.lifecycle import drift, watching
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import RolloutError
from pulumi_skyserve.lifecycle.rollout import conditions, room, send, steps
from pulumi_skyserve.lifecycle.rollout.conditions import Goal
from pulumi_skyserve.model.snapshot import Snapshot, Stored
from pulumi_skyserve.model.submission import Mode

if TYPE_CHECKING:
    from pulumi_skyserve.lifecycle.rollout.checks import Endpoint

_CERTIFICATE = ("service", "tls", "certfile")


def can_resume(live: Snapshot, task: tasks.Task) -> bool:
    """Whether the controller is rolling this task out already, and has not failed at it."""
    if not drift.same_content(live.stored.task, task):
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

    def run(self, start: steps.Start) -> Snapshot:
        """Return the service as it is after the last step. A version that fails raises."""
        for step in steps.for_version(self.desired, start):
            self._carry_out(step)
        return self._last_seen if self.desired.options.wait else self.look()

    def look(self) -> Snapshot:
        seen = self.controller.find(self.desired.name, self.desired.kind)
        if seen is None or seen.hash != self._last_seen.hash:
            raise RolloutError(f"{self.desired.name!r} was removed at once.", reversible=False)
        return seen

    def _carry_out(self, step: steps.Step) -> None:
        ctx, controller, desired = self.ctx, self.controller, self.desired
        must_stay_ready = desired.options.settle_seconds > 0
        match step:
            case steps.Create():
                sent = send.submission(desired, self.owner, self.token)
                self.seen = send.create(ctx, controller, desired.name, sent)
                self.goal = Goal(self.seen.hash, self.seen.version, desired.task, must_stay_ready)
            case steps.Update(mode, earlier):
                self._update(desired, mode, earlier)
            case steps.ShrinkPool(count, earlier, regrow):
                if task := room.smaller_pool(self._last_seen, desired.task, count):
                    self._update(dataclasses.replace(desired, task=task), "rolling", earlier)
                    self._wait(steps.Wait(0, 0))
                    if regrow:
                        self._update(desired, "rolling", earlier)
            case steps.MakeRoom(count):
                self._make_room(count)
            case steps.Resume():
                self.goal = Goal.resuming(self._last_seen, desired.task)
            case steps.Wait():
                self._wait(step)
            case steps.ProbeEndpoint() if endpoint := self._endpoint():
                # Where there are checks, they decide what a silent endpoint means.
                if (fault := endpoint.probe(desired.task)) and not desired.options.checks:
                    ctx.report.warn(
                        f"The replicas are ready, but the endpoint isn't, seen from here: {fault}."
                    )
            case steps.CheckEndpoint(check) if endpoint := self._endpoint():
                if fault := endpoint.check(check):
                    raise RolloutError(f"{self._label} failed a check: {fault}.")

    def _update(self, desired: Desired, mode: Mode, earlier: Stored | None) -> None:
        live = self._last_seen
        if earlier is None and not desired.files_at_hand:  # As with `ignore_changes` on the files.
            earlier = live.stored
        sent = send.submission(desired, self.owner, self.token, earlier)
        self.replaced = self.replaced or live.stored
        version = send.update(self.ctx, self.controller, live, sent, mode)
        self.goal = Goal(
            live.hash,
            version,
            desired.task,
            must_stay_ready=desired.options.settle_seconds > 0,
            excused=conditions.troubled(live),
            had=conditions.wanted_count(live, live.stored.task or desired.task),
        )

    def _make_room(self, max_unavailable: int) -> None:
        assert self.goal is not None
        self._observe()
        if self._last_seen.makes_room or not room.old_rows(self._last_seen, self.goal):
            return
        if self.desired.abilities.makes_room:
            self.ctx.report.warn(
                "The local controller was not told max_unavailable for this version, or is too old "
                "to know it, so more than the wanted count may be alive. `pulumi-skyserve "
                "controller stop` lets the current one start, and leaves the replicas running."
            )
        while room.old_rows(self._last_seen, self.goal):
            for row in room.to_end(self._last_seen, self.goal, max_unavailable):
                try:
                    self.controller.terminate_replica(self.desired.name, row.replica_id)
                except ControllerError as error:  # The next look shows whether it still runs.
                    self.ctx.report.progress(f"can't end replica {row.replica_id} yet: {error}")
            self._watch.pause(self.seen, self._deadline)
            self._observe()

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
            self._watch.pause(self.seen, ends)

    def _observe(self) -> conditions.Done | conditions.Waiting:
        """Look at the service once. A version that has failed or run out of time raises."""
        assert self.goal is not None
        seen = self._watch.look(self._deadline)
        outcome = conditions.judge(seen, self.goal)
        if isinstance(outcome, conditions.Failed):
            tail = watching.log_tail(self.controller, seen, outcome.row)
            message = f"{self._label} failed: {outcome.text}.{tail}"
            raise RolloutError(message, reversible=outcome.reversible)
        self.seen = seen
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
                tail = watching.log_tail(self.controller, seen, outcome.row)
                raise RolloutError(
                    f"{self._label} was not done within timeout_seconds "
                    f"({desired.timeout_seconds:g} s). Last seen: {text}.{tail}"
                )
        return outcome

    @functools.cached_property
    def _deadline(self) -> float:
        """It counts from the first look, and all the steps share it."""
        return self.ctx.now() + self.desired.timeout_seconds

    @property
    def _watch(self) -> watching.Watch:
        return watching.Watch(self.ctx, self.controller, self.desired.name, self.desired.kind)

    def _endpoint(self) -> "Endpoint | None":
        """None for a pool, and for a service that has no replica to answer."""
        from pulumi_skyserve.lifecycle.rollout.checks import Endpoint  # Loads an HTTP library.

        seen, desired = self._last_seen, self.desired
        if not seen.endpoint or not seen.ready_count:
            return None
        source = desired.sources.get(_CERTIFICATE)
        certificate = Path(source.path).expanduser() if source else None
        patience = min(desired.abilities.lag_seconds, desired.timeout_seconds)
        return Endpoint(self.ctx, seen.endpoint, patience, certificate)

    @property
    def _last_seen(self) -> Snapshot:
        assert self.seen is not None
        return self.seen

    @property
    def _label(self) -> str:
        assert self.goal is not None
        return f"Version {self.goal.version} of {self.desired.name!r}"
