"""From a service's or pool's arguments to what it asks for. Reads files; contacts nothing."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pulumi_skyserve import files
from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.desired import Desired, Rollout, Source
from pulumi_skyserve.lifecycle.ownership import refusals
from pulumi_skyserve.model import abilities, address, effects, names, portability
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.resources import arguments
from pulumi_skyserve.resources.contract import UNKNOWN, Properties, Setting, has_unknown
from pulumi_skyserve.task.normal import sections

MODELS: dict[tasks.Kind, type[arguments.FleetArguments]] = {
    "service": arguments.ServiceArguments,
    "pool": arguments.PoolArguments,
}
_VARIABLES = ("envs", "secrets")
_MERGED_BY_KEY = (*_VARIABLES, "resources", "file_mounts")


def desired(
    kind: tasks.Kind, given: Properties, at: Setting, was: address.Address | None
) -> Desired:
    """`was` is the controller of the resource, if it exists already."""
    model = MODELS[kind]
    known, unknown = _split_unknown(model, given)
    args = arguments.validate(model, known)
    task = _task(kind, args, known, partial=bool(unknown))
    unknown = _with_substitutions(unknown, given, task)

    chosen = chosen_controller(args.controller, at.config, kind)
    controller = chosen or was or address.LOCAL
    if "controller" not in unknown:
        refuse_misplaced(task, controller, implicit=not chosen and not was, partial=bool(unknown))
    hidden = _hidden(model, known, at.wrapped, task)
    pinned, sources = pin(task, args.task_file)
    pinned = tasks.Task(
        effects.with_triggers(pinned.document, triggers_digest(args.triggers)),
        warnings=task.warnings,
    )
    owner = refusals.owner(at.organization, at.urn, kind, at.config.get("owner", ""))
    if args.name is not None:
        names.validate(args.name)
    return Desired(
        name=args.name
        or refusals.default_name(at.urn.split("::", 3)[3], owner, controller, pinned),
        controller=controller,
        task=pinned,
        owner=owner,
        named=args.name is not None,
        placed=chosen is not None,
        sources=sources,
        hidden=hidden,
        rollout=_rollout(args),
        unknown=unknown,
    )


def chosen_controller(
    argument: str | None, config: Mapping[str, str], kind: tasks.Kind
) -> address.Address | None:
    for_pools = config.get("pool_controller") if kind == "pool" else None
    text = argument or for_pools or config.get("controller") or os.environ.get(address.VARIABLE)
    return address.parse(text) if text else None


def triggers_digest(triggers: Any) -> str | None:
    return None if triggers in (None, [], {}) else refusals.digest(triggers)


def pin(task: tasks.Task, origin: str | None) -> tuple[tasks.Task, dict[tasks.Key, Source]]:
    """Name each local source by its content. One whose path isn't known yet is left alone."""
    paths = tasks.local_sources(task.document)
    later = {key: f"later://{UNKNOWN}" for key, path in paths.items() if has_unknown(path)}
    try:
        document, trees = files.pin(tasks.with_sources(task.document, later), Path.cwd())
    except tasks.TaskError as error:
        raise _in_file(error, origin) from None
    sources = {key: Source(paths[key], tree.index) for key, tree in trees.items()}
    return tasks.Task(document, warnings=task.warnings), sources


def _task(
    kind: tasks.Kind, args: arguments.FleetArguments, known: Properties, partial: bool
) -> tasks.Task:
    document, warnings = tasks.read(args.task_file) if args.task_file is not None else ({}, [])
    overrides = {name: known.get(name) for name in arguments.task_keys(type(args))}
    try:
        merged = tasks.merge(document, overrides, kind)
    except tasks.TaskError as error:
        raise _in_file(error, args.task_file) from None
    task = tasks.parse(merged, args.task_file or "arguments", partial=partial)
    task.warnings.extend(warnings)
    return task


def _in_file(error: tasks.TaskError, origin: str | None) -> tasks.TaskError:
    return tasks.TaskError(f"{origin or 'arguments'}: {str(error).removeprefix('task: ')}")


def _split_unknown(
    model: type[arguments.Model], given: Properties
) -> tuple[Properties, dict[str, tuple[tasks.Key, ...]]]:
    """Unknown variables stay in the task as placeholders. Anything else unknown is left out."""
    known: Properties = {}
    unknown: dict[str, tuple[tasks.Key, ...]] = {}
    for name, value in given.items():
        if not has_unknown(value) or name not in model.model_fields:
            known[name] = value
        elif name in _VARIABLES and isinstance(value, dict):
            known[name] = value
            unknown[name] = tuple((name, k) for k, v in value.items() if has_unknown(v))
        else:
            unknown[name] = arguments.reach(model, name)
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


def refuse_misplaced(
    task: tasks.Task, controller: address.Address, implicit: bool, partial: bool = False
) -> None:
    if implicit and (wanted := portability.wants_machines(task)):
        raise SkyServeError(
            f"The task asks for {' and '.join(wanted)}, but no controller is named. Run `pulumi "
            "config set skyserve:controller https://HOST` (or ssh://HOST, or grpc://HOST:PORT), "
            "or set it to `local` to run on this machine."
        )
    if partial:  # An unknown argument may yet fill a secret.
        task = tasks.Task({k: v for k, v in task.document.items() if k != "managed_secrets"})
    if refusal := abilities.refusal(task, controller):
        raise SkyServeError(refusal)


def _hidden(
    model: type[arguments.Model],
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
            section = (*arguments.reach(model, name)[0], entry[0])
            keys.add(section if tasks.value_at(task.document, section) else section[:-1])
        elif name in arguments.task_keys(model):
            keys.update(arguments.reach(model, name))
    always = set(tasks.secret_keys(task.document))
    present = (key for key in keys - always if tasks.value_at(task.document, key) is not None)
    return tuple(sorted(present))


def _rollout(args: arguments.FleetArguments) -> Rollout:
    checks = args.checks if isinstance(args, arguments.ServiceArguments) else []
    return Rollout(
        update_mode=args.update_mode,
        on_failure=args.on_failure,
        checks=tuple(map(_check, checks)),
        timeout_seconds=args.timeout_seconds,
        settle_seconds=args.settle_seconds,
        wait=args.wait,
        adopt=args.adopt,
        purge=args.purge,
    )


def _check(check: arguments.CheckArguments) -> Check:
    body = check.post_data
    try:
        body = sections.read_json(body) if isinstance(body, str) else body
    except ValueError as error:
        raise SkyServeError(f"checks: post_data {error}") from None
    return Check(check.path, body, check.headers, check.status, check.contains)
