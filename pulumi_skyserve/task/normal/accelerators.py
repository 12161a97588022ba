"""The spellings of `resources.accelerators`."""

import re
from typing import Any, NamedTuple

from pulumi_skyserve.task.document import whole

_MEMORY = r"[0-9]+[GMT]B\+?"
_BY_MEMORY = re.compile(rf"(?:([^:]+):)?({_MEMORY})(?::([0-9]{{1,9}}))?", re.IGNORECASE)
_BY_NAME = re.compile(r"([^:]+)(?::\s*([0-9]{1,9}\.?[0-9]*|\.[0-9]+))?")
_SHAPES = "must be a name with a count above 0, such as L4, L4:2 or 80GB+:1, or several of those."


class Accelerator(NamedTuple):
    """One kind of device, and how many a node has."""

    name: str
    number: float
    by_memory: bool = False

    def __str__(self) -> str:
        return f"{self.name}:{self.number:.9f}".rstrip("0").rstrip(".")


def choices(value: Any) -> list[Any]:
    """Each alternative that the value offers, as a string if it is well formed."""
    if isinstance(value, dict):
        return [name if count is None else f"{name}:{count}" for name, count in value.items()]
    if isinstance(value, list):
        return value
    return [] if value is None else [value]


def read(choice: Any) -> Accelerator:
    """Parse one alternative, or raise ValueError. SkyPilot ignores case, so it is normalised."""
    text = choice.strip() if isinstance(choice, str) else ""
    if match := _BY_MEMORY.fullmatch(text):
        maker = f"{match[1].lower()}:" if match[1] else ""
        found = Accelerator(maker + match[2].upper(), int(match[3] or 1), by_memory=True)
    elif match := _BY_NAME.fullmatch(text):
        name = match[1].strip()
        name = name.lower() if name.lower().startswith("tpu") else name.upper()
        found = Accelerator(name, whole(round(float(match[2] or 1), 9)))
    else:
        raise ValueError(_SHAPES)
    if found.number <= 0:
        raise ValueError(_SHAPES)
    return found
