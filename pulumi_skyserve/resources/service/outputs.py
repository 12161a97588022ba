"""A service's and a pool's outputs: what is seen of it, and what follows from its task."""

import dataclasses

from pulumi_skyserve.model import outputs as seen


@dataclasses.dataclass(frozen=True)
class Derived:
    revision: str | None = None
    """Names the pins, scripts and files that serve, for another service's `promoted_from`."""
    cost_per_hour: float | None = None
    """Dollars an hour at the minimum count, as of the last update. Null if the price is unknown."""


@dataclasses.dataclass(frozen=True)
class ServiceOutputs(Derived, seen.ServiceOutputs):
    pass


@dataclasses.dataclass(frozen=True)
class PoolOutputs(Derived, seen.PoolOutputs):
    pass
