"""The usual case, in which nothing has happened to a service.

A refresh of such services loads no more of the lifecycle than this, so keep its imports few.
"""

import dataclasses
from typing import Any

import msgspec

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import watching
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.listings import Listing
from pulumi_skyserve.lifecycle.ownership import strays
from pulumi_skyserve.model import outputs as declared
from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.model.snapshot import Snapshot

PAST_SERVING = (*statuses.SERVICE_BROKEN, statuses.SHUTTING_DOWN)


@dataclasses.dataclass(frozen=True)
class Footprint:
    """The little of a state that is needed to see that nothing has happened to its service."""

    name: str
    kind: tasks.Kind
    controller: Address
    owner: str
    hash: str
    token: str
    #: The version that was last seen to be ours and in order. None if there is anything to check.
    version: int | None
    endpoint: str | None


def is_quiet(recorded: Footprint, live: Snapshot | None) -> bool:
    """Whether it is plain, without parsing the stored task, that the state is still true."""
    return (
        live is not None
        and (live.hash, live.version) == (recorded.hash, recorded.version)
        and live.status not in PAST_SERVING
        and not live.rollout_error
        and live.mentions(recorded.token)
    )


def read(ctx: Context, recorded: Footprint, timeout: float | None) -> dict[str, Any] | None:
    """Return the outputs if nothing else has changed."""
    with watching.patiently(ctx, timeout):
        controller = ctx.connect(recorded.controller)
        listing = ctx.run.listings.take(controller, recorded.controller, recorded.kind)
    strays.report(ctx, recorded, listing)
    live = listing.get(recorded.name)
    if live is None or not is_quiet(recorded, live):
        return None
    return outputs(live.reached_at(recorded.endpoint), recorded.controller)


def undisturbed(ctx: Context, recorded: Footprint, timeout: float | None = None) -> bool:
    """A quick way to see the usual case: as far as a glance tells, nothing has happened."""
    listing = glance(ctx, recorded, timeout)
    return listing is None or is_quiet(recorded, listing.get(recorded.name))


def glance(ctx: Context, recorded: Footprint, timeout: float | None) -> Listing | None:
    """A preview gives up on it after a moment. A run that deploys waits for it, or fails."""
    where, listings = recorded.controller, ctx.run.listings
    try:
        if ctx.run.deploys.is_set():
            with watching.patiently(ctx, timeout):
                listing = listings.take(ctx.connect(where), where, recorded.kind)
        else:
            listing = listings.glance(ctx.connect, where, recorded.kind)
    except SkyServeError as error:
        if ctx.run.deploys.is_set():
            raise SkyServeError(
                f"{error}\nWithout its controller, `up` can't tell that {recorded.name!r} serves. "
                "To deploy other resources meanwhile, name them with `--target`."
            ) from None
        ctx.warn_once(
            "The plan rests on Pulumi's state alone, which shows nothing of a failed or "
            f"interrupted run. `--refresh` makes sure of what serves. The cause: {error}"
        )
        return None
    # The engine diffs one resource at a time, so no sibling would turn up while we waited.
    strays.report(ctx, recorded, listing, patience=0)
    live = listing.get(recorded.name)
    if live and live.target and not live.ready_count and live.version == recorded.version:
        ctx.warn_once(f"The {live.kind} {live.name!r} has no ready replica. It is {live.status}.")
    return listing


def outputs(seen: Snapshot, controller: Address) -> dict[str, Any]:
    """The public outputs of a service or pool, as plain data."""
    found: dict[str, Any] = msgspec.to_builtins(declared.of(seen, str(controller)))
    return found
