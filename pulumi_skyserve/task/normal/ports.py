"""The spellings of `resources.ports`."""

import re
from collections.abc import Iterable
from typing import Any

Span = tuple[int, int]

_SPAN = re.compile(r"([0-9]{1,5})(?:\s*-\s*([0-9]{1,5}))?")
_SHAPES = "must be a port from 1 to 65535, a range such as 8000-8010, or a list of those."


def spans(value: Any) -> list[Span]:
    """The first and last port of each item, as written. Raises ValueError."""
    if value is None:
        return []
    found = []
    for item in value if isinstance(value, list) else [value]:
        for word in filter(None, map(str.strip, str(item).split(","))):
            match = _SPAN.fullmatch(word)
            if not match:
                raise ValueError(_SHAPES)
            first, last = int(match[1]), int(match[2] or match[1])
            if not 1 <= first <= last <= 65535:
                raise ValueError(_SHAPES)
            found.append((first, last))
    return found


def spelled(ports: Iterable[Span]) -> int | list[str] | None:
    """The normal form of these ports: a number, or a sorted list with adjacent ranges joined."""
    joined: list[Span] = []
    for first, last in sorted(ports):
        if joined and first <= joined[-1][1] + 1:
            joined[-1] = (joined[-1][0], max(last, joined[-1][1]))
        else:
            joined.append((first, last))
    if len(joined) == 1 and joined[0][0] == joined[0][1]:
        return joined[0][0]
    return [str(a) if a == b else f"{a}-{b}" for a, b in joined] or None


def only(value: Any) -> int | None:
    """The port, if the value names exactly one."""
    try:
        port = spelled(spans(value))
    except ValueError:
        return None
    return port if isinstance(port, int) else None


def opens(value: Any, port: int) -> bool:
    """Whether the value covers the port. Raises ValueError."""
    return any(first <= port <= last for first, last in spans(value))


def edited(value: Any, *, add: int | None = None, remove: int | None = None) -> Any:
    """The value with a port added or removed. Ranges stay whole; a bad value stays as it is."""
    try:
        kept = [span for span in spans(value) if span != (remove, remove)]
    except ValueError:
        return value
    return spelled(kept if add is None else [*kept, (add, add)])
