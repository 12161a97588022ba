"""What an operator wants to know of a live service, beyond its outputs."""

import contextlib
import dataclasses

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import conditions, machines
from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot, Stored
from pulumi_skyserve.pricing.prices import Prices

#: SkyPilot gives no detail for a failed replica, so we explain its status instead.
_CAUSES = {
    statuses.FAILED: "its `setup` or `run` failed, or ended",
    statuses.FAILED_INITIAL_DELAY: "it did not pass its probe within initial_delay_seconds",
    statuses.FAILED_PROBING: "it was ready, and then stopped passing its probe",
    statuses.FAILED_PROVISION: "no machine could be launched for it",
    statuses.FAILED_CLEANUP: "its machines could not be removed, and may still be billed",
    statuses.UNKNOWN: "the controller lost track of it, and its machines may still be billed",
    statuses.NOT_READY: "it fails its probe",
    statuses.PREEMPTED: "its spot machine was taken back",
}


@dataclasses.dataclass(frozen=True)
class Failure:
    replica_id: int
    status: str
    reason: str


@dataclasses.dataclass(frozen=True)
class Overview:
    """Its fields are keys of `pulumi-skyserve status --json`."""

    owner: str | None
    #: Since a replica was first ready or, until then, since the first launch.
    age_seconds: int | None
    gpus: dict[str, float]
    #: None if any replica's price is unknown, or if no machine is rented.
    cost_per_hour: float | None
    #: Whether the newest version is held. None if the task is hidden from this user.
    held: bool | None
    #: None once the newest version alone serves, at its full count.
    progress: str | None
    failures: list[Failure]


def of(seen: Snapshot, prices: Prices, now: float) -> Overview:
    stored = Stored()
    with contextlib.suppress(SkyServeError):  # One unreadable task must not hide the rest.
        stored = seen.stored
    launches = [row.launched_at for row in seen.replicas if row.launched_at]
    since = seen.first_ready_at or min(launches, default=None)
    amounts = [cluster.dollars(prices) for cluster in machines.billed(seen, prices)]
    is_priced = None not in amounts and (prices.rented or bool(amounts))
    is_priced &= not seen.replicas_unknown
    return Overview(
        owner=stored.annotation.owner or None,
        age_seconds=max(0, int(now - since)) if since else None,
        gpus=machines.gpus(machines.clusters(seen, prices.rented)),
        cost_per_hour=round(sum(filter(None, amounts)), 6) if is_priced else None,
        held=None if seen.withheld else stored.hold is not None,
        progress=_progress(seen, stored),
        failures=[Failure(r.replica_id, r.status, reason(r)) for r in seen.replicas if r.failed],
    )


def reason(row: ReplicaRow) -> str:
    """Why a replica is in its status. It is empty if there is nothing to explain."""
    return row.detail or _CAUSES.get(row.status, "")


def _progress(seen: Snapshot, stored: Stored) -> str | None:
    if seen.status in statuses.PAST_SERVING:
        return None
    if seen.replicas_unknown:
        return "its replicas are unknown, as SkyPilot failed to read them"
    if stored.task is None:
        return seen.withheld or f"version {seen.version} has no task that can be read"
    if stored.hold:
        return _held(seen)
    outcome = conditions.rollout_status(seen, conditions.Goal.resuming(seen, stored.task))
    if isinstance(outcome, conditions.Failed):
        return f"version {seen.version} failed: {outcome.text}"
    return outcome.text if isinstance(outcome, conditions.Waiting) else None


def _held(seen: Snapshot) -> str:
    new = [row for row in seen.replicas if row.version == seen.version]
    live = [row for row in new if row.live]
    launched = sum(row.status not in conditions.WITHOUT_MACHINE for row in live)
    parts = [f"{launched}/{max(1, len(live))} launched"]
    if failed := sum(row.failed for row in new):
        parts.append(f"{failed} failed")
    old = sum(row.ready and row.version < seen.version for row in seen.replicas)
    parts.append(f"{old} old ready")
    return f"version {seen.version} is held back from traffic: {', '.join(parts)}"
