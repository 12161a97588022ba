"""How a model's requests are divided while it has a canary. This module does no I/O.

Envoy picks a service only after it has picked a cluster, and by turns. A canary needs chance, and
must take from one service alone. So the service is drawn first, by the same priorities and weights.
"""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

from pulumi_skyserve.gateway.backends import Backend, Service
from pulumi_skyserve.gateway.records import Stored, StoredRoute
from pulumi_skyserve.model.lease import Lease

Member = tuple[StoredRoute, Sequence[Backend]]


@dataclasses.dataclass(frozen=True)
class Grant:
    lease: Lease
    #: When it was last renewed, in Unix time. It is 0 until Envoy has its clusters.
    renewed_at: float = 0


@dataclasses.dataclass(frozen=True)
class Share:
    """A fraction of a model's requests, and the replicas that they go to first."""

    member: Member
    fraction: float
    #: The lease that its requests are reported to, if any.
    grant: Grant | None = None
    is_canary: bool = False


def of_model(
    group: Sequence[Member],
    grants: Collection[Grant],
    stored: Stored,
    services: Mapping[str, Service],
) -> list[Share]:
    """One share for each service and each canary, or none if the model has no canary."""
    serving = [entry.route.options for entry, backends in group if backends]
    first = min((each.priority for each in serving), default=0)
    total = sum(each.weight for each in serving if each.priority == first)
    by_route, found = {each.lease.live: each for each in grants}, list[Share]()
    for entry, backends in group:
        options, grant = entry.route.options, by_route.get(entry.route.token)
        own = options.weight / total if backends and options.priority == first else 0
        if grant and (canary := canary_of(grant.lease, stored, services)):
            found.append(Share(canary, own * grant.lease.share, grant, is_canary=True))
            found += _live_shares((entry, backends), own, grant)
        else:
            found.append(Share((entry, backends), own))
    return found if any(each.is_canary for each in found) else []


def _live_shares(live: Member, own: float, grant: Grant) -> list[Share]:
    """Every gateway takes the same replicas for the baseline, and another if one is lost."""
    (entry, backends), lease = live, grant.lease
    if not lease.baseline:
        return [Share(live, own * (1 - lease.share), grant)]
    ordered = sorted(backends, key=lambda each: each.replica_id)
    baseline, others = ordered[: lease.baseline], ordered[lease.baseline :] or ordered
    return [
        Share((entry, baseline), own * lease.share, grant),
        Share((entry, others), own * (1 - 2 * lease.share)),
    ]


def canary_of(lease: Lease, stored: Stored, services: Mapping[str, Service]) -> Member | None:
    """The lease's replicas, for as long as their controller lists them in that version."""
    if (entry := stored.routes.get(lease.new)) is None:
        return None
    service = services.get(entry.route.service_id, Service())
    backends = [
        each
        for each in (service.starting if lease.new == lease.live else service.replicas)
        if each.ip and each.version == lease.version and each.replica_id in lease.replica_ids
    ]
    return (entry, backends) if backends else None
