"""The steps that send the user's checks to held replicas or to the endpoint."""

import dataclasses
from pathlib import Path

from pulumi_skyserve.lifecycle import conditions
from pulumi_skyserve.lifecycle.checks.runner import CheckFailedError, CheckRunner
from pulumi_skyserve.lifecycle.checks.target import Target
from pulumi_skyserve.lifecycle.conditions import Failed
from pulumi_skyserve.lifecycle.rollout.steps.base import Progress, Rollout, Step, error_for
from pulumi_skyserve.model import effects
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot

_CERTIFICATE = ("service", "tls", "certfile")
#: How long the name of a cloud's new load balancer may take to resolve.
_DNS_SECONDS = 600


@dataclasses.dataclass(frozen=True)
class CheckHeld(Step):
    """Run the full check on the first held replica, against a live one. Ask the others once."""

    check: Check

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        runner = CheckRunner(rollout.ctx, progress.goal.task, self.check)
        live = _serving_replica(rollout, progress.seen)
        baseline = runner.baseline(live, ()) if live and self.check.compares else None
        for index, row in enumerate(conditions.held_rows(progress.seen, progress.goal)):
            held = replica(rollout, row)
            try:
                runner.run_once(held) if index else runner.run(held, baseline, live)
            except CheckFailedError as fault:
                failed = Failed(f"on replica {row.replica_id}, {fault}", row)
                raise error_for(rollout, progress, "failed a check", failed) from None
        return progress


@dataclasses.dataclass(frozen=True)
class RecordBaseline(Step):
    """Keep the live version's answers to a check that will run only once that version is gone."""

    check: Check

    def is_needed(self, rollout: Rollout, progress: Progress) -> bool:
        task = rollout.desired.task
        return not effects.same_replicas(progress.seen.stored.task or task, task)

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        target = endpoint(rollout, progress.seen)
        if target is None:
            return progress
        answers = CheckRunner(rollout.ctx, rollout.desired.task, self.check).baseline(target, ())
        return dataclasses.replace(progress, baselines=(*progress.baselines, (self.check, answers)))


@dataclasses.dataclass(frozen=True)
class CheckEndpoint(Step):
    """Send a check through the load balancer, or to a replica if there is no endpoint."""

    check: Check

    def start(self, rollout: Rollout, progress: Progress) -> Progress:
        seen, task, check = progress.seen, rollout.desired.task, self.check
        target = endpoint(rollout, seen) or _serving_replica(rollout, seen)
        if target is None and not conditions.wanted_count(seen, task):
            rollout.ctx.report.warn(f"The check {check} is skipped: the service has no replica.")
            return progress
        baseline = next((answers for each, answers in progress.baselines if each == check), None)
        if target is None:
            failed = Failed(f"{check} could not be sent, as no replica is ready.")
        else:
            try:
                CheckRunner(rollout.ctx, task, check).run(target, baseline)
                return progress
            except CheckFailedError as fault:
                failed = Failed(f"at {target.url}, {fault}", next(iter(seen.serving), None))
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
        target = endpoint(rollout, seen)
        if target and not (rollout.live and rollout.live.endpoint == seen.endpoint):
            dns_seconds = min(_DNS_SECONDS, desired.timeout_seconds)
            target = dataclasses.replace(target, dns_seconds=dns_seconds)
        if target and (fault := target.probe(desired.task)):
            report.warn(
                "The replicas are ready, but the endpoint isn't, seen from here: "
                f"at {seen.endpoint}, {fault.text}."
            )
        return progress


def replica(rollout: Rollout, row: ReplicaRow) -> Target:
    assert row.endpoint
    return Target(rollout.ctx, rollout.controller.route_to(row.endpoint))


def endpoint(rollout: Rollout, seen: Snapshot) -> Target | None:
    """Return the endpoint, or None for a pool or a service with no ready replica."""
    desired = rollout.desired
    if not seen.endpoint or not seen.ready_count:
        return None
    source = desired.sources.get(_CERTIFICATE)
    path = Path(source.path).expanduser() if source else None
    certificate = path if path and path.is_file() else None  # A manual change may lack it.
    retry_seconds = min(desired.capabilities.lag_seconds, desired.timeout_seconds)
    return Target(rollout.ctx, seen.endpoint, retry_seconds, certificate)


def _serving_replica(rollout: Rollout, seen: Snapshot) -> Target | None:
    return replica(rollout, seen.serving[0]) if seen.serving else None
