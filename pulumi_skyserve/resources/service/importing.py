"""From a live service to the arguments that declare it, with no secret among them."""

import dataclasses
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import gateway_calls, importing
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.model import address
from pulumi_skyserve.model.gateway import Route
from pulumi_skyserve.redaction.redactor import Redactor
from pulumi_skyserve.resources import naming, paths, references, secret_properties
from pulumi_skyserve.resources.contract import ProgramInfo, Properties
from pulumi_skyserve.resources.service import check_inputs, resolve, scaling_input, task_arguments
from pulumi_skyserve.resources.service.files_input import FILES
from pulumi_skyserve.resources.service.handler import ServiceHandler
from pulumi_skyserve.resources.state_format import Checked, Place
from pulumi_skyserve.task.document import (
    as_map,
    canonical,
    leaves,
    present,
    replaced,
    strings,
    without,
)
from pulumi_skyserve.task.errors import spell

#: An import runs no program, so its organization is unknown. Self-managed backends use this.
_ORGANIZATIONS = ("", "organization")
#: The arguments in which `${NAME}` is filled in from the task's variables.
_SUBSTITUTED = ("readiness_probe", "file_mounts", "workdir")
#: A secret shorter than this turns up in other text by chance.
_SHORTEST_SECRET = 4
#: Pulumi prints multi-line text unescaped between quotes, where these would change or end it.
_NEEDS_ESCAPE = re.compile(r'[\\`\r]|"""|"\Z|\$\{')


@dataclasses.dataclass(frozen=True)
class Imported:
    #: Checked inputs. Pulumi prints those of them that are arguments.
    inputs: Properties
    outputs: Properties


def discover(ctx: Context, handler: ServiceHandler, import_id: str, at: ProgramInfo) -> Imported:
    kind = handler.kind

    name, controller = importing.parse_id(import_id)
    where = address.parse(at.controller(controller, kind) or "local")
    extra = at.config.get("owner", "")
    ours = [naming.owner(each, at.urn, kind, extra) for each in _ORGANIZATIONS]
    found = importing.find(ctx, where, name, kind, ours)
    with ctx.redacting(found.live.stored.secret_values) as quiet:
        given, rest = task_arguments.split(kind, found.with_paths)
        given |= {"name": name} | ({"controller": controller} if controller else {})
        given = scaling_input.without_supplied_target(given | _routed(quiet, found))
        given, printed, hidden = _without_secrets(given, rest, found)
        for key in _unprintable(printed):
            rest = replaced(rest, key, tasks.value_at(given, key))
            given, printed = _removed(given, key), _removed(printed, key)
        if rest:
            given["task_file"] = printed["task_file"] = _save(quiet, name, rest)
        place = Place(at.urn, naming.owner("", at.urn, kind, extra), hidden)
        # What the printed program would ask for, on the controller that was just read.
        placed = Checked({**given, "controller": str(where)}, place)
        try:
            composed = check_inputs.compose(quiet, kind, placed, None, at)
            declared = resolve.desired(kind, composed, where, validate=True)
        except tasks.TaskError as error:
            raise SkyServeError(
                "The live task can't be declared from this folder: "
                f"{str(error).removeprefix('arguments: ')}\nImport needs the files that the "
                "task names, at the paths that it gives. Without them, declare it with "
                "a task file of your own, its `name` and `adopt=True`."
            ) from None
        _warn_of_own_folder(quiet, declared)
        state = importing.state(quiet, found, declared)
        for key, entry in references.among(printed):
            quiet.report.info(f"{spell(key)} is left as config. {_how_to_set(entry)}")
    # Pulumi prints each argument among the inputs, so the file's keys stay out of them.
    kept = {name: composed.arguments[name] for name in [FILES] if name in composed.arguments}
    others = {task_arguments.OTHER_KEYS: json.dumps(rest, sort_keys=True)} if rest else {}
    inputs = handler.encode(Checked({**given, **kept, **others}, place)) | printed
    for key, _ in references.among(printed):
        inputs[secret_properties.PREFIX + paths.spell(key)] = secret_properties.wrap(
            tasks.value_at(given, key)
        )
    return Imported(inputs, handler.outputs_of(state, composed, declared))


def fill_references(
    ctx: Context, before: Checked | None, news: Properties, config: Mapping[str, str]
) -> tuple[Properties, list[tuple[str, ...]]]:
    """Return the arguments with each reference replaced by its secret, and those paths.

    Until the config has an entry, the resource's current value is used.
    """
    found = list(references.among(news))
    for key, name in found:
        value = config.get(name)
        if value is None:
            value, fix = tasks.value_at(before.arguments if before else {}, key), _how_to_set(name)
            if value is None:
                raise SkyServeError(f"{spell(key)}: the stack's config lacks this secret. {fix}")
            ctx.report.warn(f"{spell(key)} keeps its live value, but a replacement can't. {fix}")
        news = replaced(news, key, value)
    return news, [key for key, _ in found]


def _routed(ctx: Context, found: importing.Found) -> Properties:
    """The `gateways`, `route` and `scaling` of a service whose resource has lost its state."""
    annotation = found.live.stored.annotation
    contents, failures = gateway_calls.on_each(annotation.gateways, gateway_calls.contents)
    for gateway, error in failures.items():
        ctx.report.warn(f"{gateway} is left out of `gateways`: {error}")
    routes = {k: status for k, each in contents.items() if (status := each.route(annotation.token))}
    if not routes:
        return {}
    route, usual = next(iter(routes.values())).route, vars(Route())
    options = {name: value for name, value in _plain(route.options).items() if value != usual[name]}
    scaling = {"scaling": _plain(route.scaling)} if route.scaling else {}
    return {"gateways": list(routes), "route": options, **scaling}


def _plain(options: object) -> Properties:
    return present(json.loads(msgspec.json.encode(options)))


def _how_to_set(name: str) -> str:
    return f"Run `pulumi config set --secret --path skyserve:secrets.{name}`."


def _without_secrets(
    given: Properties, rest: tasks.Document, found: importing.Found
) -> tuple[Properties, Properties, tuple[tuple[str, ...], ...]]:
    """Return the arguments, a printable copy without secrets, and the paths where they differ."""
    redact = Redactor(found.live.stored.secret_values).text
    variables = as_map(given.get("secrets"))
    given = {n: _templated(v, variables) if n in _SUBSTITUTED else v for n, v in given.items()}
    printed, places, taken = given, [], set[str]()
    for key, text in strings(without(given, "name", "controller")):
        if key[0] == "secrets" or redact(text) != text:
            name = re.sub(r"\W", "_", redact(f"{found.live.name}_{key[-1]}"), flags=re.ASCII)
            while name in taken:
                name += "_"
            taken.add(name)
            printed = replaced(printed, key, references.to(name))
            places.append(key)
    probe = as_map(printed.get("readiness_probe"))
    if isinstance(probe.get("post_data"), dict) and not any(references.among(probe)):
        # Use JSON text, as some releases of Pulumi rename the keys of a map inside an object.
        printed = replaced(printed, ("readiness_probe", "post_data"), canonical(probe["post_data"]))
    keys = [name for key, _ in leaves([printed, rest]) for name in key]
    for name in keys + [text for _, text in strings(rest)]:
        if len(name) >= _SHORTEST_SECRET and redact(name) != name:
            raise SkyServeError(
                "The live task holds a secret where config can't stand in for it. "
                + importing.ADOPT_INSTEAD
            )
    return given, dict(printed), tuple(places)


def _templated(value: Any, secrets: Mapping[str, str]) -> Any:
    """Turn each substituted secret back into `${NAME}`, so that it is defined in one place."""
    names = {text: name for name, text in secrets.items() if len(text) >= _SHORTEST_SECRET}
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    for key, text in list(strings(value)) if names else ():
        value = replaced(value, key, re.sub(pattern, lambda match: f"${{{names[match[0]]}}}", text))
    return value


def _unprintable(printed: Properties) -> list[tasks.Key]:
    """The scripts and variables that would not survive in the printed program."""
    return [
        key
        for key, text in strings(printed)
        if key[0] in ("run", "setup", "envs") and "\n" in text and _NEEDS_ESCAPE.search(text)
    ]


def _removed(value: Properties, key: tasks.Key) -> Properties:
    inner = _removed(value[key[0]], key[1:]) if key[1:] else None
    return value | {key[0]: inner} if inner else without(value, key[0])


def _save(ctx: Context, name: str, rest: tasks.Document) -> str:
    """Write the keys that can't be arguments to a task file beside the program."""
    path, text = Path(f"{name}.imported.yaml"), tasks.dumps(rest)
    try:
        if not path.exists():
            path.write_text(text, encoding="utf-8")
        elif path.read_bytes() != text.encode():
            raise SkyServeError(f"Import would overwrite {path}. Move that file away.")
    except OSError as error:
        raise SkyServeError(f"Can't write {path}: {error.strerror}.") from None
    ctx.report.info(f"{path} holds the rest of the task. Keep it with the program.")
    return str(path)


def _warn_of_own_folder(ctx: Context, declared: Desired) -> None:
    for key, source in declared.sources.items():
        if Path.cwd().resolve().is_relative_to(Path(source.path).expanduser().resolve()):
            ctx.report.warn(
                f"{spell(key)}: {source.path} holds this Pulumi project, so an edit to the "
                "program replaces the replicas. List the project's files in its .skyignore."
            )
