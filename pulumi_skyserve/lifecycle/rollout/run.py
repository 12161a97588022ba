"""The one loop that carries out a rollout's steps, for every controller and for a rollback too."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.lifecycle import drift, watching
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import RolloutError
from pulumi_skyserve.lifecycle.rollout import conditions, send, steps
from pulumi_skyserve.lifecycle.rollout.conditions import Goal
from pulumi_skyserve.model.snapshot import Snapshot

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
            case steps.Update(mode):
                live, sent = self._last_seen, send.submission(desired, self.owner, self.token)
                version = send.update(ctx, controller, live, sent, mode)
                excused = conditions.troubled(live)
                self.goal = Goal(live.hash, version, desired.task, must_stay_ready, excused)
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

    def _wait(self, step: steps.Wait) -> None:
        ctx, goal, limit = self.ctx, self.goal, self.desired.timeout_seconds
        assert goal is not None
        watch = watching.Watch(ctx, self.controller, self.desired.name, self.desired.kind)
        deadline = ctx.now() + limit
        done_since: float | None = None
        while True:
            seen = watch.look(deadline)
            outcome, now = conditions.judge(seen, goal), ctx.now()
            if isinstance(outcome, conditions.Failed):
                tail = watching.log_tail(self.controller, seen, outcome.row)
                message = f"{self._label} failed: {outcome.text}.{tail}"
                raise RolloutError(message, reversible=outcome.reversible)
            self.seen = seen
            if isinstance(outcome, conditions.Waiting):
                ctx.report.progress(outcome.text)
                if now >= deadline:
                    tail = watching.log_tail(self.controller, seen, outcome.row)
                    raise RolloutError(
                        f"{self._label} was not done within timeout_seconds ({limit:g} s). Last "
                        f"seen: {outcome.text}.{tail}"
                    )
                done_since = None
                watch.pause(seen, deadline)
                continue
            done_since = now if done_since is None else done_since
            ends = done_since + conditions.steady_seconds(step, outcome)
            stage = ", draining" if outcome.draining else ", settling"
            ready = f"version {goal.version}: {outcome.count} ready"
            ctx.report.progress(ready if now >= ends else ready + stage)
            if now >= ends:
                return
            watch.pause(seen, ends)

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
