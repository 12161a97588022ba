"""From a service's or pool's arguments to what it asks for. Reads files; contacts nothing."""

import dataclasses

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.desired import Desired, pin
from pulumi_skyserve.model import abilities, address, effects, names
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.options import Options, ServiceOptions
from pulumi_skyserve.resources import arguments, naming
from pulumi_skyserve.resources.contract import (
    UNKNOWN,
    Properties,
    Setting,
    chosen_controller,
    has_unknown,
)
from pulumi_skyserve.resources.service import inputs
from pulumi_skyserve.task.document import without
from pulumi_skyserve.task.normal import sections

_VARIABLES = ("envs", "secrets")
_MERGED_BY_KEY = (*_VARIABLES, "resources", "file_mounts")


def desired(
    kind: tasks.Kind, given: Properties, at: Setting, was: address.Address | None
) -> Desired:
    """`was` is the controller of the resource, if it exists already."""
    known, unknown = _split_unknown(kind, given)
    args = arguments.validate(inputs.INPUTS[kind], known, skip=inputs.task_keys(kind))
    task = _task(kind, args.task_file, known, partial=bool(unknown))
    unknown = _with_substitutions(unknown, given, task)

    chosen = chosen_controller(args.controller, at.config, kind)
    controller = chosen or was or address.LOCAL
    if "controller" not in unknown:
        # An unknown argument may yet fill a secret that has no value.
        judged = tasks.Task(without(task.document, "managed_secrets")) if unknown else task
        abilities.refuse_misplaced(judged, controller, by_default=not chosen and not was)
    hidden = _hidden(kind, known, at.wrapped, task)
    paths = tasks.local_sources(task.document)  # One that isn't known yet is left alone.
    later = {key: f"later://{UNKNOWN}" for key, path in paths.items() if has_unknown(path)}
    scannable = tasks.Task(tasks.with_sources(task.document, later))
    pinned, sources = pin(scannable, args.task_file or "arguments")
    pinned = tasks.Task(
        effects.with_triggers(pinned.document, naming.triggers_digest(args.triggers)),
        warnings=task.warnings,
    )
    owner = naming.owner(at.organization, at.urn, kind, at.config.get("owner", ""))
    if args.name is not None:
        names.validate(args.name)
    return Desired(
        name=args.name or naming.default_name(at.urn, owner, controller, pinned),
        controller=controller,
        task=pinned,
        owner=owner,
        named=args.name is not None,
        placed=chosen is not None,
        sources=sources,
        hidden=hidden,
        options=_options(args),
        unknown=unknown,
    )


def _task(kind: tasks.Kind, file: str | None, known: Properties, partial: bool) -> tasks.Task:
    document, warnings = tasks.read(file) if file is not None else ({}, [])
    origin = file or "arguments"
    try:
        merged = tasks.merge(document, {n: known.get(n) for n in inputs.task_keys(kind)}, kind)
    except tasks.TaskError as error:
        raise tasks.TaskError(f"{origin}: {str(error).removeprefix('task: ')}") from None
    task = tasks.parse(merged, origin, partial=partial)
    task.warnings.extend(warnings)
    return task


def _split_unknown(
    kind: tasks.Kind, given: Properties
) -> tuple[Properties, dict[str, tuple[tasks.Key, ...]]]:
    """Unknown variables stay in the task as placeholders. Anything else unknown is left out."""
    known: Properties = {}
    unknown: dict[str, tuple[tasks.Key, ...]] = {}
    for name, value in given.items():
        if not has_unknown(value) or name not in vars(inputs.INPUTS[kind]()):
            known[name] = value
        elif name in _VARIABLES and isinstance(value, dict):
            known[name] = value
            unknown[name] = tuple((name, k) for k, v in value.items() if has_unknown(v))
        else:
            unknown[name] = inputs.reach(kind, name)
            if name in _MERGED_BY_KEY and isinstance(value, dict):
                known[name] = {k: v for k, v in value.items() if not has_unknown(v)}
    return known, unknown


def _with_substitutions(
    unknown: dict[str, tuple[tasks.Key, ...]], given: Properties, task: tasks.Task
) -> dict[str, tuple[tasks.Key, ...]]:
    """Add the keys into which an unknown variable was substituted."""
    name = next((name for name in _VARIABLES if has_unknown(given.get(name))), None)
    if name is None:
        return unknown
    leaves = tasks.changed_keys({}, task.document)
    reached = [key for key in leaves if has_unknown(tasks.value_at(task.document, key))]
    return {**unknown, name: (*unknown[name], *reached)}


def _hidden(
    kind: tasks.Kind,
    known: Properties,
    wrapped: tuple[tuple[str, ...], ...],
    task: tasks.Task,
) -> tuple[tasks.Key, ...]:
    """The keys of the task that hold what the user passed as a secret."""
    keys: set[tasks.Key] = set()
    for name, *entry in wrapped:
        if name in _VARIABLES and isinstance(known.get(name), dict):
            keys.update((name, variable) for variable in entry or known[name])
        elif entry and name in ("resources", "readiness_probe"):
            section = (*inputs.reach(kind, name)[0], entry[0])
            keys.add(section if tasks.value_at(task.document, section) else section[:-1])
        elif name in inputs.task_keys(kind):
            keys.update(inputs.reach(kind, name))
    always = set(tasks.secret_keys(task.document))
    present = (key for key in keys - always if tasks.value_at(task.document, key) is not None)
    return tuple(sorted(present))


def _options(args: Options) -> ServiceOptions:
    names = {field.name for field in dataclasses.fields(ServiceOptions)}
    options = ServiceOptions(**{name: value for name, value in vars(args).items() if name in names})
    return dataclasses.replace(options, checks=tuple(map(_with_body, options.checks)))


def _with_body(check: Check) -> Check:
    if not isinstance(check.post_data, str):
        return check
    try:
        return dataclasses.replace(check, post_data=sections.read_json(check.post_data))
    except ValueError as error:
        raise SkyServeError(f"checks: post_data {error}") from None
