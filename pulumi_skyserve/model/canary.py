"""A share of real traffic that a new version must serve well, and what a gateway sees of it."""

import dataclasses
from typing import Annotated, Literal

from msgspec import Meta

Outcome = Literal["open", "succeeded", "failed", "left"]


@dataclasses.dataclass(frozen=True)
class Canary:
    """A share of real traffic that a new version must serve well before it goes live."""

    share: Annotated[float, Meta(gt=0, lt=1)] | None = None
    """The fraction of requests that it gets. By default, what loads one replica as a live one."""
    max_error_increase: Annotated[float, Meta(gt=0, lt=1)] = 0.05
    """The rise in the failing fraction of requests that must be ruled out."""
    max_slowdown: Annotated[float, Meta(ge=1)] = 1.5
    """A limit on its p90 time to the first byte, as a ratio to the live version's."""
    max_seconds: Annotated[float, Meta(gt=0, le=86400)] = 1800
    """How long to wait for a verdict."""
    undecided: Literal["fail", "pass"] = "fail"
    """What becomes of the version when there is too little traffic for a verdict."""


@dataclasses.dataclass(frozen=True)
class Observation:
    """One randomly assigned request, as a gateway reports it.

    A request may be reported any number of times while it is open. Its end is reported once, last.
    One whose end will never be known, because its gateway is lost, should be reported as `left`.
    """

    id: str
    """Unique across gateways."""
    began: float
    """When it began, in seconds since the canary did."""
    to_canary: bool
    share: float
    """The chance that it had of going to the canary."""
    first_byte_seconds: float | None = None
    """Its time to the first byte, if it has had one."""
    waited_seconds: float = 0
    """Without a first byte, how long it has waited, or had when it ended."""
    outcome: Outcome = "open"
    """`left` means that the client went away."""
    conversation: str = ""
    """With `affinity`, what it was assigned with. It is the same on every gateway."""
