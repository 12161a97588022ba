"""The usual case, in which nothing has happened to a service.

A refresh of such services loads no more of the lifecycle than this, so keep its imports few.
"""

import dataclasses
from typing import Any

import msgspec

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle import watching
from pulumi_skyserve.lifecycle.context import Context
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


def outputs(seen: Snapshot, controller: Address) -> dict[str, Any]:
    """The public outputs of a service or pool, as plain data."""
    found: dict[str, Any] = msgspec.to_builtins(declared.of(seen, str(controller)))
    return found
