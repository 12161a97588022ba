"""From a program's arguments and its task file to the inputs of a service or pool."""

import dataclasses
import functools
import os

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import pin
from pulumi_skyserve.pricing import prices
from pulumi_skyserve.resources import arguments, base, paths
from pulumi_skyserve.resources.contract import UNKNOWN, ProgramInfo, Properties, has_unknown
from pulumi_skyserve.resources.service import (
    check_secrets,
    error_origin,
    files_input,
    resolve,
    scaling_input,
    task_arguments,
)
from pulumi_skyserve.resources.service.files_input import FILES
from pulumi_skyserve.resources.service.inputs import INPUTS, task_keys
from pulumi_skyserve.resources.service.pins_input import PINS
from pulumi_skyserve.resources.service.task_arguments import OTHER_KEYS
from pulumi_skyserve.resources.state_format import Checked
from pulumi_skyserve.task.document import as_map, without
from pulumi_skyserve.task.merging import MERGED

_WITH_FILES = ("workdir", "file_mounts", "tls")
_CONFIG = ("inline_files_kib", "pin", *prices.CONFIG)
_WHO_MAKES_IT = (
    "If another resource makes it, add that resource to `depends_on`. Outside Python, pass the "
    "path as that resource's output."
)


def compose(
    ctx: Context, kind: tasks.Kind, given: Checked, before: Checked | None, at: ProgramInfo
) -> Checked:
    ours = [name for name in resolve.DERIVED if (name,) in given.place.ignored]
    named = without(given.arguments, *ours)
    if "workspace" in at.config and not named.get("workspace"):
        named["workspace"] = at.config["workspace"]
    known, _ = resolve.split_unknown(kind, named)
    file = arguments.validate(INPUTS[kind], known, skip=task_keys(kind)).task_file
    if file is not None and _is_missing(file):
        if not at.files_may_come:
            raise tasks.TaskError(
                f"{file}: no such file. A relative path starts from the current folder. "
                + _WHO_MAKES_IT
            )
        named, file = {**named, "task_file": UNKNOWN}, None
    document, warnings = ({}, []) if file is None else tasks.read(file)
    origin = file or "arguments"
    naming_sources = functools.partial(error_origin.naming_sources, kind, named, origin, document)
    with naming_sources():
        merged = _merged(kind, document, named)

    config = {name: at.config[name] for name in _CONFIG if name in at.config}
    place = dataclasses.replace(given.place, wrapped=_by_variable(given), config=config)
    checked = base.keep_ignored(Checked(_spelled(kind, document, merged, named), place), before)
    # Skip validating unchanged inputs, which saves a preview its slowest import.
    if not before or without(before.arguments, FILES, PINS) != without(
        checked.arguments, FILES, PINS
    ):
        with naming_sources():
            if not has_unknown(named):
                tasks.parse(scaling_input.with_target(merged, named), origin)
            resolve.validated_task(kind, checked.arguments)
        for warning in warnings:
            ctx.report.warn(warning)
    check_secrets.refuse_in_commands(checked)
    with naming_sources():
        return _with_files(ctx, kind, checked, before, at)


def _merged(kind: tasks.Kind, document: tasks.Document, given: Properties) -> tasks.Document:
    """Merge the arguments over the file. An unknown one overrides what a known one would."""
    overrides = {name: given.get(name) for name in task_keys(kind)}
    overrides |= {name: None for name in MERGED if overrides[name] == UNKNOWN}
    if overrides.get("ports") == UNKNOWN:
        overrides["ports"] = 1
    return tasks.merge(document, overrides, kind)


def _spelled(
    kind: tasks.Kind, document: tasks.Document, merged: tasks.Document, given: Properties
) -> Properties:
    found = {**without(given, *task_keys(kind)), **task_arguments.as_arguments(kind, merged)}
    found |= {name: UNKNOWN for name, value in given.items() if value == UNKNOWN}
    if document.get("resources") and has_unknown(given.get("resources")):
        found["resources"] = UNKNOWN  # Which of the file's keys stay depends on the value.
    if has_unknown(found.get(OTHER_KEYS)):
        found[OTHER_KEYS] = UNKNOWN
    return found


def _by_variable(given: Checked) -> tuple[tasks.Key, ...]:
    """Mark a secret `envs` variable by variable, so the task file's variables stay readable."""
    envs = given.arguments.get("envs")
    if ("envs",) not in given.place.wrapped or ("envs",) in given.place.late or not as_map(envs):
        return given.place.wrapped
    others = [key for key in given.place.wrapped if key != ("envs",)]
    return tuple(sorted({*others, *(("envs", name) for name in as_map(envs))}))


def _with_files(
    ctx: Context, kind: tasks.Kind, checked: Checked, before: Checked | None, at: ProgramInfo
) -> Checked:
    given, ignored = checked.arguments, checked.place.ignored
    if FILES in given or not any(name in given for name in (*_WITH_FILES, OTHER_KEYS)):
        return checked
    task = resolve.unvalidated_task(kind, given)
    sources, earlier = (
        tasks.local_sources(task.document),
        files_input.loads(before.arguments if before else {}),
    )
    missing = {key: path for key, path in sources.items() if _is_missing(path)}
    kept = {
        key: earlier[key]
        for key in missing.keys() & earlier.keys()
        if paths.overlaps(ignored, task_arguments.argument_at(key))
    }
    awaited = [path for key, path in missing.items() if key not in kept]
    places = [name for key in sources for name in key]
    if has_unknown([*places, *sources.values(), *map(given.get, (*_WITH_FILES, OTHER_KEYS))]):
        return Checked({**given, FILES: UNKNOWN}, checked.place)
    if awaited and at.files_may_come:
        ctx.report.warn(
            f"{awaited[0]} does not exist yet. A resource in `depends_on` must make it."
        )
        return Checked({**given, FILES: UNKNOWN}, checked.place)
    limit = files_input.inline_files_kib(checked.place)
    try:
        found = files_input.of(*pin(resolve.leaving_out(task, kept), "task", limit))
    except tasks.TaskError as error:
        raise tasks.TaskError(f"{error} {_WHO_MAKES_IT}" if awaited else str(error)) from None
    return Checked({**given, FILES: files_input.dumps(found | kept)}, checked.place)


def _is_missing(path: str) -> bool:
    return "\n" not in path and not os.path.exists(os.path.expanduser(path))
