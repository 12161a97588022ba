"""Pulumi's property paths, such as `envs.TOKEN`, `checks[0].path` and `file_mounts["/data"]`."""

import re
from collections.abc import Iterable

from pulumi_skyserve.task.document import Key

_STEP = re.compile(r'\["((?:\\"|[^"])*)"\]|\[(\d+|\*)\]|([^.\[\]]+)')


def parse(path: str) -> Key:
    return tuple("".join(groups).replace('\\"', '"') for groups in _STEP.findall(path))


def spell(key: Key) -> str:
    steps = (
        f".{name}" if re.fullmatch(r"\w+", name) else '["{}"]'.format(name.replace('"', '\\"'))
        for name in key
    )
    return "".join(steps).removeprefix(".")


def overlaps(patterns: Iterable[Key], key: Key) -> bool:
    """Whether the key is inside one of the patterns, or contains one. `*` matches any name."""
    return any(
        all(wanted in ("*", name) for wanted, name in zip(pattern, key, strict=False))
        for pattern in patterns
    )
