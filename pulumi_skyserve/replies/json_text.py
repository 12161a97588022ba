"""Reading text that may be JSON."""

import json
import re
from typing import Any

#: Stands for a value that isn't there, since None is JSON's null.
MISSING: Any = object()

#: The code that walks a value recurses, so anything deeper counts as text.
_MOST_LEVELS = 100
_OPENING = re.compile(r'\s*(\[\s*\[|(\[\s*)?\{\s*("|\Z))')


def parse(text: str) -> Any:
    """Its value, or `MISSING`."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return MISSING
    level = [value]
    for _ in range(_MOST_LEVELS):
        lists = [x.values() if isinstance(x, dict) else x for x in level if type(x) in (dict, list)]
        if not lists:
            return value
        level = [item for items in lists for item in items]
    return MISSING


def is_broken(text: str, content_type: str = "") -> bool:
    """Whether it begins as JSON, and isn't. A log line such as `[INFO] up` is only text."""
    is_declared = "json" in content_type and text.lstrip().startswith(("{", "[", '"'))
    return bool(is_declared or _OPENING.match(text)) and parse(text) is MISSING
