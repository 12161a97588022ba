"""From a plan to the inputs that the engine should mark as changed."""

import dataclasses

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle import ignore_changes
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.plan import describe
from pulumi_skyserve.lifecycle.plan.decision import Action, Plan, decide
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import effects
from pulumi_skyserve.resources import base, paths
from pulumi_skyserve.resources.contract import Diff
from pulumi_skyserve.resources.service import files_input, pins_input, task_arguments
from pulumi_skyserve.resources.service.inputs import task_keys
from pulumi_skyserve.resources.state_format import PLACE, Checked

#: The path for a change that no argument shows, such as a new owner or a rollout to resume.
_ITSELF = (PLACE,)


def of(plan: Plan, old: State, asked: Desired, new: Checked) -> Diff:
    settings = [(name,) for name in plan.settings]
    keys = [_input_at(asked.kind, key) for key in plan.changed]
    if any(key in asked.sources or key in old.desired.sources for key in plan.changed):
        keys.append((files_input.FILES,))
    keys += [*settings, *((name,) for name in plan.unknown)]
    diff = Diff(tuple(dict.fromkeys(keys)) or (_ITSELF,))
    if plan.action is Action.REPLACE_SERVICE:
        diff = dataclasses.replace(diff, replaces=tuple(settings), delete_first=plan.delete_first)
    # The inputs don't show a failed run, what the quick status found, or files a policy chose.
    by_state = decide(*ignore_changes.apply(old, asked)).action is not Action.NONE
    visible = by_state and not (old.trouble or old.unrouted) and _has_its_files(asked, new)
    return base.with_replacements(dataclasses.replace(diff, shown_by_inputs=visible), new.place)


def describe_delete_first(
    diff: Diff, planned: Plan, old: State, asked: Desired
) -> describe.Description:
    """Describe a replacement that deletes first because of one of Pulumi's options."""
    causes = tuple(dict.fromkeys(key[0] for key in diff.replaces))
    plan = Plan(Action.REPLACE_SERVICE, changed=planned.changed, settings=causes, delete_first=True)
    return describe.update(plan, old, asked)


def hiding(description: describe.Description, new: Checked) -> describe.Description:
    """Leave out the values of what `hide_diffs` names. An indented line continues the last."""
    patterns, shown, is_hidden = list(map(paths.parse, new.place.options.hide_diffs)), [], False
    for line in description.details:
        if not line.startswith(" "):
            is_hidden = paths.overlaps(patterns, paths.parse(line.partition(": ")[0]))
        if not is_hidden:
            shown.append(line)
    return dataclasses.replace(description, details=shown)


def _input_at(kind: tasks.Kind, key: tasks.Key) -> tasks.Key:
    if key == effects.TRIGGERS:
        return ("triggers",)
    if key == effects.PINS:
        return (pins_input.PINS,)
    if key in effects.MODEL:
        return ("model",)
    argument = task_arguments.argument_at(key)
    return argument if argument[0] in task_keys(kind) else (task_arguments.OTHER_KEYS,)


def _has_its_files(asked: Desired, new: Checked) -> bool:
    if not asked.sources:
        return True
    stored = files_input.loads(new.arguments)
    return all(
        key in stored and stored[key].source.path == s.path for key, s in asked.sources.items()
    )
