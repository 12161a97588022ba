"""From the inputs of a service or pool to what they ask for. It contacts no controller."""

import dataclasses
from collections.abc import Iterable, Iterator

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.desired import Desired, pin
from pulumi_skyserve.model import address, capabilities, effects, names
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.options import Options, ServiceOptions
from pulumi_skyserve.pins import references
from pulumi_skyserve.resources import arguments, naming
from pulumi_skyserve.resources.contract import UNKNOWN, Properties, has_unknown
from pulumi_skyserve.resources.service import (
    check_secrets,
    files_input,
    inputs,
    pins_input,
    route_input,
    scaling_input,
    task_arguments,
)
from pulumi_skyserve.resources.service.files_input import FILES
from pulumi_skyserve.resources.service.pins_input import PINS
from pulumi_skyserve.resources.service.task_arguments import OTHER_KEYS
from pulumi_skyserve.resources.state_format import Checked
from pulumi_skyserve.task import variables
from pulumi_skyserve.task.document import as_map, is_unit, leaves, read_json, replaced, without
from pulumi_skyserve.task.merging import MERGED

#: A refresh adds this input, which names the keys that differ. No program has it.
DRIFT = "drift"
#: `check` adds these inputs.
DERIVED = (FILES, PINS, OTHER_KEYS)

Unknown = dict[str, tuple[tasks.Key, ...]]

_VARIABLES = ("envs", "secrets")
_OPTIONS = [field.name for field in dataclasses.fields(ServiceOptions)]
#: Ignoring one of these also ignores the other keys that set the same thing.
_IGNORED_WHOLE = ("replicas", "replica_policy", "workers", "ports", "triggers")


def desired(
    kind: tasks.Kind, checked: Checked, was: address.Address | None, *, validate: bool
) -> Desired:
    """Resolve the inputs. `was` is the resource's controller, if it exists already.

    Stored inputs are read without `validate`, as today's rules may be stricter.
    """
    given, place = without(checked.arguments, DRIFT), checked.place
    known, unknown = split_unknown(kind, given)
    declared = without(known, *DERIVED)
    args = arguments.validate(inputs.INPUTS[kind], declared, skip=inputs.task_keys(kind))
    task = validated_task(kind, given) if validate else unvalidated_task(kind, given)
    unknown = _with_consequences(unknown, task)
    controller = address.parse(args.controller) if args.controller else was or address.LOCAL
    if validate and "controller" not in unknown:
        # An unknown argument may yet fill a secret that has no value.
        judged = tasks.Task(without(task.document, "managed_secrets")) if unknown else task
        capabilities.refuse_misplaced(
            judged, controller, by_default=not args.controller and not was
        )
        capabilities.refuse_workspace(args.workspace, controller)
    if validate and args.name is not None:
        names.validate(args.name)

    options = route_input.completed(_options(args), task, place.urn)
    if validate:
        route_input.validate(options, task, controller, unknown)
        scaling_input.validate(options, task, [*unknown, *(key[0] for key in place.ignored if key)])

    inline_files_kib = files_input.inline_files_kib(place)
    found = {} if given.get(FILES) == UNKNOWN else _files(task, given, inline_files_kib)
    document = tasks.with_sources(task.document, {key: each.content for key, each in found.items()})
    document = effects.with_triggers(document, naming.triggers_digest(args.triggers))
    pinned = dataclasses.replace(task, document=document)
    workspace = args.workspace or ""
    return Desired(
        name=args.name
        or naming.default_name(place.urn, place.owner, controller, pinned, workspace),
        controller=controller,
        workspace=workspace,
        task=pinned,
        owner=place.owner,
        named=args.name is not None,
        placed=bool(args.controller),
        sources={key: each.source for key, each in found.items()},
        hidden=_hidden(kind, known, place.wrapped, task),
        options=options,
        unknown=unknown,
        ignored=_ignored(kind, place.ignored),
        inline_files_kib=inline_files_kib,
        check_secrets=frozenset(check_secrets.values(checked)),
    )


def validated_task(kind: tasks.Kind, given: Properties) -> tasks.Task:
    known, unknown = split_unknown(kind, given)
    origin = known.get("task_file", "arguments")
    task = tasks.parse(_joined(kind, given), origin, partial=bool(unknown.keys() - {FILES, PINS}))
    return references.pinned(task, pins_input.loads(given))


def unvalidated_task(kind: tasks.Kind, given: Properties) -> tasks.Task:
    written = variables.typed(_joined(kind, given))
    task = tasks.from_stored(variables.substitute(written))
    return references.pinned(task, pins_input.loads(given))


def _joined(kind: tasks.Kind, given: Properties) -> tasks.Document:
    """The task so far. A map of variables that is unknown as a whole may set any that is used."""
    document = _with_model(task_arguments.join(kind, split_unknown(kind, given)[0]), given)
    document = scaling_input.with_target(document, given)
    for name in _VARIABLES:
        if given.get(name) == UNKNOWN:
            used = variables.used(document) - variables.values_of(document).keys()
            document[name] = {**as_map(document.get(name)), **dict.fromkeys(used, UNKNOWN)}
    return document


def _with_model(document: tasks.Document, given: Properties) -> tasks.Document:
    """Set the model's variables, with its commit already, since other keys may use them."""
    if (model := given.get("model")) is None or not isinstance(document.get("envs", {}), dict):
        return document
    repo = revision = UNKNOWN
    if isinstance(model, dict):
        repo, revision = model.get("repo", ""), model.get("revision", inputs.Model.revision)
    written = references.Reference("model", repo, revision)
    revision = next((p.target for p in pins_input.loads(given) if p.reference == written), revision)
    revision = UNKNOWN if given.get(PINS) == UNKNOWN and not written.is_fixed else revision
    for key, value in zip(effects.MODEL, (repo, revision), strict=True):
        if key[1] in as_map(document.get("secrets")):
            raise SkyServeError(f"secrets.{key[1]}: the argument `model` sets this. Remove it.")
        document = replaced(document, key, value)
    return document


def leaving_out(task: tasks.Task, keys: Iterable[tasks.Key]) -> tasks.Task:
    """The task with a URL in place of these sources, so that nothing looks for their files."""
    return tasks.Task(tasks.with_sources(task.document, dict.fromkeys(keys, "elsewhere://")))


def split_unknown(kind: tasks.Kind, given: Properties) -> tuple[Properties, Unknown]:
    """Unknown variables stay in the task as placeholders. Anything else unknown is left out."""
    known: Properties = {}
    unknown: Unknown = {}
    declared = (*inputs.INPUTS[kind].__dataclass_fields__, *DERIVED)
    for name, value in sorted(given.items()):  # The engine sends them in any order.
        if name not in declared or not has_unknown(value):
            known[name] = value
        elif name in _VARIABLES and isinstance(value, dict):
            known[name] = value
            unknown[name] = tuple((name, k) for k, v in value.items() if has_unknown(v))
        else:
            unknown[name] = inputs.reach(kind, "task_file" if name == OTHER_KEYS else name)
            if name in MERGED and isinstance(value, dict):
                known[name] = {k: v for k, v in value.items() if not has_unknown(v)}
    return known, unknown


def _with_consequences(unknown: Unknown, task: tasks.Task) -> Unknown:
    """Add the keys into which an unknown variable was substituted, and those of unknown files."""
    found = dict(unknown)
    if name := next((name for name in (*_VARIABLES, "model") if name in unknown), None):
        found[name] += tuple(_filled_late(task))
    if found.pop(FILES, None) is not None:
        covered = [key for keys in found.values() for key in keys]
        for key in tasks.local_sources(task.document):
            if not any(key[: len(prefix)] == prefix for prefix in covered):
                argument = task_arguments.argument_at(key)[0]
                found[argument] = (*found.get(argument, ()), key)
    if found.pop(PINS, None) is not None:
        # The list of pins follows from whichever argument they wait for.
        cause = next(iter(found), PINS)
        places = (effects.PINS, *references.movable(task.document))
        found[cause] = (*found.get(cause, ()), *places, *_filled_late(task))
    return found


def _filled_late(task: tasks.Task) -> Iterator[tasks.Key]:
    """The keys that an unknown variable may fill. If it fills a name, that is the whole map."""
    for key, leaf in leaves(task.document):
        named = [key[:depth] for depth, name in enumerate(key) if UNKNOWN in name]
        if named or UNKNOWN in str(leaf).lower():  # The normal form has some values in capitals.
            units = [key[:depth] for depth in range(len(key)) if is_unit(key[:depth])]
            yield min([*named, *units, key], key=len)


def _files(
    task: tasks.Task, given: Properties, inline_files_kib: int
) -> dict[tasks.Key, files_input.Entry]:
    """Return the pinned files, rescanning any path that a policy changed after `check`."""
    paths = tasks.local_sources(task.document)
    stored = files_input.loads(given)
    found = {key: each for key, each in stored.items() if paths.get(key) == each.source.path}
    if found.keys() == paths.keys():
        return found
    return found | files_input.of(*pin(leaving_out(task, found), "arguments", inline_files_kib))


def _hidden(
    kind: tasks.Kind, known: Properties, wrapped: tuple[tasks.Key, ...], task: tasks.Task
) -> tuple[tasks.Key, ...]:
    """Return the keys of the task that contain what the user passed as a secret."""
    keys: set[tasks.Key] = set()
    for name, *entry in (key[:2] for key in wrapped):
        if name in _VARIABLES and isinstance(known.get(name), dict):
            keys.update((name, variable) for variable in entry or known[name])
        elif entry and name in ("resources", "readiness_probe", "workdir"):
            section = (*inputs.reach(kind, name)[0], entry[0])
            keys.add(section if tasks.value_at(task.document, section) else section[:-1])
        elif name == "model":
            keys.update(_model_keys(entry))
        elif name in inputs.task_keys(kind):
            keys.update(inputs.reach(kind, name))
    keys.update(references.listed_from(task.document, keys) if keys else ())
    always = set(tasks.secret_keys(task.document)) if keys else set()
    return tuple(sorted(k for k in keys - always if tasks.value_at(task.document, k) is not None))


def _ignored(kind: tasks.Kind, patterns: list[tasks.Key]) -> tuple[tasks.Key, ...]:
    """The keys of the task that `ignore_changes` covers."""
    keys: list[tasks.Key] = []
    for name, *inner in filter(None, patterns):
        if name == "*":
            keys.append(())
        elif name == "model":
            keys += _model_keys(inner)
        elif name in _IGNORED_WHOLE and not inner:
            keys += inputs.reach(kind, name)
        elif name in inputs.task_keys(kind):
            keys.append((*inputs.task_keys(kind)[name][0], *inner))
    return tuple(keys)


def _model_keys(inner: list[str]) -> list[tasks.Key]:
    """The variables that a path within `model` sets."""
    keys = dict(zip(("repo", "revision"), effects.MODEL, strict=True))
    return [key for name, key in keys.items() if inner in ([], [name], ["*"])]


def _options(args: Options) -> ServiceOptions:
    options = ServiceOptions(
        **{name: getattr(args, name) for name in _OPTIONS if name in vars(args)}
    )
    for check in options.checks:
        _refuse_invalid_body(check)
    return options


def _refuse_invalid_body(check: Check) -> None:
    try:
        if isinstance(check.post_data, str):
            read_json(check.post_data)
    except ValueError as error:
        raise SkyServeError(f"checks: post_data {error}") from None
