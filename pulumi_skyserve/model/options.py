"""The arguments that say how a change is carried out. Changing one makes no version."""

import dataclasses
from typing import Annotated, Literal

from msgspec import Meta

from pulumi_skyserve.model.check import Check

UpdateMode = Literal["auto", "rolling", "blue_green"]

_WEEK = 7 * 24 * 3600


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
    """On delete, erase the records of one that has failed or is stuck."""


@dataclasses.dataclass(frozen=True)
class ServiceOptions(Options):
    checks: tuple[Check, ...] = ()
    """Requests that a new version must pass."""
