"""A canary's share of a service's requests, as a gateway is told of it and reports on it."""

import dataclasses

from pulumi_skyserve.model.canary import Outcome

#: A lease that is not renewed lapses after at most this long.
LEASE_SECONDS = 20


@dataclasses.dataclass(frozen=True)
class Lease:
    #: Letters and digits. It tells this canary's requests from those of any other.
    id: str
    #: The token of the route whose requests are shared.
    live: str
    share: float
    #: The token of the route to the canary's service. It is `live`, except in a replacement.
    new: str
    version: int
    replica_ids: tuple[int, ...]
    #: How many live replicas get an equal share, to be compared with. 0 compares with them all.
    baseline: int = 0

    @property
    def chance(self) -> float:
        """The chance that a reported request had of going to the canary."""
        return 0.5 if self.baseline else self.share


@dataclasses.dataclass(frozen=True)
class Began:
    id: str
    #: In Unix time by the gateway's clock, as are the other times here.
    at: float
    to_canary: bool
    #: As in `Observation`.
    conversation: str = ""


@dataclasses.dataclass(frozen=True)
class Ended:
    at: float
    outcome: Outcome


#: How far the gateway's two logs have been read: that of beginnings, and that of ends.
Cursor = tuple[int, int]


@dataclasses.dataclass(frozen=True)
class Batch:
    """What became of a lease's requests since a cursor. The maps are by the request's id."""

    cursor: Cursor
    now: float
    began: list[Began] = dataclasses.field(default_factory=list)
    first_bytes: dict[str, float] = dataclasses.field(default_factory=dict)
    ended: dict[str, Ended] = dataclasses.field(default_factory=dict)
    #: False while the gateway's controller lists none of the lease's replicas.
    is_in_force: bool = True
