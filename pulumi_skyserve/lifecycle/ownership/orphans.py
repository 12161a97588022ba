"""Orphans: services that this stack owns but its state lacks, such as after a killed create.

A provider sees one resource at a time, so an unfamiliar service may belong to another resource of
the stack (a sibling). It is an orphan only if the stack's whole state lacks it too. That state is
slow to read, so we wait while the siblings that are still to come could account for all of them.
"""

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.listings import Listing
from pulumi_skyserve.lifecycle.stack import Stack
from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.model.snapshot import Snapshot

#: A refresh doesn't say how many siblings there are, but they arrive within this time.
_SIBLING_SECONDS = 0.3


def report(
    ctx: Context,
    resource: Desired,
    listing: Listing,
    *,
    is_new: bool = False,
    wait_seconds: float = _SIBLING_SECONDS,
) -> None:
    """Warn of the orphans in a listing. Only the first resource to pass that listing does so."""
    siblings, stack = ctx.run.siblings, ctx.stack
    siblings.add(resource.name)
    is_ours = stack is not None and stack.label in resource.owner
    if stack and is_ours and ctx.run.is_first(("orphans", resource.controller, resource.kind)):
        staying = [seen for seen in listing.values() if seen.status != statuses.SHUTTING_DOWN]
        suspects = {seen.name for seen in staying if seen.mentions(stack.label)}
        unmet = siblings.lacks(suspects, wait_seconds)
        siblings.defer(
            unmet, lambda: _warn_of_unrecorded(ctx, stack, resource, listing, unmet, is_new)
        )
    siblings.arrive(resource.owner)


def _warn_of_unrecorded(
    ctx: Context,
    stack: Stack,
    resource: Desired,
    listing: Listing,
    suspects: set[str],
    is_new: bool,
) -> None:
    prefix, where = "".join(resource.owner.partition(stack.label)[:2]), resource.controller
    unmet = ctx.run.siblings.lacks(suspects)
    owned = {name for name in unmet if owner_of(listing[name]).startswith(prefix)}
    if not owned:
        return
    recorded = stack.recorded()
    if recorded is not None and not is_new and resource.name not in recorded:
        recorded = None  # We read the state of another organization's stack of the same name.
    if recorded is None:  # With no state, we can judge only this resource's own services.
        owned = {name for name in owned if owner_of(listing[name]) == resource.owner}
    for name in sorted(ctx.run.siblings.lacks(owned - (recorded or set()))):
        if text := warning(listing[name], where, stack.backend, is_sure=recorded is not None):
            ctx.report.warn(text)


def warning(seen: Snapshot, where: Address, backend: str, is_sure: bool = True) -> str | None:
    """What to say of a service that has this stack's name in its owner, but isn't in its state."""
    annotation, label = seen.stored.annotation, f"The {seen.kind} {seen.name!r}"
    if not annotation.backend or not backend:
        return (
            f"{label} was made for {annotation.owner}, and this stack's state lacks it. It may "
            "belong to a stack of the same name in another backend. If there is none, it keeps "
            "running whatever Pulumi destroys."
        )
    if annotation.backend != backend:
        return None
    finding = "is not in its state" if is_sure else "seems to be in no state"
    return (
        f"{label} belongs to this stack and {finding}, so it keeps running. It was made for "
        f"{annotation.owner}, and an `up` that declares that resource as it then was takes it "
        f"over. Otherwise remove it with `pulumi-skyserve down {seen.name} --controller {where}`."
    )


def owner_of(seen: Snapshot) -> str:
    try:
        return seen.stored.annotation.owner
    except SkyServeError:  # Another resource's unreadable task must not fail this one.
        return ""
