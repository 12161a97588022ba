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
from pulumi_skyserve.model.options import ServiceOptions
from pulumi_skyserve.resources.contract import SEALED, Properties
from pulumi_skyserve.task.document import canonical

#: A change to any resource's fields raises this, and adds a migration to `unseal`.
FORMAT_VERSION = 1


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
    return {
        "name": desired.name,
        "named": desired.named,
        "fresh_name": desired.fresh_name,
        "controller": str(desired.controller),
        "placed": desired.placed,
        "owner": desired.owner,
        "task": desired.task.document,
        "sources": [[key, source.path, source.index] for key, source in desired.sources.items()],
        "hidden": desired.hidden,
        "rollout": msgspec.to_builtins(desired.options),
        "unknown": desired.unknown,
        "warnings": desired.task.warnings,
    }


def load_desired(data: Mapping[str, Any]) -> Desired:
    return Desired(
        name=data["name"],
        named=data["named"],
        fresh_name=data["fresh_name"],
        controller=address.parse(data["controller"]),
        placed=data["placed"],
        owner=data["owner"],
        task=dataclasses.replace(_task(data["task"]), warnings=data["warnings"]),
        sources={tuple(key): Source(path, index) for key, path, index in data["sources"]},
        hidden=tuple(map(tuple, data["hidden"])),
        options=msgspec.convert(data["rollout"], ServiceOptions),
        unknown={name: tuple(map(tuple, keys)) for name, keys in data["unknown"].items()},
    )


def dump_state(state: State) -> dict[str, Any]:
    return {
        "desired": dump_desired(state.desired),
        "identity": state.identity,
        "hash": state.hash,
        "token": state.token,
        "accepted": state.accepted and state.accepted.document,
        "drifted": state.drifted and state.drifted.document,
        "settled": state.settled,
        "trouble": state.trouble,
    }


def load_state(data: Mapping[str, Any], outputs: Mapping[str, Any]) -> State:
    return State(
        desired=load_desired(data["desired"]),
        identity=data["identity"],
        hash=data["hash"],
        token=data["token"],
        outputs=outputs,
        accepted=data["accepted"] and _task(data["accepted"]),
        drifted=data["drifted"] and _task(data["drifted"]),
        settled=data["settled"],
        trouble=data["trouble"],
    )


def untouched(state: Mapping[str, Any], inputs: Mapping[str, Any]) -> bool:
    """A quick way to see the usual case: the same is asked for again, and all is well."""
    same = canonical(state["desired"]) == canonical(inputs["desired"])
    return same and not state["drifted"] and not state["trouble"]


def _task(document: tasks.Document) -> tasks.Task:
    """Normalised again, so that a release that spells the normal form anew makes no diff."""
    return tasks.from_stored(document)
