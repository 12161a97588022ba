"""Telling a model's reasoning from its answer."""

import re
from typing import Any

from pulumi_skyserve.task.document import as_map

#: Reasoning comes under one of these keys, in an item of such a type, or between tags.
KEYS = ("reasoning_content", "reasoning", "reasoning_details", "thinking")
_TAGS = re.compile(r"\A.*?</think>|<think>.*", re.DOTALL)


def without(value: Any, keys: tuple[str, ...] = KEYS) -> Any:
    """Return a copy of a JSON value that has no reasoning."""
    if isinstance(value, dict):
        return {n: without(item, keys) for n, item in value.items() if n not in keys or not item}
    if isinstance(value, list):
        return [without(item, keys) for item in value if as_map(item).get("type") not in KEYS]
    return _TAGS.sub("", value) if isinstance(value, str) else value
