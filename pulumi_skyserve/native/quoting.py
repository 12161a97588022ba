"""Refusing a number or a bool where text is wanted.

A YAML program's `3.10` reaches the plugin as 3.1, and `007` as 7, so the original text is lost.
"""

import dataclasses
import typing
from typing import Any

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.task.document import Key, as_map
from pulumi_skyserve.task.errors import spell


def require(hint: Any, value: Any, key: Key = ()) -> None:
    """Raise at the first number or bool where `hint` wants text. The handler checks the rest."""
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if getattr(hint, "__supertype__", hint) is str and isinstance(value, int | float):
        raise SkyServeError(
            f"{spell(key)}: must be a string. Put it in quotes: Pulumi passes on a bare 3.10 as "
            "3.1, and 007 as 7. If it is a YAML program's config, move it into a map, as with "
            "`pulumi config set --path --type string MAP.KEY`."
        )
    if dataclasses.is_dataclass(hint):
        for field in dataclasses.fields(hint):
            require(field.type, as_map(value).get(field.name), (*key, field.name))
    elif origin is dict:
        for name, item in as_map(value).items():
            require(members[1], item, (*key, name))
    elif origin is tuple:
        for index, item in enumerate(value if isinstance(value, list) else ()):
            require(members[0], item, (*key, str(index)))
    elif int not in members:  # A union that takes no number, or an annotated type.
        for member in members:
            require(member, value, key)
