"""References to `skyserve:secrets`, which replace secrets in a program that import prints."""

import re
from collections.abc import Iterator
from typing import Any

from pulumi_skyserve.task.document import Key, strings

_REFERENCE = re.compile(r"\[skyserve:secrets\.(\w+)\]")


def to(name: str) -> str:
    return f"[skyserve:secrets.{name}]"


def is_one(text: str) -> bool:
    return _REFERENCE.fullmatch(text) is not None


def among(value: Any) -> Iterator[tuple[Key, str]]:
    """The place and the name of each reference among some arguments."""
    for key, text in strings(value):
        if match := _REFERENCE.fullmatch(text):
            yield key, match[1]
