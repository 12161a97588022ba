"""The lines of a plan that show which model, commit and image its replicas will run."""

from collections.abc import Collection, Mapping

from pulumi_skyserve import task as tasks
from pulumi_skyserve.model import effects
from pulumi_skyserve.pins import references
from pulumi_skyserve.pins.promotion import Content
from pulumi_skyserve.pins.references import Pin, Reference
from pulumi_skyserve.task.errors import printable
from pulumi_skyserve.task.variables import UNKNOWN


def of_create(task: tasks.Task) -> list[str]:
    return lines(tasks.Task({}), task, [effects.PINS, *effects.MODEL])


def lines(before: tasks.Task, after: tasks.Task, keys: Collection[tasks.Key]) -> list[str]:
    """List each pin that is new, and any change of the model. `keys` are those that change."""
    if not {effects.PINS, *effects.MODEL} & set(keys):
        return []
    old, new = (Content.of(task).targets for task in (before, after))
    found = []
    for reference, target in sorted(new.items()):
        is_pinned = target not in ("", reference.ref)
        is_shown = is_pinned or (reference.kind == "model" and UNKNOWN not in str(reference))
        if is_shown and old.get(reference) != target:
            line = Pin(reference, target) if is_pinned else f"model: {reference}"
            found.append(printable(f"{line}{_earlier(reference, old)}"))
    had, has = (tasks.value_at(task.document, references.MODEL) for task in (before, after))
    if had and not has and references.MODEL in keys:
        found.append("model: removed")
    return found


def other_keys(
    before: tasks.Task, after: tasks.Task, keys: Collection[tasks.Key]
) -> list[tasks.Key]:
    """The keys whose change `lines` doesn't show."""
    keys = [key for key in keys if key not in effects.MODEL]
    if effects.PINS not in keys:
        return keys
    one, other = (references.unpinned(task).document for task in (before, after))
    return [key for key in keys if tasks.value_at(one, key) != tasks.value_at(other, key)]


def _earlier(reference: Reference, old: Mapping[Reference, str]) -> str:
    if reference in old:
        return f" (was {references.short(old[reference]) or 'not pinned'})"
    models = [each for each in old if each.kind == reference.kind == "model"]
    return f" (was {models[0]})" if models else ""
