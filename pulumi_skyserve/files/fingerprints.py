"""A source's index has each file's name and a short hash, so that a plan can list the edits."""

import base64
import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Iterable

MOST_FILES = 1_000

_HASH_BYTES = 4


@dataclasses.dataclass(frozen=True)
class Changes:
    """The names of the files that changed. A name is empty if it is unknown or a lone file's."""

    added: list[str]
    edited: list[str]
    removed: list[str]

    @property
    def count(self) -> int:
        return len(self.added) + len(self.edited) + len(self.removed)


def encode(files: Iterable[tuple[str, str]]) -> str:
    """Return the index of these pairs of name and content."""
    hashes = {name: _short(content) for name, content in files}
    return json.dumps(hashes, sort_keys=True, separators=(",", ":"))


def changes(old_index: str, new_index: str) -> Changes | None:
    """Compare two indexes. Return None if either is missing."""
    old, new = _decode(old_index), _decode(new_index)
    if old is None or new is None:
        return None
    return Changes(
        added=sorted(name for key, (name, _) in new.items() if key not in old),
        edited=sorted(name for k, (name, has) in new.items() if k in old and old[k][1] != has),
        removed=sorted(name for key, (name, _) in old.items() if key not in new),
    )


def _short(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogateescape")).digest()[:_HASH_BYTES].hex()


def _decode(index: str) -> dict[str, tuple[str, str]] | None:
    """Return each file's name and hash, keyed by the hash of its name."""
    with contextlib.suppress(ValueError):
        if index.startswith("{"):
            return {_short(name): (name, content) for name, content in json.loads(index).items()}
        # State format 1 stored no names. It has a byte of 1, and then two hashes for each file.
        data, size = base64.b64decode(index, validate=True).hex(), 2 * _HASH_BYTES
        if data.startswith("01"):
            starts = range(2, len(data), 2 * size)
            return {data[i : i + size]: ("", data[i + size : i + 2 * size]) for i in starts}
    return None
