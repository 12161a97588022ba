"""Whether to hold a new version back from traffic, with how many replicas and for how long."""

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle import conditions
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.model import effects, statuses
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot


def count(desired: Desired, wanted: int) -> int:
    """How many replicas a hold launches, of the `wanted`. 0 means that there is no hold."""
    options, scaling = desired.options, desired.task.scaling
    # A service at zero runs one replica for its probe alone. A held one ends even if the run dies.
    exposes_keys = desired.task.tls and desired.capabilities.provisions
    may_hold = options.wait and options.checks_run != "after_traffic" and not exposes_keys
    if not options.holds and (wanted or not may_hold or desired.kind == "pool"):
        return 0
    if options.trial or not desired.keeps_replicas:  # Replicas that can't be kept are thrown away.
        wanted = 1
    return max(1, scaling.num_overprovision, min(wanted, options.max_unavailable or wanted))


def for_create(desired: Desired) -> int:
    """A create has no traffic yet, so hold only for a trial or to have a replica at all."""
    least = desired.task.scaling.least
    return count(desired, least) if desired.options.trial or not least else 0


def for_update(desired: Desired, live: Snapshot, stable: tasks.Task | None) -> int:
    """Never hold a task that may be serving, as its replicas would fail the hold's probe."""
    if effects.replica_digest(desired.task.document) in serving(live, stable):
        return 0
    return count(desired, conditions.wanted_count(live, desired.task))


def serving(live: Snapshot, stable: tasks.Task | None) -> set[str]:
    """Digests of the tasks that serving replicas may run. Older ones likely run `stable`."""
    versions = {row.version for row in live.replicas if has_served(row)}
    found = [live.stored.task] if live.stored.task and live.version in versions else []
    digests: set[str] = set()
    if versions - {live.version}:
        found += [stable] if stable else []
        digests.update(live.hold.beneath if live.hold else ())
    return digests | {effects.replica_digest(task.document) for task in found}


def lifetime(desired: Desired, live: Snapshot | None) -> float:
    """How long a held replica may last, plus the time that an earlier run's hold allowed."""
    earlier = live.hold.seconds if live and live.hold else 0
    checks = sum(2 * (each.rounds + 1) * each.limit_seconds for each in desired.options.checks)
    return earlier + desired.timeout_seconds + desired.task.probe.initial_delay_seconds + checks


def has_served(row: ReplicaRow) -> bool:
    return row.status in (statuses.READY, statuses.NOT_READY)
