"""The steps that wait for a version to serve."""

import dataclasses

from pulumi_skyserve.lifecycle import conditions
from pulumi_skyserve.lifecycle.conditions import Done, Outcome, Waiting
from pulumi_skyserve.lifecycle.rollout import submit
from pulumi_skyserve.lifecycle.rollout.steps.base import Progress, Rollout, WaitStep

#: How long a service that is ready may take to get an address, as a cloud's load balancer does.
_ADDRESS_SECONDS = 300


@dataclasses.dataclass(frozen=True)
class WaitReady(WaitStep):
    """Wait until the version alone serves, and has done so for `settle_seconds`."""

    settle_seconds: float
    #: The wait lasts up to this long while replaced replicas are still shutting down.
    drain_seconds: float

    def poll(self, rollout: Rollout, progress: Progress) -> Progress:
        if not isinstance(conditions.rollout_status(progress.seen, progress.goal), Done):
            return dataclasses.replace(progress, ready_since=None)
        since = progress.waited if progress.ready_since is None else progress.ready_since
        return dataclasses.replace(progress, ready_since=since)

    def condition(self, rollout: Rollout, progress: Progress) -> Outcome:
        outcome = conditions.rollout_status(progress.seen, progress.goal)
        if not isinstance(outcome, Done) or progress.ready_since is None:
            return outcome
        needed = self.settle_seconds if outcome.count else 0
        needed = max(needed, self.drain_seconds) if outcome.draining else needed
        left = progress.ready_since + needed - progress.waited
        if left <= 0:
            return outcome
        stage = "draining" if outcome.draining else "settling"
        # A replica may be unready for only one round of probes, so check twice in each.
        recheck = min(left, progress.goal.task.probe.interval_seconds / 2)
        return Waiting(f"{outcome.text}, {stage}", recheck_seconds=recheck, can_time_out=False)


@dataclasses.dataclass(frozen=True)
class WaitAddress(WaitStep):
    """Wait a limited time for an API server to report the endpoint, then go on regardless."""

    def is_needed(self, rollout: Rollout, progress: Progress) -> bool:
        seen = progress.seen
        return not seen.endpoint and not submit.is_behind_firewall(rollout.controller, seen)

    def condition(self, rollout: Rollout, progress: Progress) -> Outcome:
        ends = min(rollout.desired.timeout_seconds, progress.step_began + _ADDRESS_SECONDS)
        left = ends - progress.waited
        if progress.seen.endpoint or left <= 0:
            return Done()
        return Waiting("waiting for the endpoint's address", recheck_seconds=left)
