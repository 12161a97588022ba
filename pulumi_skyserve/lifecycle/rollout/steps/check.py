"""The steps that send the user's checks and probe to replicas or to the endpoint."""

import dataclasses

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import conditions
from pulumi_skyserve.lifecycle.checks.baseline import Baseline
from pulumi_skyserve.lifecycle.checks.runner import CheckFailedError, CheckRunner
from pulumi_skyserve.lifecycle.checks.target import Target
from pulumi_skyserve.lifecycle.conditions import Failed
from pulumi_skyserve.lifecycle.rollout.steps import targets
from pulumi_skyserve.lifecycle.rollout.steps.base import Progress, Rollout, Step, error_for
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.check_result import CheckResult

#: How long the name of a cloud's new load balancer may take to resolve.
_DNS_SECONDS = 600


@dataclasses.dataclass(frozen=True)
class RecordBaselines(Step):
    """Before anything changes, find what each check that compares is compared with."""

    def is_needed(self, rollout: Rollout, progress: Progress) -> bool:
        compares = any(check.compares for check in rollout.desired.options.checks)
        return rollout.compares and compares and not progress.baselines

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        desired, seen = rollout.desired, progress.last_seen
        live = targets.stable(rollout, seen) if seen else None
        recorded: list[CheckResult] = []
        for revision in rollout.history.earlier:
            recorded += revision.results
            if not revision.by_hand:  # A manual change ran no checks, so the one before counts.
                break
        baselines = tuple(
            (check, CheckRunner(rollout.ctx, desired.task, check).baseline(live, recorded))
            for check in desired.options.checks
            if check.compares
        )
        return dataclasses.replace(progress, baselines=baselines)


@dataclasses.dataclass(frozen=True)
class TryProbe(Step):
    """Send a changed probe to a live replica, since a wrong one would take them all out."""

    def is_needed(self, rollout: Rollout, progress: Progress) -> bool:
        return bool(targets.stable_rows(rollout, progress.seen))

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        target = targets.stable(rollout, progress.seen)
        fault = target.probe(rollout.desired.task) if target else None
        if target and not fault:
            return progress
        cause = fault.text if fault else "none can be reached from here"
        raise SkyServeError(
            f"readiness_probe: the new probe was tried on a live replica, and {cause}. The "
            "replicas are kept, so it would have taken them all out of service. Nothing was sent. "
            "Correct the probe, or change `triggers` to try it on new replicas."
        )


@dataclasses.dataclass(frozen=True)
class CheckHeld(Step):
    """Run the full check on the first held replica, beside a live one. Ask the others once."""

    check: Check

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        runner = CheckRunner(rollout.ctx, progress.goal.task, self.check)
        beside = targets.stable_rows(rollout, progress.seen)
        live = targets.replica(rollout, beside[0]) if beside else rollout.predecessor
        for index, row in enumerate(conditions.held_rows(progress.seen, progress.goal)):
            held = targets.replica(rollout, row)
            try:
                if index:
                    runner.run_once(held)
                else:
                    progress = _passed(progress, runner.run(held, _baseline(progress, self), live))
            except CheckFailedError as fault:
                failed = Failed(f"on replica {row.replica_id}, {fault}", row)
                raise error_for(rollout, progress, "failed a check", failed) from None
        return progress


@dataclasses.dataclass(frozen=True)
class CheckEndpoint(Step):
    """Send a check through the load balancer, or to a replica if there is no endpoint."""

    check: Check

    def is_needed(self, rollout: Rollout, progress: Progress) -> bool:
        """Replicas that have passed it before need not be woken for it."""
        return not rollout.proven or bool(progress.seen.serving)

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        seen, check = progress.seen, self.check
        row = next(iter(seen.serving), None)
        target: Target | None = targets.endpoint(rollout, seen)
        target = target or (targets.replica(rollout, row) if row else None)
        failed = Failed(f"{check} could not be sent, as no replica is ready.")
        if target:
            runner = CheckRunner(rollout.ctx, rollout.desired.task, check)
            try:
                result = runner.run(target, _baseline(progress, self), rollout.predecessor)
                return _passed(progress, result)
            except CheckFailedError as fault:
                failed = Failed(f"at {target.url}, {fault}", row)
        raise error_for(rollout, progress, "failed a check", failed)


@dataclasses.dataclass(frozen=True)
class ProbeEndpoint(Step):
    """Send the readiness probe through the load balancer, until it routes to the replicas."""

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        seen, desired, report = progress.seen, rollout.desired, rollout.ctx.report
        if seen.kind == "service" and not seen.endpoint:
            report.warn(
                "The replicas are ready, but SkyPilot gives no endpoint. Its controller may be "
                "busy with a launch, the cloud may have yet to assign an address, or you may "
                "lack read access to the `default` workspace. `pulumi refresh` asks again."
            )
        target = targets.endpoint(rollout, seen)
        if target and not (rollout.live and rollout.live.endpoint == seen.endpoint):
            dns_seconds = min(_DNS_SECONDS, desired.timeout_seconds)
            target = dataclasses.replace(target, dns_seconds=dns_seconds)
        if target and (fault := target.probe(desired.task)):
            report.warn(
                "The replicas are ready, but the endpoint isn't, seen from here: "
                f"at {seen.endpoint}, {fault.text}."
            )
        return progress


def _baseline(progress: Progress, step: CheckHeld | CheckEndpoint) -> Baseline | None:
    return next((found for check, found in progress.baselines if check == step.check), None)


def _passed(progress: Progress, result: CheckResult) -> Progress:
    return dataclasses.replace(progress, results=(*progress.results, result))
