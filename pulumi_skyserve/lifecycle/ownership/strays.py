"""Services that have this stack's mark and are not in its state, as a killed create leaves them.

A provider is handed one resource at a time, so a service that it has not met may just be a
sibling's. It is called a stray only if the stack's state, read as a whole, lacks it too.
"""

import threading
from typing import TYPE_CHECKING, Protocol

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.snapshot import Snapshot

if TYPE_CHECKING:
    from pulumi_skyserve.lifecycle.context import Context
    from pulumi_skyserve.lifecycle.desired import Desired
    from pulumi_skyserve.lifecycle.listings import Listing
    from pulumi_skyserve.lifecycle.state import Footprint

#: The state is slow to read, so it is left unread while siblings keep turning up this quickly.
_SIBLING_SECONDS = 0.3


class Stack(Protocol):
    """The stack that a resource is in."""

    @property
    def label(self) -> str:
        """The part of each of its resources' owners that names the stack."""

    def recorded(self) -> set[str] | None:
        """The names of the services and pools in its state, or None if that can't be read."""


class Met:
    """The names of the services that this run's resources have, or are about to make."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._grown = threading.Condition()

    def add(self, name: str) -> None:
        with self._grown:
            self._names.add(name)
            self._grown.notify_all()

    def lacks(self, names: set[str], patience: float = 0) -> set[str]:
        """Those of `names` that are still unmet once none has been met for `patience` seconds."""
        with self._grown:
            while (unmet := names - self._names) and self._grown.wait(patience):
                pass
            return unmet


def report(
    ctx: "Context",
    resource: "Footprint | Desired",
    listing: "Listing",
    *,
    is_new: bool = False,
    patience: float = _SIBLING_SECONDS,
) -> None:
    """Warn of the strays in a listing. Only the first resource to bring that listing does so."""
    ctx.run.met.add(resource.name)
    stack, where = ctx.stack, resource.controller
    if stack is None or stack.label not in resource.owner:
        return
    if not ctx.run.is_first(("strays", where, resource.kind)):
        return
    prefix = "".join(resource.owner.partition(stack.label)[:2])
    staying = [seen for seen in listing.values() if seen.status != statuses.SHUTTING_DOWN]
    suspects = {seen.name for seen in staying if seen.mentions(stack.label)}
    unmet = ctx.run.met.lacks(suspects, patience)
    marked = {name for name in unmet if _owner(listing[name]).startswith(prefix)}
    if not marked:
        return
    recorded = stack.recorded()
    if recorded is not None and not is_new and resource.name not in recorded:
        recorded = None  # That is the state of another organization's stack of the same name.
    if recorded is None:  # Then only this resource's own services can be told from a sibling's.
        marked = {name for name in marked if _owner(listing[name]) == resource.owner}
    finding = "seems to be in no state" if recorded is None else "is not in its state"
    for name in sorted(ctx.run.met.lacks(marked - (recorded or set()))):
        ctx.report.warn(
            f"The {resource.kind} {name!r} has this stack's mark and {finding}, so it keeps "
            f"running whatever Pulumi destroys. It was made for {_owner(listing[name])}, and an "
            "`up` that declares that resource as it then was takes it over. Otherwise remove it "
            f"with `pulumi-skyserve down {name} --controller {where}`."
        )


def _owner(seen: Snapshot) -> str:
    try:
        return seen.stored.mark.owner
    except SkyServeError:  # Another's unreadable task must not fail this resource.
        return ""
