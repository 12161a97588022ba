"""The answer at a compared path, and how two answers differ.

A comparison looks only at what a `CheckResult` keeps, so a recorded answer and a live one get the
same verdict. The values themselves serve only to show the difference.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.check_result import CheckResult
from pulumi_skyserve.replies import vectors
from pulumi_skyserve.replies.json_text import MISSING
from pulumi_skyserve.replies.reply import Reply
from pulumi_skyserve.task.document import digest, whole

_DIGEST_LENGTH = 32


@dataclasses.dataclass(frozen=True)
class Answer:
    path: str
    digest: str
    #: With `min_similarity`, its packed vectors. The digest and the value then have their lengths.
    packed: tuple[str, ...] = ()
    #: The value, and the path of each vector. A recorded answer has neither.
    value: Any = dataclasses.field(default=MISSING, repr=False)
    places: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Difference:
    place: str
    before: Any = MISSING
    after: Any = MISSING
    #: Set if it is between two vectors.
    similarity: float | None = None


def of_reply(check: Check, reply: Reply) -> list[Answer]:
    """The answer at each compared path of a reply that has no defect."""
    found = []
    for path in check.compared_paths:
        value = reply.compared_at(path)
        value, within = vectors.split(value, path) if check.min_similarity else (value, {})
        packed = tuple(map(vectors.pack, within.values()))
        found.append(Answer(path, _digest(value), packed, value, tuple(within)))
    return found


def of_result(check: Check, result: CheckResult) -> list[Answer] | None:
    """The recorded answer at each compared path, or None if one of them wasn't kept."""
    paths, by_similarity = check.compared_paths, bool(check.min_similarity)
    if not all(p in result.answers and (p in result.vectors) == by_similarity for p in paths):
        return None
    return [Answer(p, result.answers[p], tuple(result.vectors.get(p, ()))) for p in paths]


def difference(check: Check, before: Answer, after: Answer) -> Difference | None:
    if before.digest != after.digest:
        entire = Difference(after.path, before.value, after.value)
        if before.value is MISSING:
            return entire
        return next(differences(before.value, after.value, after.path), entire)
    for place, one, other in zip(after.places, before.packed, after.packed, strict=False):
        if (cosine := vectors.similarity(one, other)) < (check.min_similarity or 1):
            return Difference(place, similarity=cosine)
    return None


def differences(one: Any, other: Any, path: str = "") -> Iterator[Difference]:
    """Each place where two JSON values differ. `true` is not 1."""
    if isinstance(one, list) and isinstance(other, list):
        one, other = dict(enumerate(one)), dict(enumerate(other))
    if isinstance(one, dict) and isinstance(other, dict):
        for name in one | other:
            inner = vectors.child(path, name)
            yield from differences(one.get(name, MISSING), other.get(name, MISSING), inner)
    elif one != other or isinstance(one, bool) != isinstance(other, bool):
        yield Difference(path, one, other)


def _digest(value: Any) -> str:
    """The digest is the same for 1.0 and 1, at any size."""
    return digest(whole(value, largest=math.inf))[:_DIGEST_LENGTH]
