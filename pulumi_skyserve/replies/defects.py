"""What makes a reply no evidence, whatever its status: it is empty, cut short or an error."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from pulumi_skyserve.model.check import Check
from pulumi_skyserve.replies import streams, vectors
from pulumi_skyserve.replies.reply import MISSING, Reply
from pulumi_skyserve.task.document import leaves


@dataclasses.dataclass(frozen=True)
class Defect:
    #: What the server did, such as "sent an empty stream".
    text: str
    #: A part of the reply to show after that.
    shown: Any = MISSING


def of_body(check: Check, reply: Reply) -> Iterator[Defect]:
    if not reply.is_stream or reply.status >= 300:
        return
    for error in streams.errors(reply.events):
        yield Defect("sent an error inside its stream", error)
    if all(event.data == "[DONE]" for event in reply.events):
        yield Defect("sent an empty stream, with no JSON or text")
    if not reply.cut and streams.is_unfinished(reply.events, reply.document):
        yield Defect("ended its stream before the answer was finished")


def of_compared(check: Check, reply: Reply) -> Iterator[Defect]:
    """What would make a comparison with this reply prove nothing."""
    values = {path: reply.compared_at(path) for path in check.compared_paths}
    places = ", ".join(path or "the body" for path in values)
    found: dict[str, vectors.Vector] = {}
    for path, value in values.items():
        if value is MISSING:
            yield Defect(f"has nothing at {path}")
        found |= vectors.split(value, path)[1] if check.min_similarity else {}
    for path, vector in found.items():
        if defect := vectors.defect(vector):
            yield Defect(f"has {defect} at {path or 'the body'}")
    if check.min_similarity and not found:
        yield Defect(f"has no vector at {places} for min_similarity to compare")
    if values and _is_blank(values):
        yield Defect(f"has only an empty answer to compare at {places}")
    if any(leaf != leaf for _, leaf in leaves(values)):
        yield Defect(f"has NaN at {places}")


def _is_blank(value: Any) -> bool:
    return all(leaf is None or not str(leaf).strip() for _, leaf in leaves(value))
