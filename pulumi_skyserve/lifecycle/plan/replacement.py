"""The plan for a replacement that Pulumi asks for, and for a create under a given name.

Pulumi doesn't give the new resource the old one's state, so this starts from the live service.
"""

import contextlib
import dataclasses

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.home import Home
from pulumi_skyserve.lifecycle import drift
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.listings import Listing
from pulumi_skyserve.lifecycle.ownership import refusals
from pulumi_skyserve.lifecycle.plan import (
    changes,
    decision,
    describe,
    preview,
    risks,
    sizes,
    task_files,
)
from pulumi_skyserve.lifecycle.plan.decision import Action, Plan
from pulumi_skyserve.lifecycle.plan.describe import Description
from pulumi_skyserve.lifecycle.plan.sizes import Transition
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import address, effects
from pulumi_skyserve.model.snapshot import Snapshot

#: The arguments that decide whether the live service can be taken over.
_PLACING = {"name", "controller", "workspace", "task_file", *effects.FIXED}
_MOST_NAMES = 10


def plan(ctx: Context, new: Desired, delete_first: bool, outage_if: str) -> Description:
    """`outage_if` says when Pulumi may delete the old one first even without `delete_first`."""
    live = predecessor(ctx, new)
    if delete_first:
        return _anew(live, new, delete_first=True)
    if live is None or live.stored.task is None or _PLACING & new.unknown.keys():
        found = Description(
            f"replace: if its name stays, the new resource takes over the live {new.kind}, and "
            f"only a change to the task restarts anything. {_advice(new)}",
            [],
            Transition(None, new),
        )
    elif live.name != new.name:
        found = _anew(live, new, delete_first=False)
    elif refusal := refusals.refusal_to_take(live, new):
        found = Description("this replacement will fail", [refusal], Transition(new.task, new))
    else:
        found = _takeover(live, new)
    if outage_if:
        found.warnings.append(
            f"possible outage: the old {new.kind} is deleted before the new one starts, {outage_if}"
        )
    return found


def by_name(ctx: Context, new: Desired) -> Description:
    """Describe a create with `name` or `adopt`, which may meet a live service of that name."""
    listing, found = _listing(ctx, new), preview.creation(new)
    live = listing.get(new.name) if listing else None
    if live and live.stored.task:
        if refusal := refusals.refusal_to_take(live, new):
            return Description("this create will fail", [refusal], Transition(new.task, new))
        return _adoption(live, new) if new.options.adopt else found
    if new.options.adopt and listing is not None and not live:
        found.warnings.append(_nothing_to_adopt(listing, new))
    elif new.options.adopt:
        found.details.append(f"adopt: if a {new.kind} named {new.name!r} runs, it is taken over")
    return found


def _listing(ctx: Context, new: Desired) -> Listing | None:
    """The services on its controller, or None if they aren't known."""
    if _PLACING & new.unknown.keys():
        return None
    if new.controller == address.LOCAL and not Home.current().database.exists():
        return {}  # It has never run, so there is no need to wait for it.
    with contextlib.suppress(SkyServeError):
        return ctx.run.listings.quick_status(ctx.connect, new.controller, new.kind)
    return None


def _nothing_to_adopt(listing: Listing, new: Desired) -> str:
    text = f"adopt: {new.controller} has no {new.kind} named {new.name!r}, so this creates one"
    free = [
        name
        for name, seen in sorted(listing.items())
        if not seen.withheld and not seen.stored.annotation.owner
    ]
    return f"{text}. These have no owner: {', '.join(free[:_MOST_NAMES])}" if free else text


def _adoption(live: Snapshot, new: Desired) -> Description:
    new = drift.to_send(new, new.task, live)
    old, lead = _state(live, new), f"adopt the live {new.kind} {new.name!r}"
    planned = decision.decide(old, new)
    if planned.action <= Action.RESUME:
        summary = f"{lead}: its task is the same, so nothing restarts"
        return Description(summary, [], Transition(old.live_task, new))
    found = describe.update(planned, old, new, live)
    return dataclasses.replace(found, summary=f"{lead}; {found.summary}")


def predecessor(ctx: Context, new: Desired, *, patient: bool = False) -> Snapshot | None:
    """The live service that a create would take over or replace, if a quick status shows one."""
    with contextlib.suppress(SkyServeError):
        listings = ctx.run.listings
        listing = listings.quick_status(ctx.connect, new.controller, new.kind, patient=patient)
        ours = (seen for seen in listing.values() if seen.stored.annotation.owner == new.owner)
        return listing.get(new.name) or next(ours, None)
    return None


def _state(live: Snapshot | None, new: Desired) -> State:
    """Build the state that this resource would have if it had rolled out the live task."""
    hidden = (*new.hidden, *live.stored.annotation.hidden) if live else new.hidden
    state = State(dataclasses.replace(new, hidden=hidden, unknown={}), None, "", "", {})
    if live is None or live.stored.task is None:
        return state
    was = changes.as_live(drift.refreshed(state, live))
    return dataclasses.replace(state, desired=was, files_inside=live.stored.files_inside)


def _anew(live: Snapshot | None, new: Desired, delete_first: bool) -> Description:
    old = _state(live, new)
    changed = decision.changed_keys(old.live_task, new)
    planned = Plan(Action.REPLACE_SERVICE, "rolling", changed, ("name",), delete_first=delete_first)
    found = describe.update(planned, old, new, live)
    change = found.transition if live else Transition(None, new)
    summary = f"replace the {new.kind}, as Pulumi asks; {sizes.peak(change)}"
    return dataclasses.replace(found, summary=summary, transition=change)


def _takeover(live: Snapshot, new: Desired) -> Description:
    old, lead = _state(live, new), f"replace: the new resource takes over the live {new.kind}"
    planned = decision.decide(old, new)
    if planned.action > Action.RESUME:
        found = describe.update(planned, old, new, live)
        advice = f". {_advice(new)}" if planned.action is Action.KEEP_REPLICAS else ""
        return dataclasses.replace(found, summary=f"{lead}; {found.summary}{advice}")
    change = Transition(old.live_task, new)
    if new.capabilities.rewrites_annotation:
        return Description(f"{lead}, and nothing restarts. {_advice(new)}", [], change)
    # On this controller, only a new version can record the new resource's token.
    if task_files.can_keep(old, new):
        summary = f"{lead} with a new version, and nothing restarts. {_advice(new)}"
        return Description(summary, risks.of(Plan(Action.KEEP_REPLICAS), old, change), change)
    change = dataclasses.replace(change, overlap="replicas", unheld=True)
    summary = f"{lead} with a new version, which replaces its {sizes.noun(new.task)}s"
    return Description(f"{summary}: {task_files.why_not_kept(old, new)}", [], change)


def _advice(new: Desired) -> str:
    return f"For new {sizes.noun(new.task)}s, change the argument `triggers`"
