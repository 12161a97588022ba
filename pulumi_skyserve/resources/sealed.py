"""The stored format: one JSON text, encrypted, among a resource's inputs and its outputs.

Everything that an operation needs is in it, so that secrets, and digests that cover secrets, have
no other place to leak from. The other properties are for people and programs to read.
"""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import msgspec

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.desired import Desired, Source
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import address
from pulumi_skyserve.resources.contract import SEALED, Properties
from pulumi_skyserve.task.document import canonical, without

#: A change to any resource's fields raises this, and adds a migration to `unseal`.
FORMAT_VERSION = 1
#: These are normalised again when read, so that a new spelling of the normal form makes no diff.
_TASKS = ("accepted", "drifted", "good")


def seal(urn: str, **fields: Any) -> Properties:
    text = json.dumps({"format": FORMAT_VERSION, "urn": urn, **fields}, sort_keys=True)
    return {SEALED: text, "format_version": FORMAT_VERSION}


def unseal(properties: Properties) -> dict[str, Any]:
    try:
        fields: dict[str, Any] = json.loads(properties[SEALED])
        found = int(fields["format"])
    except (KeyError, TypeError, ValueError):
        raise SkyServeError(
            f"This resource's `{SEALED}` property is missing or can't be read. Restore the stack "
            "from its history; `ignore_changes` must not name that property."
        ) from None
    if found > FORMAT_VERSION:
        raise SkyServeError(
            f"This resource was stored in format {found}, by a newer pulumi-skyserve; this one "
            f"reads up to format {FORMAT_VERSION}. Upgrade the package. Nothing was changed."
        )
    return fields


def dump_desired(desired: Desired) -> dict[str, Any]:
    fields = {**vars(desired), "controller": str(desired.controller), "task": desired.task.document}
    fields["sources"] = [[key, each.path, each.index] for key, each in desired.sources.items()]
    fields |= {"rollout": fields.pop("options"), "warnings": desired.task.warnings}
    return dict(msgspec.to_builtins(fields))


def load_desired(data: Mapping[str, Any]) -> Desired:
    task = dataclasses.replace(tasks.from_stored(data["task"]), warnings=data["warnings"])
    fields = {**data, "controller": address.parse(data["controller"]), "task": task}
    fields["sources"] = {tuple(key): Source(path, index) for key, path, index in data["sources"]}
    return msgspec.convert({**fields, "options": data["rollout"]}, Desired)


def dump_state(state: State) -> dict[str, Any]:
    found = {name: task and task.document for name in _TASKS for task in [getattr(state, name)]}
    return {**without(vars(state), "outputs"), "desired": dump_desired(state.desired), **found}


def load_state(data: Mapping[str, Any], outputs: Mapping[str, Any]) -> State:
    found = {name: data.get(name) and tasks.from_stored(data[name]) for name in _TASKS}
    desired = load_desired(data["desired"])
    return msgspec.convert({**data, **found, "desired": desired, "outputs": outputs}, State)


def untouched(state: Mapping[str, Any], inputs: Mapping[str, Any]) -> bool:
    """A quick way to see the usual case: the same is asked for again, and all is well."""
    same = canonical(state["desired"]) == canonical(inputs["desired"])
    return same and not state["drifted"] and not state["trouble"]
