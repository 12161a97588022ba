"""Tasks as plain data: copying them, looking into them and comparing them."""

import datetime
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NewType

from pulumi_skyserve.task import limits
from pulumi_skyserve.task.errors import Problem

Document = dict[str, Any]
Key = tuple[str, ...]
Kind = Literal["service", "pool"]
#: A path on the machine that reads the task. A Python program may also give a `pathlib.Path`.
LocalPath = NewType("LocalPath", str)

_SURROGATE = re.compile("[\ud800-\udfff]")
_LARGEST_NUMBER = 1e300


def plain(value: Any) -> Any:
    """Return a deep copy made only of JSON's types, within the limits on size and nesting."""
    values = characters = 0

    def copy(item: Any, key: Key) -> Any:
        nonlocal values, characters
        values += 1
        if values > limits.VALUES or characters > limits.CHARACTERS:
            raise Problem(key[:1], "is too large. Move bulky data to a file in the workdir.")
        if len(key) > limits.DEPTH:
            raise Problem(key[:1], f"is nested more than {limits.DEPTH} levels deep.")
        if isinstance(item, str):
            characters += len(item)
            if not item.isascii() and _SURROGATE.search(item):
                raise Problem(key, "holds bytes that are not text. Encode them, as base64 say.")
            return str.__str__(item)
        if item is None or isinstance(item, bool):
            return item
        if isinstance(item, int | float):
            if not abs(item) < _LARGEST_NUMBER:
                raise Problem(key, "must be a finite number. Quote it if it is text.")
            return int(item) if isinstance(item, int) else float(item)
        if isinstance(item, Mapping):
            names = [copy("null" if name is None else str(name), key) for name in item]
            return {n: copy(v, (*key, n)) for n, v in zip(names, item.values(), strict=True)}
        if isinstance(item, list | tuple):
            return [copy(v, (*key, str(i))) for i, v in enumerate(item)]
        if isinstance(item, set | frozenset):
            return copy(dict.fromkeys(sorted(map(str, item))), key)
        if isinstance(item, os.PathLike):
            return copy(os.fsdecode(item), key)
        if isinstance(item, datetime.date):
            return str(item)
        raise Problem(key, f"is a {type(item).__name__}; use text, a number, a list or a map.")

    return copy(value, ())


def whole(value: Any, largest: float = 2**53) -> Any:
    """Return a deep copy in which whole floats up to `largest`, such as 2.0, are integers."""
    if isinstance(value, dict):
        return {name: whole(item, largest) for name, item in value.items()}
    if isinstance(value, list):
        return [whole(item, largest) for item in value]
    if isinstance(value, float) and value.is_integer() and abs(value) <= largest:
        return int(value)
    return value


def as_map(value: Any) -> Document:
    """Return the value if it is a map, and otherwise an empty map."""
    return value if isinstance(value, dict) else {}


def present(section: Mapping[str, Any]) -> Document:
    """Return the section without its null keys."""
    return {name: value for name, value in section.items() if value is not None}


def trimmed(section: Mapping[str, Any], defaults: Mapping[str, Any]) -> Document:
    """Return the section without the keys that are null, empty or at their default."""
    return {
        name: value
        for name, value in section.items()
        if value not in (None, "", {}, []) and value != defaults.get(name)
    }


def without(section: Mapping[str, Any], *names: str) -> Document:
    """Return the section without the named keys."""
    return {name: value for name, value in section.items() if name not in names}


def canonical(value: Any) -> str:
    """Return text that is the same for equal values. Unlike `==`, it tells true from 1."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def digest(value: Any) -> str:
    """Return a SHA-256 of plain data. Stored names depend on its exact bytes."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def kind_of(document: Document) -> Kind | None:
    """Return whether the document describes a service or a pool, or None if it doesn't say."""
    service = document.get("service")
    if document.get("pool") is not None or as_map(service).get("pool") not in (None, False):
        return "pool"
    return None if service is None else "service"


def value_at(document: Document, key: Key) -> Any:
    """Return the value at a key, or None. An item of a list is named by its index."""
    value: Any = document
    for name in key:
        if isinstance(value, list) and name.isdecimal() and int(name) < len(value):
            value = value[int(name)]
        else:
            value = as_map(value).get(name)
    return value


def replaced(value: Any, key: Key, new: Any) -> Any:
    """Return the value with `new` at a key. Only the containers on the way there are copied."""
    if not key:
        return new
    name, rest = key[0], key[1:]
    if isinstance(value, list):
        return [replaced(v, rest, new) if str(i) == name else v for i, v in enumerate(value)]
    section = as_map(value)
    return {**section, name: replaced(section.get(name), rest, new)}


def copied(value: Any, source: Any, pattern: Key) -> Any:
    """Return the value with `source`'s entries at `pattern`, where `*` stands for any name.

    An entry that `source` lacks is removed.
    """
    if not pattern:
        return source
    name, rest = pattern[0], pattern[1:]
    if isinstance(value, list) and isinstance(source, list):
        return [
            copied(item, source[i], rest) if name in ("*", str(i)) and i < len(source) else item
            for i, item in enumerate(value)
        ]
    if not isinstance(value, dict | None) or not isinstance(source, dict | None):
        return value
    result, theirs = dict(value or {}), source or {}
    for each in {*result, *theirs} if name == "*" else [name]:
        result[each] = copied(result.get(each), theirs.get(each), rest)
        if result[each] is None:
            del result[each]
    return result if result or value is not None else None


def leaves(value: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Yield everything within a value that is neither a map nor a list, with its key."""
    if isinstance(value, Mapping | list):
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(item, (*key, str(name)))
    else:
        yield key, value


def strings(value: Any) -> Iterator[tuple[Key, str]]:
    return ((key, leaf) for key, leaf in leaves(value) if isinstance(leaf, str))


def changed_keys(old: Document, new: Document) -> list[Key]:
    """Return the deepest keys at which two normal forms differ, sorted."""
    return sorted(_differences(old, new, ()))


def is_unit(key: Key) -> bool:
    """Whether the value at this key counts as one change, whatever differs within it."""
    is_mount = len(key) == 2 and key[0] == "file_mounts"
    return is_mount or key in (("workdir",), ("service", "readiness_probe", "post_data"))


def _differences(old: Any, new: Any, key: Key) -> Iterator[Key]:
    if old is new:
        return
    if not is_unit(key) and isinstance(old, dict | None) and isinstance(new, dict | None):
        old, new = old or {}, new or {}
        for name in old.keys() | new.keys():
            yield from _differences(old.get(name), new.get(name), (*key, name))
        return
    if key == ("service", "readiness_probe", "path"):
        # A probe with any other setting must spell out its path, even the default one.
        old, new = old or "/", new or "/"
    if canonical(whole(old)) != canonical(whole(new)):
        yield key


def read_json(text: str) -> Any:
    """The value in a string of strict JSON. Raises ValueError."""
    try:
        return whole(plain(json.loads(text)))
    except (ValueError, RecursionError):
        raise ValueError("is a string, so it must be valid JSON. Or write it as a map.") from None
