"""Between Pulumi's property values on the wire and the plain ones that handlers take."""

from collections.abc import Iterator, Mapping
from typing import Any

from google.protobuf import struct_pb2

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.resources import secret_properties
from pulumi_skyserve.resources.contract import UNKNOWN, Properties
from pulumi_skyserve.resources.secret_properties import SECRET, SIGNATURE
from pulumi_skyserve.task.document import present
from pulumi_skyserve.task.errors import spell

#: The engine's wire values for an unknown bool, number, array, asset, archive and object.
_TYPED_UNKNOWNS = (
    "1c4a061d-8072-4f0a-a4cb-0ff528b18fe7",
    "3eeb2bf0-c639-47a8-9e75-3b44932eb421",
    "6a19a0b0-7e62-4c92-b797-7f8e31da9cc2",
    "030794c1-ac77-496b-92df-f27374a8bd58",
    "e48ece36-62e2-4504-bad9-02848725956a",
    "dd056dcd-154b-4c76-9bd3-c8f88648b5ff",
)

Path = tuple[str, ...]


def decode(struct: struct_pb2.Struct) -> Properties:
    """Decode properties, unwrapping secrets and dropping top-level nulls and `__` names."""
    names = sorted(name for name in struct.fields if not name.startswith("__"))
    return present({name: _decode(struct.fields[name], name) for name in names})


def secret_paths(struct: struct_pb2.Struct) -> set[Path]:
    return {path for name, value in struct.fields.items() for path in _secrets(value, (name,))}


def encode(properties: Mapping[str, Any], secret: set[Path]) -> struct_pb2.Struct:
    """Whatever lies at these paths is marked as a secret, besides what a handler has marked."""

    def wrap(value: Any, path: Path) -> Any:
        if isinstance(value, Mapping) and SIGNATURE in value:
            return value
        if value is not None and path in secret:
            return secret_properties.wrap(_unwrapped(value))
        if isinstance(value, Mapping):
            return {name: wrap(item, (*path, name)) for name, item in value.items()}
        if isinstance(value, list):
            return [wrap(item, (*path, str(i))) for i, item in enumerate(value)]
        return value

    struct = struct_pb2.Struct()
    struct.update({name: wrap(value, (name,)) for name, value in properties.items()})
    return struct


def _unwrapped(value: Any) -> Any:
    if isinstance(value, Mapping):
        return (
            value["value"] if SIGNATURE in value else {n: _unwrapped(v) for n, v in value.items()}
        )
    return [_unwrapped(item) for item in value] if isinstance(value, list) else value


def _decode(value: struct_pb2.Value, argument: str) -> Any:
    match value.WhichOneof("kind"):
        case "string_value":
            return UNKNOWN if (text := value.string_value) in _TYPED_UNKNOWNS else text
        case "number_value":
            return int(number) if (number := value.number_value).is_integer() else number
        case "struct_value" if SIGNATURE not in value.struct_value.fields:
            # The names are sorted, as a protobuf map has no order and a plan must not vary.
            fields = value.struct_value.fields
            return {name: _decode(fields[name], argument) for name in sorted(fields)}
        case "struct_value" if _is_secret(value):
            return _decode(value.struct_value.fields["value"], argument)
        case "struct_value":
            raise SkyServeError(
                f"{spell((argument,))}: can't hold an asset, an archive or a resource. "
                "Give a file's path, or a resource's `name`."
            )
        case "list_value":
            return [_decode(item, argument) for item in value.list_value.values]
        case "bool_value":
            return value.bool_value
    return None


def _secrets(value: struct_pb2.Value, path: Path) -> Iterator[Path]:
    if _is_secret(value):
        yield path
        return
    for name, item in value.struct_value.fields.items():
        yield from _secrets(item, (*path, name))
    for index, item in enumerate(value.list_value.values):
        yield from _secrets(item, (*path, str(index)))


def _is_secret(value: struct_pb2.Value) -> bool:
    fields = value.struct_value.fields
    return SIGNATURE in fields and fields[SIGNATURE].string_value == SECRET
