"""Converting between a task and a resource's arguments.

The inputs contain a task file's content as arguments, so the engine sees all that is deployed. A
key that has no argument, or whose value the engine would alter, goes as JSON in `other_keys`.
"""

import json
from typing import Any

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.resources import secret_properties
from pulumi_skyserve.resources.contract import INEXACT, UNKNOWN, Properties
from pulumi_skyserve.resources.service.inputs import task_keys
from pulumi_skyserve.task import variables
from pulumi_skyserve.task.document import Document, Key, as_map, leaves, present, without
from pulumi_skyserve.task.normal import ports, sections

OTHER_KEYS = "other_keys"

#: The entries of these maps stand alone, so some may be arguments while others are not.
_BY_ENTRY = ("envs", "secrets", "file_mounts")


def split(kind: tasks.Kind, document: Document) -> tuple[Properties, Document]:
    """Split a task into arguments and the keys that can't be arguments."""
    task, keys = present(variables.typed(document)), task_keys(kind)
    service = present(as_map(task.get("service")))
    section = sections.pool_of(task) if kind == "pool" else service
    top = without(task, "service", "pool")
    if kind == "service" and (port := ports.only(as_map(top.get("resources")).get("ports"))):
        section, top = _with_one_port(section, top, port)

    arguments: Properties = {}
    for part, depth in ((top, 1), (section, 2)):
        for name in [name for name in part if len(keys.get(name, [()])[0]) == depth]:
            value = part.pop(name)
            if name in _BY_ENTRY and isinstance(value, dict):
                arguments[name] = {
                    n: item for n, item in value.items() if _survives_engine({n: item})
                }
                part.update({name: left} if (left := without(value, *arguments[name])) else {})
            elif _survives_engine(value):
                arguments[name] = value
            else:
                part[name] = value

    if kind == "pool" and (others := without(service, "pool", "workers")):
        return arguments, {**top, "service": {**others, "pool": section}}
    return arguments, {**top, kind: section} if section else top


def as_arguments(kind: tasks.Kind, document: Document) -> Properties:
    arguments, rest = split(kind, document)
    return {**arguments, OTHER_KEYS: json.dumps(rest, sort_keys=True)} if rest else arguments


def join(kind: tasks.Kind, arguments: Properties) -> Document:
    """Build the task from the arguments, as its author would have written it."""
    try:
        rest = dict(json.loads(arguments.get(OTHER_KEYS, "{}")))
    except (TypeError, ValueError):
        raise SkyServeError(f"{OTHER_KEYS}: must be a JSON object of a task's keys.") from None
    return tasks.merge(rest, {name: arguments.get(name) for name in task_keys(kind)}, kind)


def argument_at(key: Key) -> Key:
    """Return the argument path that corresponds to a key of the task."""
    return key[1:] if key[0] in ("service", "pool") and key[1:] else key


def _with_one_port(section: Document, top: Document, port: int) -> tuple[Document, Document]:
    """Keep the serving port only in `ports`, so that changing that argument is enough."""
    resources = top["resources"]
    if section.get("ports") != port or resources.keys() & {"any_of", "ordered"}:
        return section, top
    others = without(resources, "ports")
    return section, present({**top, "resources": others or None})


def _survives_engine(value: Any) -> bool:
    """Whether Pulumi keeps the value. It drops nulls, reserves `__` names and rounds numbers."""
    return all(
        leaf is not None
        and not (isinstance(leaf, int) and abs(leaf) >= INEXACT)
        and not any(
            name.startswith("__") or name in ("", secret_properties.SIGNATURE, UNKNOWN)
            for name in key
        )
        for key, leaf in leaves(value)
    )
