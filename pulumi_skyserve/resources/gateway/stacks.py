"""Telling from an owner's name which stack a gateway or a key belongs to."""

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.resources.stack_state import StackState
from pulumi_skyserve.task.errors import printable


def prefix(owner: str, urn: str) -> str:
    """How the owners in this URN's stack begin. It is empty if this owner is not one of them."""
    before, label, _ = f"/{owner}".partition(f"/{StackState(urn).label}")
    return f"{before}{label}"[1:] if label else ""


def require_ours(owner: str, urn: str, what: str) -> None:
    """Two states must not hold one resource, or either could delete it."""
    if not prefix(owner, urn):
        raise SkyServeError(
            f"{what} belongs to {printable(owner)}, in another stack, so it can't be imported. "
            "Use `pulumi state move` to bring it here."
        )
