"""Checking a resource's arguments against the dataclass that declares them."""

import dataclasses
import re
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.resources import references
from pulumi_skyserve.task.errors import nearest, spell

Inputs = TypeVar("Inputs")

_TYPES = {"array": "list", "object": "map", "str": "string", "int": "integer", "float": "number"}
_BOUNDS = {">": "greater than", ">=": "at least", "<": "less than", "<=": "at most"}


def validate(declared: type[Inputs], given: Mapping[str, Any], skip: Any = ()) -> Inputs:
    """Check the arguments, except those in `skip`. An error never quotes a value."""
    for key, _ in references.among(given):
        raise SkyServeError(
            f"{spell(key)}: only the plugin fills in a `[skyserve:secrets.…]` reference. Import "
            "`pulumi_skyserve.native`, or pass the value with `Config().require_secret`."
        )
    _refuse_unknown_names(declared, given, ())
    try:
        return msgspec.convert({n: v for n, v in given.items() if n not in skip}, declared)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).rpartition(" - at `$.")
    key = tuple(re.findall(r"\w+", path))
    if not problem:  # The error names no argument, so a required one is missing.
        raise SkyServeError(f"{key[-1]}: is required. Add it.")
    if missing := re.fullmatch(r"Object missing required field `(\w+)`", problem):
        raise SkyServeError(f"{spell((*key, missing[1]))}: is required. Add it.")
    raise SkyServeError(f"{spell(key)}: should {_expectation(declared, key, problem)}.")


def _refuse_unknown_names(declared: Any, given: Mapping[str, Any], key: tuple[str, ...]) -> None:
    fields = {field.name: field.type for field in dataclasses.fields(declared)}
    for name, value in given.items():
        if name not in fields:
            fix = f"Did you mean `{guess}`?" if (guess := nearest(name, fields)) else "Remove it."
            raise SkyServeError(
                f"{spell((*key, name))}: is not an argument of this resource. {fix}"
            )
        members = typing.get_args(fields[name]) or [fields[name]]  # As in `X | None`.
        inner = next(filter(dataclasses.is_dataclass, members), None)
        items = (
            {(str(i),): v for i, v in enumerate(value)} if isinstance(value, list) else {(): value}
        )
        for index, item in items.items():
            if isinstance(item, dict) and inner:
                _refuse_unknown_names(inner, item, (*key, name, *index))


def _expectation(declared: type, key: tuple[str, ...], problem: str) -> str:
    """Put msgspec's complaint into a user's words."""
    if match := re.match(r"Expected `\w+` ([<>]=?) (\S+)", problem):
        return f"be {_BOUNDS[match[1]]} {float(match[2]):g}"
    if problem.endswith("of length >= 1"):
        return "not be empty"
    if match := re.match(r"Expected `str` matching regex '(.*)'", problem):
        return f"match the pattern {match[1]}"
    if match := re.match(r"Expected `(\w+)", problem):
        return f"be a valid {_TYPES.get(match[1], match[1])}"
    hint: Any = declared
    for name in key:
        record = next(filter(dataclasses.is_dataclass, (hint, *typing.get_args(hint))))
        hint = typing.get_type_hints(record)[name]
    *others, last = _alternatives(hint)
    return f"be {', '.join(others)} or {last}"


def _alternatives(hint: Any) -> list[str]:
    """The words that an argument may be, and the map that it may be in their place."""
    if dataclasses.is_dataclass(hint):
        return [f"a map with `{dataclasses.fields(hint)[0].name}`"]
    if isinstance(hint, str):
        return [repr(hint)]
    return [word for member in typing.get_args(hint) for word in _alternatives(member)]
