"""Choosing a resource's pins in `check`, so that plans, policies and saved plans all see them."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import drift, pinning
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.plan import decision, replacement
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import effects
from pulumi_skyserve.pins import promotion, references
from pulumi_skyserve.pins.references import Pin, Reference
from pulumi_skyserve.resources import paths, pulumi_cli
from pulumi_skyserve.resources.contract import UNKNOWN, ProgramInfo, Properties
from pulumi_skyserve.resources.service import pins_input, resolve
from pulumi_skyserve.resources.service.pins_input import PINS
from pulumi_skyserve.resources.service.task_arguments import OTHER_KEYS
from pulumi_skyserve.resources.stack_state import StackState
from pulumi_skyserve.resources.state_format import Checked
from pulumi_skyserve.task.document import without
from pulumi_skyserve.task.normal.resources import GROUPS

_PROMOTED = "promoted_from"
#: The arguments that can hold a reference, and the keys of a git workdir and of images.
_HOLDERS = ("model", "workdir", "resources", "envs", "task_file", OTHER_KEYS)
_PLACES = [("workdir",), *(("resources", name) for name in ("image_id", *GROUPS))]
#: The other keys that pins follow from.
_BASIS = [("run",), ("setup",), effects.TRIGGERS]


def with_pins(
    ctx: Context, kind: tasks.Kind, checked: Checked, before: Checked | None, at: ProgramInfo
) -> Checked:
    given, place = checked.arguments, checked.place
    if PINS in given:  # `ignore_changes` keeps them.
        return checked
    if (_PROMOTED,) in place.late:  # An output that is missing must not turn the guard off.
        given = {_PROMOTED: "", **given}
    had = before.arguments if before else {}
    if without(had, PINS) == given and (PINS in had or not place.late):
        text = had.get(PINS)
    elif given.keys() & {*_HOLDERS, _PROMOTED}:
        text = _choose(ctx, kind, Checked(given, place), before, at)
    else:
        text = None
    if text is None:
        return checked
    ctx.run.pins[at.urn] = text
    return Checked({**checked.arguments, PINS: text}, place)


def reporting_moves(
    ctx: Context, state: State, checked: Checked
) -> contextlib.AbstractContextManager[None]:
    """Around a refresh, say which of the resource's references have moved."""
    if not references.pins_of(state.live_task.document) or not pinning.is_on(None):
        return contextlib.nullcontext()
    today = ctx.stack.config("skyserve:pin") if isinstance(ctx.stack, StackState) else ""
    if not pinning.is_on(today or checked.place.config.get("pin")):
        return contextlib.nullcontext()
    renewed_by = _PROMOTED if _PROMOTED in checked.arguments else "triggers"
    return pinning.reporting_moves(ctx, state.live_task, renewed_by)


def _choose(
    ctx: Context, kind: tasks.Kind, checked: Checked, before: Checked | None, at: ProgramInfo
) -> str | None:
    new = resolve.desired(kind, checked, None, validate=False)
    looks_up, revision = pinning.is_on(at.config.get("pin")), checked.arguments.get(_PROMOTED)
    unknown = [key for keys in new.unknown.values() for key in keys]

    def awaits(keys: Iterable[tasks.Key]) -> bool:
        return any(paths.overlaps(unknown, key) for key in keys)

    promoted: Mapping[Reference, str] | None = {}
    if revision is not None:
        is_early = (
            revision == UNKNOWN or awaits([*promotion.KEYS, *_PLACES]) or "model" in new.unknown
        )
        promoted = None if is_early else promotion.targets_for(new.task, revision)
    if not references.find(new.task.document):
        # A saved plan allows no input that the preview lacked, and expects each that it had.
        may_have = "workdir" in checked.arguments or "resources" in checked.arguments
        return UNKNOWN if awaits(_PLACES) else "[]" if may_have else None

    old = resolve.desired(kind, before, None, validate=False) if before else None
    was = old.task if old else None
    lacks_login = bool({(), ("envs",), ("secrets",)} & set(unknown))
    if promoted is None or lacks_login or awaits([*_PLACES, *effects.MODEL, *_BASIS]):
        if looks_up and not lacks_login:
            pinning.check_model(ctx, new.task, was)
        return UNKNOWN
    if (saved := pulumi_cli.running().planned_input(at.urn, PINS)) not in (None, UNKNOWN):
        return saved
    if old and before:
        known = pins_input.loads(before.arguments)
        launches = _launches(old, new, known)
    else:
        known, launches = _inherited(ctx, new, at)
    wanted = pinning.Request(new, known, promoted, launches, looks_up, at.files_may_come)
    pins = pinning.choose(ctx, wanted, was)
    return UNKNOWN if pins is None else pins_input.dumps(pins)


def _launches(old: Desired, new: Desired, known: list[Pin]) -> bool:
    """Whether this change launches new replicas even with no new pin."""
    state = State(old, None, "", "", {}, files_inside=old.files_inside)
    kept = dataclasses.replace(new, task=references.pinned(new.task, known), unknown={})
    with contextlib.suppress(SkyServeError):  # The diff reports a change that is impossible.
        return decision.decide(state, kept).action >= decision.Action.REPLACE_REPLICAS
    return False


def _inherited(ctx: Context, new: Desired, at: ProgramInfo) -> tuple[list[Pin], bool]:
    """Return the pins of what a create replaces or takes over, and whether it launches anyway."""
    entry = ctx.stack.entry(at.organization) if isinstance(ctx.stack, StackState) else None
    stored: Properties = entry.get("inputs", {}) if entry else {}
    texts = (ctx.run.pins.get(at.urn), stored.get(PINS))
    known = [
        pin for text in texts if isinstance(text, str) for pin in pins_input.loads({PINS: text})
    ]
    live = replacement.predecessor(ctx, new, patient=True)
    if live is None or live.stored.task is None:
        return known, True
    known += references.pins_of(live.stored.task.document)
    kept = dataclasses.replace(new, task=references.pinned(new.task, known))
    keys = decision.changed_keys(live.stored.task, drift.to_send(kept, kept.task, live))
    replaces = any(effects.of(key) is effects.Effect.REPLACE_REPLICAS for key in keys)
    return known, replaces or live.name != new.name
