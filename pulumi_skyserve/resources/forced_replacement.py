"""Telling a create from a replacement that the engine decides on without asking for a diff.

It does so for `replacement_trigger`, `replace_with`, `deleted_with`, `--replace` and a tainted
resource. Each time, `check` is called with no old inputs, just as for a create.
"""

import dataclasses

from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.resources.contract import ProgramInfo
from pulumi_skyserve.resources.stack_state import StackState


@dataclasses.dataclass(frozen=True)
class Replacement:
    #: Our diff asked for the replacement, and has already printed its plan.
    planned: bool = False
    delete_first: bool = False
    #: The condition under which the engine may still delete first, without telling us.
    outage_if: str = ""


def note_planned(ctx: Context, urn: str) -> None:
    ctx.run.is_first(("replace", urn))


def note_gone(ctx: Context, urn: str) -> None:
    """Record that a refresh found it gone, as a previewed refresh leaves it in the state."""
    ctx.run.is_first(("gone", urn))


def of(ctx: Context, at: ProgramInfo, has_olds: bool) -> Replacement | None:
    """Detect a replacement; None means an update or a create. Every `check` must call this."""
    checked_before = not ctx.run.is_first(("check", at.urn))
    if has_olds:
        return None
    diffed = not ctx.run.is_first(("replace", at.urn))
    outage_if = "" if at.declared else "if it has the option `deleteBeforeReplace`"
    if checked_before:
        return Replacement(diffed, at.options.delete_first, outage_if)
    entry = ctx.stack.entry(at.organization) if isinstance(ctx.stack, StackState) else None
    if not entry or entry.get("pendingReplacement") or not ctx.run.is_first(("gone", at.urn)):
        return None
    if not entry.get("taint") and (diffed or entry.get("replaceWith")):
        outage_if = "if a resource that it is replaced with is deleted first"
    return Replacement(False, at.options.delete_first, outage_if)
