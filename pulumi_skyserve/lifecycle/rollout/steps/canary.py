"""The steps that give a version a share of real traffic, judge it, and take the share away."""

import dataclasses
import math
import uuid
from collections.abc import Mapping

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import conditions, gateway_calls
from pulumi_skyserve.lifecycle.canary import analysis
from pulumi_skyserve.lifecycle.canary.analysis import Analysis
from pulumi_skyserve.lifecycle.conditions import Done, Failed, Outcome, Waiting
from pulumi_skyserve.lifecycle.gateway_calls import Gateway
from pulumi_skyserve.lifecycle.plan import canary_plan, hold_size
from pulumi_skyserve.lifecycle.rollout.steps.base import (
    Progress,
    Rollout,
    Step,
    WaitStep,
    error_for,
)
from pulumi_skyserve.model.check_result import CanaryResult
from pulumi_skyserve.model.lease import LEASE_SECONDS, Batch, Lease

#: The gateways are asked this often, and the controller, which costs more, after so many rounds.
_ROUND_SECONDS, _ROUNDS = 0.1, 20
_LEAVE_OUT = "leave `canary` out for this one release"
_NO_BASELINE = "no live replica serves, so there is nothing to compare the canary with"


def steps() -> list[Step]:
    return [Start(), WaitVerdict(), End(), WaitDrained(), ApplyVerdict()]


@dataclasses.dataclass(frozen=True)
class RequireTraffic(Step):
    """Before anything changes, see that the canary could get a share of something."""

    def is_needed(self, rollout: Rollout, progress: Progress) -> bool:
        """A replacement that a run left unfinished gets its share from the service before it."""
        stable = rollout.revisions.stable
        return not (stable and stable.inherited)

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        if not any(progress.routes.values()):
            raise SkyServeError(
                "canary: no gateway routes to the service yet, so there is no traffic to share. "
                f"Nothing was changed. Add `gateways` in a run of its own, or {_LEAVE_OUT}."
            )
        _require_baseline(rollout, len(progress.seen.serving))
        return progress


@dataclasses.dataclass(frozen=True)
class RefuseUnheld(Step):
    """A version that was sent without a canary, and has begun to serve, can't be held any more."""

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        seen = progress.seen
        if len({row.version for row in seen.serving}) > 1:
            raise SkyServeError(
                "canary: this task was sent without one, and has begun to take traffic. Nothing "
                f"was changed. Run `pulumi-skyserve rollback {seen.name}` and change `triggers`, "
                f"or {_LEAVE_OUT}."
            )
        rollout.ctx.report.warn("There is no canary: this task has all the traffic already.")
        return progress


@dataclasses.dataclass(frozen=True)
class Start(Step):
    """Choose the share and its replicas: held ones, or those of a service that replaces another."""

    undoes_if_cancelled = True

    def is_needed(self, rollout: Rollout, progress: Progress) -> bool:
        return bool(_live_routes(progress)) and not progress.canary_result

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        settings, seen, goal = rollout.desired.options.canary, progress.seen, progress.goal
        assert settings is not None
        rows, live = conditions.held_rows(seen, goal), len(seen.serving)
        if not goal.held:
            rows = [row for row in seen.serving if row.version == goal.version]
            replaced = [each for group in progress.replaced.values() for each in group]
            live = max(sum(each.ready.values()) for each in replaced)
        _require_baseline(rollout, live)
        if not live:
            rollout.ctx.report.warn(f"The version goes live with no verdict: {_NO_BASELINE}.")
            return dataclasses.replace(progress, canary_result=CanaryResult())
        ids = tuple(row.replica_id for row in rows[: hold_size.canary_replicas(settings, live)])
        share, name = hold_size.canary_share(settings, live), uuid.uuid4().hex[:12]
        baseline = hold_size.baseline_replicas(share, live, len(ids))
        leases = {
            address: Lease(name, old, share, new, goal.version, ids, baseline)
            for address, (old, new) in _live_routes(progress).items()
        }
        began = Analysis.of(settings, rollout.ctx.now(), leases)
        return dataclasses.replace(progress, canary=began)

    def undo(self, rollout: Rollout, progress: Progress) -> None:
        if progress.canary and progress.lapses_at is None:
            _end_leases(progress.canary)


class _WhileRunning(Step):
    def is_needed(self, rollout: Rollout, progress: Progress) -> bool:
        return progress.canary is not None and not progress.canary_result


@dataclasses.dataclass(frozen=True)
class WaitVerdict(_WhileRunning, WaitStep):
    """Renew the leases until the canary is over. Its share must end before its failure is told."""

    counts_against_timeout = False

    def poll(self, rollout: Rollout, progress: Progress) -> Progress:
        running = _running(progress)
        if failed := conditions.failure(progress.seen, progress.goal):
            running = dataclasses.replace(running, fault=failed.text)
        for _ in range(_ROUNDS):
            if running.is_over:
                break
            rollout.ctx.sleep(_ROUND_SECONDS)
            rollout.ctx.check_cancelled()
            running = _renewed(rollout, running)
        return dataclasses.replace(progress, canary=running)

    def condition(self, rollout: Rollout, progress: Progress) -> Outcome:
        running = _running(progress)
        if running.is_over:
            return Done()
        share, counts = canary_plan.percent(running.share), running.verdict.counts
        text = f"version {progress.goal.version} has {share} of the traffic; {counts}"
        return Waiting(text, recheck_seconds=0, can_time_out=False)


@dataclasses.dataclass(frozen=True)
class End(_WhileRunning):
    """Take the share to zero. On a gateway that doesn't answer, it has to lapse."""

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        has_ended = _end_leases(_running(progress))
        lapses_at = progress.waited + (0 if has_ended else LEASE_SECONDS)
        return dataclasses.replace(progress, lapses_at=lapses_at)


@dataclasses.dataclass(frozen=True)
class WaitDrained(_WhileRunning, WaitStep):
    """A controller ends a replica that was never ready at once, so its requests must end first."""

    counts_against_timeout = False

    def poll(self, rollout: Rollout, progress: Progress) -> Progress:
        running = _running(progress)

        def count(each: Gateway) -> int:
            lease = running.leases[str(each.address)]
            status = each.observe(lease.new)
            return status.open_requests.get(lease.version, 0) if status else 0

        found, _ = gateway_calls.on_each(running.reporting, count)
        return dataclasses.replace(progress, open_requests=sum(found.values()))

    def condition(self, rollout: Rollout, progress: Progress) -> Outcome:
        is_late = progress.waited - progress.step_began > rollout.desired.options.drain_seconds
        if progress.waited < (progress.lapses_at or -math.inf):
            text = "waiting for the canary's share to lapse"
        elif progress.open_requests and not is_late:
            text = f"waiting for the canary's open requests: {progress.open_requests}"
        else:
            return Done()
        return Waiting(text, recheck_seconds=0.5, can_time_out=False)


@dataclasses.dataclass(frozen=True)
class ApplyVerdict(_WhileRunning):
    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        running, report, seen = _running(progress), rollout.ctx.report, progress.seen
        if progress.open_requests:
            report.warn(
                f"Requests that have not ended in time may be cut: {progress.open_requests}."
            )
        if running.failure:
            ids = next(iter(running.leases.values())).replica_ids
            rows = [row for row in seen.replicas if row.replica_id in ids]
            row = max(rows, key=lambda each: each.failed, default=None)
            failed = conditions.failure(seen, progress.goal) or Failed("")
            failed = dataclasses.replace(failed, text=f"{running.failure}.", row=row)
            raise error_for(rollout, progress, "was stopped", failed)
        if running.result.passed:
            report.info(f"{running.verdict} in {running.elapsed:.0f} s")
        else:
            report.warn(f'The version goes live, as `undecided` is "pass": {running.verdict}.')
        return dataclasses.replace(progress, canary_result=running.result)


def _running(progress: Progress) -> Analysis:
    assert progress.canary is not None
    return progress.canary


def _live_routes(progress: Progress) -> Mapping[str, tuple[str, str]]:
    """On each gateway, the tokens of the route that has the traffic and of the canary's."""
    found = {}
    for address, status in progress.routes.items():
        if status and progress.goal.held and not status.standby:
            found[address] = status.route.token, status.route.token
        elif status and progress.replaced.get(address):
            found[address] = progress.replaced[address][0].route.token, status.route.token
    return found


def _require_baseline(rollout: Rollout, live_count: int) -> None:
    settings = rollout.desired.options.canary
    if settings and not live_count and settings.undecided == "fail":
        raise SkyServeError(
            f'canary: {_NO_BASELINE}. Wake the service with a request, set `undecided` to "pass", '
            f"or {_LEAVE_OUT}."
        )


def _renewed(rollout: Rollout, running: Analysis) -> Analysis:
    def renew(each: Gateway) -> Batch:
        leased = running.reporting[str(each.address)]
        return each.renew_lease(leased.lease, leased.cursor)

    batches, failures = gateway_calls.on_each(running.reporting, renew)
    errors = {address: str(error) for address, error in failures.items()}
    running, lost = analysis.advanced(running, batches, errors, rollout.ctx.now())
    for address, cause in lost.items() if running.reporting else ():
        rollout.ctx.report.warn(f"The canary goes on without the gateway {address}: {cause}")
    return running


def _end_leases(running: Analysis) -> bool:
    """Return whether all are known to have ended. A gateway that dropped out isn't waited for."""
    ended, _ = gateway_calls.on_each(
        running.reporting, lambda each: each.end_lease(running.leases[str(each.address)])
    )
    return len(ended) == len(running.leases)
