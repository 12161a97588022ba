"""A service's and a pool's outputs: what is seen of it, and what it is estimated to cost."""

import dataclasses

from pulumi_skyserve.model import outputs as seen


@dataclasses.dataclass(frozen=True)
class Estimated:
    cost_per_hour: float | None = None
    """Dollars an hour at the minimum count, as of the last update. Null if the price is unknown."""


@dataclasses.dataclass(frozen=True)
class ServiceOutputs(Estimated, seen.ServiceOutputs):
    pass


@dataclasses.dataclass(frozen=True)
class PoolOutputs(Estimated, seen.PoolOutputs):
    pass
