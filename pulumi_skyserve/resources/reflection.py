"""Reading the classes that declare arguments, outputs and task keys, to generate other forms."""

import ast
import dataclasses
import inspect
import itertools
import typing
from typing import Annotated, Any, NamedTuple

from pulumi_skyserve.task.validation import keys


class Field(NamedTuple):
    name: str
    type: Any
    required: bool
    #: None if there is no default, or if it isn't a scalar.
    default: str | float | bool | None
    meaning: str


def fields(declared: Any) -> list[Field]:
    """The fields of a dataclass, or of a section of the task format."""
    if dataclasses.is_dataclass(declared):
        missing = dataclasses.MISSING
        found = [
            (f.name, f.type, f.default is missing and f.default_factory is missing, f.default)
            for f in dataclasses.fields(declared)
        ]
    else:
        public = {name: f for name, f in declared.model_fields.items() if not f.alias}
        found = [(name, f.annotation, f.is_required(), f.default) for name, f in public.items()]
    meanings = _docstrings(declared)
    return [
        Field(name, hint, required, _scalar(default), meanings.get(name, ""))
        for name, hint, required, default in found
    ]


def choices(hint: Any) -> list[Any]:
    """The members of a union, without None and without annotations."""
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return choices(members[0])
    if origin in (typing.Union, type(int | str)):
        return [choice for member in members for choice in choices(member)]
    return [] if hint is type(None) else [hint]


def section(name: str) -> type[keys.Section]:
    """The class that declares the keys of the task's map of this name."""
    field = (keys.TaskFile.model_fields | keys.Service.model_fields)[name]
    found: type[keys.Section] = choices(field.annotation)[0]
    return found


def _scalar(value: Any) -> str | float | bool | None:
    return value if isinstance(value, str | int | float) else None


def _docstrings(declared: type) -> dict[str, str]:
    """The string that follows each attribute in the source of a class and of its bases."""
    found = {}
    for cls in reversed(declared.__mro__):
        if cls.__module__.startswith("pulumi_skyserve"):
            body = typing.cast(ast.ClassDef, ast.parse(inspect.getsource(cls)).body[0]).body
            for pair in itertools.pairwise(body):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = " ".join(text.split())
    return found
