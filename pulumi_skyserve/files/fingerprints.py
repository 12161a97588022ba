"""An index keeps a few bytes for each file in the state, so that a plan can count edits."""

import base64
import hashlib
from collections.abc import Iterable

MOST_FILES = 1_000

_FORMAT = b"\x01"  # This byte also tells an empty folder from an index that was left out.
_HALF = 4


def encode(files: Iterable[tuple[str, str]]) -> str:
    """The index of these pairs of name and content."""
    records = (_short(name) + _short(content) for name, content in files)
    return base64.b64encode(_FORMAT + b"".join(sorted(records))).decode()


def count_changed(old_index: str | None, new_index: str | None) -> int | None:
    """How many files were added, removed or edited. None if either index is missing."""
    old, new = _decode(old_index), _decode(new_index)
    if old is None or new is None:
        return None
    return len({record[:_HALF] for record in old ^ new})


def _short(text: str) -> bytes:
    return hashlib.sha256(text.encode("utf-8", "surrogateescape")).digest()[:_HALF]


def _decode(index: str | None) -> set[bytes] | None:
    try:
        data = base64.b64decode(index or "", validate=True)
    except ValueError:
        return None
    size = 2 * _HALF
    if not data.startswith(_FORMAT) or (len(data) - len(_FORMAT)) % size:
        return None
    return {data[i : i + size] for i in range(len(_FORMAT), len(data), size)}
