"""How an operation fails."""

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.state import State


class RolloutError(SkyServeError):
    """A version failed to go into service."""

    def __init__(self, message: str, *, reversible: bool = True) -> None:
        super().__init__(message)
        #: False when the service is gone, broken, or now runs someone else's version.
        self.reversible = reversible


class OwnershipError(SkyServeError):
    """The service, or the controller, is not the one that this resource may change."""


class CancelledError(SkyServeError):
    """The user interrupted a wait. `state`, if set, records what is live and unfinished."""

    def __init__(self, state: State | None = None, detail: str = "") -> None:
        message = "Cancelled. The controller carries on; `pulumi up` takes it from there."
        super().__init__(f"{message}\n{detail}".strip())
        self.state = state
