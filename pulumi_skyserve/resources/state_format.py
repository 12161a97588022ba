"""The stored format of every resource.

Its inputs are its arguments, a property for each secret (see `secret_properties`), and `place`.
They alone decide what is deployed, so `ignore_changes`, policies and saved plans all see it. Its
outputs add `record`, which is what the handler must remember between runs.
"""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import msgspec

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.resources import paths, secret_properties
from pulumi_skyserve.resources.contract import UNKNOWN, Properties, ResourceOptions, has_unknown
from pulumi_skyserve.task.document import Key, as_map

#: Increase this, and add a migration, for any change that an older release can't read.
FORMAT_VERSION = 2
VERSION, PLACE, RECORD = "format_version", "place", "record"
#: Format 1 kept everything as JSON in this one encrypted property.
SEALED = "sealed"


@dataclasses.dataclass(frozen=True)
class Place:
    """A resource's identity in its stack, and what the program set besides its arguments."""

    urn: str
    owner: str = ""
    #: `ProgramInfo` describes these three.
    wrapped: tuple[Key, ...] = ()
    late: tuple[Key, ...] = ()
    skipped: bool = False
    #: The config that shapes a deployment, other than the controller and the owner.
    config: Mapping[str, str] = dataclasses.field(default_factory=dict)
    options: ResourceOptions = dataclasses.field(default_factory=ResourceOptions)

    @property
    def ignored(self) -> list[Key]:
        return [paths.parse(path) for path in self.options.ignore_changes]


@dataclasses.dataclass(frozen=True)
class Checked:
    """A resource's inputs, with every secret back in its place."""

    arguments: Properties = dataclasses.field(repr=False)
    place: Place


def decode(properties: Properties) -> Checked:
    """Read inputs in today's format."""
    try:
        stored = dict(properties[PLACE])
        if stored["wrapped"] == UNKNOWN:
            stored["wrapped"] = ()
        place = msgspec.convert(stored, Place)
    except (KeyError, TypeError, ValueError, msgspec.ValidationError):
        raise damaged(PLACE) from None
    arguments = {
        name: value
        for name, value in properties.items()
        if name not in (VERSION, PLACE) and not name.startswith(secret_properties.PREFIX)
    }
    return Checked(secret_properties.reveal(arguments, properties), place)


def encode(checked: Checked, concealed: Properties) -> Properties:
    """Write inputs, given the arguments that `secret_properties.conceal` returned."""
    place = compact(checked.place)
    # An unknown argument may turn out to be a secret, and a saved plan must allow for that.
    wrapped = [list(key) for key in checked.place.wrapped]
    place["wrapped"] = UNKNOWN if has_unknown(checked.arguments) else wrapped
    return {**concealed, PLACE: place, VERSION: FORMAT_VERSION}


def compact(value: Any) -> Properties:
    """A dataclass as plain data, without the fields that are empty."""

    def prune(data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {name: kept for name, item in data.items() if (kept := prune(item))}

    return dict(prune(json.loads(msgspec.json.encode(value))))


def read_json(properties: Properties, name: str) -> Properties:
    try:
        return dict(json.loads(properties[name]))
    except (KeyError, TypeError, ValueError):
        raise damaged(name) from None


def urn_in(outputs: Properties) -> str:
    """The URN that the resource had when its outputs were written."""
    if is_format_1(outputs):
        return str(read_json(outputs, SEALED).get("urn", ""))
    return str(as_map(outputs.get(PLACE)).get("urn", ""))


def outputs(urn: str, record: Properties) -> Properties:
    """What a resource that doesn't repeat its inputs stores besides its public outputs."""
    return {
        RECORD: secret_properties.wrap(json.dumps(record)),
        PLACE: {"urn": urn},
        VERSION: FORMAT_VERSION,
    }


def is_format_1(properties: Properties) -> bool:
    """Whether the properties are in format 1. Raise for a format newer than this release's."""
    found = properties.get(VERSION)
    if isinstance(found, int) and found > FORMAT_VERSION:
        raise SkyServeError(
            f"This resource was stored in format {found}, by a newer pulumi-skyserve; this one "
            f"reads up to format {FORMAT_VERSION}. Upgrade the package. Nothing was changed."
        )
    return SEALED in properties


def damaged(name: str) -> SkyServeError:
    return SkyServeError(
        f"This resource's `{name}` property is missing or can't be read. Restore the stack from "
        "its history, and let no policy or transform change that property."
    )
