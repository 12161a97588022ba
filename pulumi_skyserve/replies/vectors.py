"""The vectors in a reply: finding them, keeping them small, and comparing them."""

import base64
import math
import struct
from typing import Any

#: OpenAI's API can send the vector under this key as little-endian float32, in base64.
_ENCODED_KEY = "embedding"
_LARGEST = 1e300

#: Numbers, or None where a server has written a NaN as null.
Vector = list[Any]


def split(value: Any, path: str) -> tuple[Any, dict[str, Vector]]:
    """Return the value with each vector replaced by its length, and the vectors by their paths."""
    found: dict[str, Vector] = {}

    def rest(item: Any, at: str) -> Any:
        if isinstance(item, str) and at.rpartition(".")[2] == _ENCODED_KEY:
            item = _decoded(item) or item
        if _is_vector(item):
            found[at] = item
            return f"a vector of {len(item)} numbers"
        if isinstance(item, list):
            return [rest(each, child(at, index)) for index, each in enumerate(item)]
        if isinstance(item, dict):
            return {name: rest(item[name], child(at, name)) for name in sorted(item)}
        return item

    return rest(value, path), found


def child(path: str, name: str | int) -> str:
    return f"{path}.{name}" if path else str(name)


def defect(vector: Vector) -> str | None:
    """Say what keeps a vector from having a direction, if anything."""
    if None in vector:
        return "a vector with nulls"
    if not all(abs(number) < _LARGEST for number in vector):
        return "a vector with NaN or infinity"
    return None if any(vector) else "a vector of zeros"


def pack(vector: Vector) -> str:
    """Its direction as float16, in base64. That moves a cosine of 0.99 by about 0.00001."""
    largest = max(map(abs, vector))
    packed = struct.pack(f"<{len(vector)}e", *(number / largest for number in vector))
    return base64.b64encode(packed).decode()


def similarity(one: str, other: str) -> float:
    """The cosine of two packed vectors of one length."""
    if one == other:
        return 1
    ours, theirs = _decoded(one, "e"), _decoded(other, "e")
    product = math.fsum(a * b for a, b in zip(ours, theirs, strict=False))
    return product / (math.hypot(*ours) * math.hypot(*theirs))


def _is_vector(value: Any) -> bool:
    """A single number is none, as its cosine would tell only its sign."""
    if not isinstance(value, list) or len(value) < 2:
        return False
    return all(item is None or type(item) in (int, float) for item in value)


def _decoded(text: str, code: str = "f") -> Vector:
    try:
        packed = base64.b64decode(text, validate=True)
        return [number for (number,) in struct.iter_unpack(f"<{code}", packed)]
    except (ValueError, struct.error):
        return []
