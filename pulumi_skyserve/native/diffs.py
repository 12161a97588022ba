"""From the names in a handler's diff to property paths that the engine can display."""

import re
from typing import Any

from pulumi.runtime.proto import provider_pb2

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.plan import describe
from pulumi_skyserve.resources.contract import SEALED, Diff, Properties
from pulumi_skyserve.task.document import leaves

_Kind = provider_pb2.PropertyDiff
_VIEW = "task"


def response(
    diff: Diff, old_inputs: Properties, old_outputs: Properties, inputs: Properties
) -> provider_pb2.DiffResponse:
    changes = provider_pb2.DiffResponse
    reply = provider_pb2.DiffResponse(
        changes=changes.DIFF_SOME if diff.changed else changes.DIFF_NONE,
        deleteBeforeReplace=diff.delete_first,
        hasDetailedDiff=True,
    )
    viewed = _by_name(old_outputs.get(_VIEW)) | _by_name(inputs.get(_VIEW))
    given = _by_name(old_inputs) | _by_name(inputs)
    for name in diff.changed:
        argument, in_view = given.get(name), viewed.get(name) and (_VIEW, *viewed[name])
        # An argument is the better label, unless the change came from the file or from drift.
        if argument and (
            _differs(old_inputs, inputs, argument) or not _differs(old_outputs, inputs, in_view)
        ):
            key, olds = argument, old_inputs
        elif in_view:
            key, olds = in_view, old_outputs
        else:  # The owner, say, or a rollout to resume: no readable property changes.
            key, olds = (SEALED,), old_inputs
        replaces = name in diff.replaces
        entry = reply.detailedDiff[_path(key)]
        if key[0] not in reply.diffs:
            reply.diffs.append(key[0])
        if replaces and key[0] not in reply.replaces:
            reply.replaces.append(key[0])
        entry.inputDiff = olds is old_inputs
        entry.kind = _kind(
            tasks.value_at(olds, key),
            tasks.value_at(inputs, key),
            replaces or entry.kind == _Kind.UPDATE_REPLACE,
        )
    return reply


def _by_name(document: Any) -> dict[str, tasks.Key]:
    """Each key at any depth, under the name that a plan gives it."""
    keys = [leaf[:depth] for leaf, _ in leaves(document) for depth in range(1, len(leaf) + 1)]
    return {describe.key_names([key])[0]: key for key in keys}


def _differs(old: Properties, new: Properties, key: tasks.Key | None) -> bool:
    return key is not None and bool(tasks.value_at(old, key) != tasks.value_at(new, key))


def _kind(old: Any, new: Any, replaces: bool) -> "provider_pb2.PropertyDiff.Kind.ValueType":
    if old is None:
        return _Kind.ADD_REPLACE if replaces else _Kind.ADD
    if new is None:
        return _Kind.DELETE_REPLACE if replaces else _Kind.DELETE
    return _Kind.UPDATE_REPLACE if replaces else _Kind.UPDATE


def _path(key: tasks.Key) -> str:
    return "".join(map(_step, key)).removeprefix(".")


def _step(name: str) -> str:
    quoted = name.replace('"', r"\"")
    return f".{name}" if re.fullmatch(r"[A-Za-z_]\w*", name) else f'["{quoted}"]'
