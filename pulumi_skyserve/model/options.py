"""The arguments that say how a change is carried out. Changing one makes no version."""

import dataclasses
from typing import Annotated, Literal

from msgspec import Meta

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.model.canary import Canary
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.gateway import Route
from pulumi_skyserve.model.scaling import Scaling

UpdateMode = Literal["auto", "rolling", "blue_green"]

_WEEK = 7 * 24 * 3600
_MOST_REPLICAS = 1_000_000


@dataclasses.dataclass(frozen=True)
class Options:
    update_mode: UpdateMode = "auto"
    """How replicas are replaced. `auto` picks blue-green when old and new should not mix."""
    on_failure: Literal["rollback", "keep"] = "rollback"
    """What a failed update does with the new version."""
    timeout_seconds: Annotated[float, Meta(gt=0, le=_WEEK)] | None = None
    """How long a rollout may take. By default, the probe's initial delay plus time to provision."""
    settle_seconds: Annotated[float, Meta(ge=0, le=_WEEK)] = 1.5
    """How long the new version must stay ready before the rollout counts."""
    wait: bool = True
    """False returns as soon as the controller has accepted a version."""
    adopt: bool = False
    """Take over a live service or pool of this name that no stack owns."""
    purge: bool = False
    """On delete, erase the records of a failed or stuck service. SkyPilot then ends no machine."""
    max_unavailable: Annotated[int, Meta(ge=0, le=_MOST_REPLICAS)] = 0
    """How many old replicas may stop before their replacements are ready."""
    max_cost_per_hour: Annotated[float, Meta(ge=0)] | None = None
    """Refuse a plan whose peak costs more dollars an hour than this, or has no known price."""
    max_gpus: Annotated[float, Meta(ge=0)] | None = None
    """Refuse a plan whose peak uses more GPUs than this."""

    def __post_init__(self) -> None:
        if self.max_unavailable and self.update_mode == "blue_green":
            raise SkyServeError(
                "max_unavailable: a blue-green update needs all the old and new replicas at once. "
                "Remove it, or set `update_mode` to 'rolling' or 'auto'."
            )


@dataclasses.dataclass(frozen=True)
class ServiceOptions(Options):
    checks: tuple[Check, ...] = ()
    """Requests and commands that a new version must pass."""
    trial: bool = False
    """Launch one replica, held back from traffic, and the rest only once it has passed."""
    checks_run: Literal["auto", "before_traffic", "after_traffic"] = "auto"
    """When checks run. `auto` is before traffic wherever the new replicas can be reached."""
    gateways: tuple[str, ...] = ()
    """The addresses of the gateways that route to it. Python also takes the `Gateway`s."""
    route: Route = dataclasses.field(default_factory=Route)
    """How those gateways route to it."""
    canary: Canary | None = None
    """Give a new version a share of real traffic through the gateways, and judge it by that."""
    scaling: Scaling | None = None
    """Have the gateways scale it on its open requests, by a schedule, or both."""

    def __post_init__(self) -> None:
        super().__post_init__()
        holder = "trial" if self.trial else "canary" if self.canary else ""
        if holder and self.checks_run == "after_traffic":
            raise SkyServeError(
                f"{holder}: a {holder} comes before the version takes all traffic, "
                "but checks_run is 'after_traffic'. Remove one of the two."
            )
        if not self.wait and (holder or self.checks_run == "before_traffic"):
            raise SkyServeError(
                f"{holder or 'checks_run'}: only a run that waits can hold a version back and "
                "then release it. Remove this, or `wait=False`."
            )

    @property
    def drain_seconds(self) -> float:
        """How long to wait for the requests open at a gateway, after a canary or in a delete."""
        return self.timeout_seconds or 600

    @property
    def holds(self) -> bool:
        """Whether new replicas must be held and checked before they take traffic."""
        checks_first = bool(self.checks) and self.checks_run != "after_traffic"
        return self.wait and (self.trial or checks_first or self.canary is not None)

    @property
    def holds_few(self) -> bool:
        """Whether most new replicas are launched only once the held ones have passed."""
        return self.trial or (self.canary is not None and not self.checks)
