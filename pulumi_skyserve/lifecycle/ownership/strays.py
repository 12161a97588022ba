"""Services that have this stack's mark and are not in its state, as a killed create leaves them.

A provider is handed one resource at a time, so a service that it has not met may just be a
sibling's. It is called a stray only if the stack's state, read as a whole, lacks it too. That is
slow to read, so the verdict is put off while the siblings that are yet to come could explain all.
"""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.snapshot import Snapshot

if TYPE_CHECKING:
    from pulumi_skyserve.lifecycle.context import Context
    from pulumi_skyserve.lifecycle.desired import Desired
    from pulumi_skyserve.lifecycle.listings import Listing
    from pulumi_skyserve.lifecycle.unchanged import Footprint

#: In a refresh, nobody says how many siblings there are, but they turn up this quickly.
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
        #: How many services and pools the program has, if it says, and the owners of those so far.
        self.declared = 0
        self._arrived: set[str] = set()
        self._put_off: list[tuple[set[str], Callable[[Context], None]]] = []

    def put_off(self, suspects: set[str], verdict: Callable[["Context"], None]) -> None:
        with self._grown:
            self._put_off.append((suspects, verdict))

    def arrive(self, ctx: "Context", owner: str) -> None:
        """Count a resource of the program, and give each verdict that need wait no longer."""
        with self._grown:
            self._arrived.add(owner)
            to_come = max(0, self.declared - len(self._arrived))
            due = [each for each in self._put_off if len(each[0] - self._names) > to_come]
            self._put_off = [each for each in self._put_off if each not in due]
        for _, verdict in due:
            verdict(ctx)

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
    met, stack = ctx.run.met, ctx.stack
    met.add(resource.name)
    is_ours = stack is not None and stack.label in resource.owner
    if stack and is_ours and ctx.run.is_first(("strays", resource.controller, resource.kind)):
        staying = [seen for seen in listing.values() if seen.status != statuses.SHUTTING_DOWN]
        suspects = {seen.name for seen in staying if seen.mentions(stack.label)}
        unmet = met.lacks(suspects, patience)
        met.put_off(unmet, lambda now: _judge(now, stack, resource, listing, unmet, is_new))
    met.arrive(ctx, resource.owner)


def _judge(
    ctx: "Context",
    stack: Stack,
    resource: "Footprint | Desired",
    listing: "Listing",
    suspects: set[str],
    is_new: bool,
) -> None:
    prefix, where = "".join(resource.owner.partition(stack.label)[:2]), resource.controller
    unmet = ctx.run.met.lacks(suspects)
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
