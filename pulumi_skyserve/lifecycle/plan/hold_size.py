"""Whether to hold a new version back from traffic, with how many replicas and for how long."""

import math

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle import conditions
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.model import effects, statuses
from pulumi_skyserve.model.canary import Canary
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot

#: Allows for rounding, so that a share of 0.1 beside nine replicas fills one.
_TOLERANCE = 1e-6


def count(desired: Desired, wanted: int) -> int:
    """How many replicas a hold launches, of the `wanted`. 0 means that there is no hold."""
    options, scaling = desired.options, desired.task.scaling
    # A service at zero runs one replica for its probe alone. A held one ends even if the run dies.
    exposes_keys = desired.task.tls and desired.capabilities.provisions
    may_hold = options.wait and options.checks_run != "after_traffic" and not exposes_keys
    if not options.holds and (wanted or not may_hold or desired.kind == "pool"):
        return 0
    # Replicas that can't be kept are thrown away.
    needed = 1 if options.holds_few or not desired.keeps_replicas else wanted
    if options.canary:
        needed = max(needed, canary_replicas(options.canary, wanted))
    most = _may_end(desired, wanted) if options.max_unavailable else wanted
    return max(1, scaling.num_overprovision, min(needed, wanted, most))


def room(desired: Desired, held: int, live: Snapshot | None) -> int:
    """How many old replicas may be ended to make room for the held ones."""
    return min(held, _may_end(desired, len(live.serving) if live else 0))


def _may_end(desired: Desired, live_count: int) -> int:
    """A canary needs a live replica to be compared with."""
    options = desired.options
    if options.canary:
        return min(options.max_unavailable, max(0, live_count - 1))
    return options.max_unavailable


def for_create(desired: Desired) -> int:
    """A create has no traffic yet, so hold only for a trial or to have a replica at all."""
    least = desired.task.scaling.least
    desired = desired.with_options(canary=None)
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
    if canary := desired.options.canary:
        checks += canary.max_seconds + desired.options.drain_seconds
    return earlier + desired.timeout_seconds + desired.task.probe.initial_delay_seconds + checks


def canary_share(canary: Canary, live: int) -> float:
    """By default, what loads one new replica as each of the `live` ones is."""
    return canary.share or 1 / (max(1, live) + 1)


def canary_load(canary: Canary, live: int) -> float:
    """The canary's traffic, as a multiple of one live replica's."""
    share = canary_share(canary, live)
    return max(1, live) * share / (1 - share)


def canary_replicas(canary: Canary, live: int) -> int:
    """As many as the share fills. With more, a version that has lost capacity would pass."""
    return max(1, math.floor(canary_load(canary, live) + _TOLERANCE))


def baseline_replicas(share: float, live: int, used: int) -> int:
    """How many live replicas to compare the canary's `used` ones with. 0 stands for all.

    Replicas that share a queue absorb each other's bursts, so fewer look slower at the same load.
    So the two sides are made alike, unless that would add to any live replica's load.
    """
    fits = live * share - _TOLERANCE <= used <= 2 * live * share + _TOLERANCE
    return used if fits and used < live and share < 0.5 else 0


def has_served(row: ReplicaRow) -> bool:
    return row.status in (statuses.READY, statuses.NOT_READY)
