"""The keys that a resource leaves as they are on the controller, by `ignore_changes`."""

import dataclasses

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.desired import Desired, Source
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import effects
from pulumi_skyserve.pins import references
from pulumi_skyserve.pins.references import Pin
from pulumi_skyserve.task.document import copied


def apply(old: State, new: Desired) -> tuple[State, Desired]:
    """Take the live values at the ignored keys, so that they are neither a change nor drift."""
    if not new.ignored:
        return old, new
    live = old.live_task
    rolled_out = _with_live_values(old.desired, old, new.ignored)
    still_differs = tasks.changed_keys(rolled_out.task.document, live.document)
    old = dataclasses.replace(old, desired=rolled_out, drifted=live if still_differs else None)
    return old, _with_live_values(new, old, new.ignored)


def _with_live_values(desired: Desired, old: State, ignored: tuple[tasks.Key, ...]) -> Desired:
    document = before = desired.task.document
    for pattern in ignored:
        document = copied(document, old.live_task.document, pattern)
    for key in effects.MODEL:  # They come from `model`, which ignoring `envs` doesn't cover.
        if key not in ignored and () not in ignored:
            document = copied(document, before, key)
    if not tasks.changed_keys(before, document):
        return desired
    sources = {}
    for key, content in tasks.local_sources(document).items():
        source = desired.sources.get(key) or old.desired.sources.get(key) or Source("")
        is_ours = content == tasks.value_at(before, key)
        sources[key] = source if is_ours else Source(source.path, at_hand=False)
    task = dataclasses.replace(tasks.from_stored(document), warnings=desired.task.warnings)
    task = references.pinned(task, _live_pins(old, ignored))
    return dataclasses.replace(desired, task=task, sources=sources)


def _live_pins(old: State, ignored: tuple[tasks.Key, ...]) -> list[Pin]:
    """A reference that is ignored keeps its live pin, even if that is due for renewal."""
    live = old.live_task.document
    rest = live
    for pattern in ignored:
        rest = copied(rest, {}, pattern)
    others = references.find(rest).values()
    keeps_model = references.MODEL_REVISION in ignored or () in ignored
    return [
        pin
        for pin in references.pins_of(live)
        if (keeps_model if pin.reference.kind == "model" else pin.fixed not in others)
    ]
