"""What makes a reply no evidence, whatever its status: it is empty, cut short or an error."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from pulumi_skyserve.model.check import Check
from pulumi_skyserve.replies import json_text, reasoning, streams, vectors
from pulumi_skyserve.replies.json_text import MISSING
from pulumi_skyserve.replies.reply import Reply
from pulumi_skyserve.replies.vectors import child
from pulumi_skyserve.task.document import as_map, leaves, strings

_FAILED = ("error", "failed", "abort", "response.failed")
#: Where a choice or a message has its answer.
_MESSAGE_KEYS = ("content", "text", "tool_calls", "function_call", "refusal", "audio", "images")
#: Where the APIs that have no `choices` have theirs.
_ANSWER_KEYS = ("text", "generated_text", "response", "content", "output", "data", "predictions")
#: These describe an answer, and are none.
_LABELS = ("type", "object", "role", "id", "index", "status")
#: The events of Anthropic's API and of OpenAI's Responses that carry a piece of the answer.
_PIECES = ("content_block_start", "content_block_delta", "response.output_item.done")
_PAGE = re.compile(r"\s*<(!doctype )?html", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Defect:
    #: What the server did, such as "sent an empty stream".
    text: str
    #: A part of the reply to show after that.
    shown: Any = MISSING
    #: Where it is. A check whose `json` asks for a value there expects it.
    path: str | None = None


def first(check: Check, reply: Reply) -> Defect | None:
    """The first defect of a reply that has the status which the check expects."""
    found = [*_of_body(check, reply)] if reply.status < 300 else []
    for defect in (*found, *_of_compared(check, reply)):
        if not (defect.path and any(f"{p}.".startswith(f"{defect.path}.") for p in check.json)):
            return defect
    return None


def _of_body(check: Check, reply: Reply) -> Iterator[Defect]:
    # A health check or an action may rightly answer with nothing. A question may not.
    question = json_text.parse(check.body.decode()) if check.body else None
    is_question = reply.status == 200 and not _is_blank(question)
    whole = reply.document
    items = _items(whole, "") if isinstance(whole, list) else [("", whole)]
    has_objects = any(isinstance(item, dict) for _, item in items)
    if reply.is_stream:
        yield from _of_stream(reply)
    elif reply.cut:
        return
    elif json_text.is_broken(reply.text, reply.content_type):
        yield Defect("answered with JSON that breaks off, or is malformed")
    elif is_question and not has_objects and _is_blank(reply.whole):
        yield Defect("sent an empty answer")
    elif is_question and not check.contains and _PAGE.match(reply.text):
        yield Defect("answered with a web page, as a proxy or a login does")
    for path, item in items:
        if isinstance(item, dict):
            yield from _errors(item, path, "answered with an error")
            yield from _of_choices(item, path)
            yield from _of_embeddings(item, path)
            yield from _of_other_answer(item, path) if is_question else ()
        elif is_question and path and None in (item if isinstance(item, list) else [item]):
            yield Defect(f"has null in place of a value at {path}", path=path)
    for key, leaf in leaves(whole) if is_question else ():
        if leaf != leaf:
            yield Defect(f"has NaN at {'.'.join(key) or 'the body'}")
            break
    wants_stream = as_map(question).get("stream") is True
    if wants_stream and "choices" in as_map(whole) and not reply.is_stream:
        yield Defect("asked for a stream and got plain JSON, in which a client finds no event")


def _of_stream(reply: Reply) -> Iterator[Defect]:
    text = "sent an error inside its stream"
    for event in reply.events:
        yield from _errors(event.chunk, "", text)
        if event.name == "error":
            yield Defect(text, event.chunk or event.data, "error")
    if all(event.data.startswith(streams.DONE) for event in reply.events):
        yield Defect("sent an empty stream, with no JSON or text")
    if not reply.cut and reply.is_unfinished:
        yield Defect("ended its stream before the answer was finished")
    if _has_only_framing([event.chunk for event in reply.events]):
        yield Defect("sent a stream with no answer in it")
    if streams.repeats_its_text(reply.events):
        yield Defect("repeated its whole text in each chunk, which a client joins into nonsense")


def _has_only_framing(chunks: list[dict[str, Any]]) -> bool:
    """Whether a stream of typed events has no text and no tool call, apart from reasoning."""
    if not any(chunk.get("type") in streams.OPENINGS for chunk in chunks):
        return False
    pieces = [
        [chunk.get("delta"), chunk.get("content_block"), chunk.get("item")]
        for chunk in chunks
        if chunk.get("type") in _PIECES or _is_answer_delta(str(chunk.get("type")))
    ]
    return _is_blank(reasoning.without(pieces), ignoring=(*_LABELS, "signature"))


def _is_answer_delta(kind: str) -> bool:
    return kind.endswith(".delta") and "reasoning" not in kind


def _errors(item: dict[str, Any], path: str, text: str) -> Iterator[Defect]:
    if item.get("error"):
        yield Defect(text, item["error"], child(path, "error"))
    elif item.get("errors") and isinstance(item["errors"], list):
        yield Defect(text, item["errors"], child(path, "errors"))
    elif key := next((k for k in ("object", "type", "status") if item.get(k) in _FAILED), None):
        yield Defect(text, item, child(path, key))
    elif item.get("success") is False:
        yield Defect(text, item, child(path, "success"))
    # SGLang's `/generate` says here that it gave up.
    ending = as_map(as_map(item.get("meta_info")).get("finish_reason"))
    if ending.get("type") in _FAILED:
        yield Defect(text, ending, child(path, "meta_info.finish_reason"))


def _of_choices(item: dict[str, Any], path: str) -> Iterator[Defect]:
    is_completion = "choices" in item or "completion" in str(item.get("object"))
    path = child(path, "choices")
    if is_completion and _is_blank(item.get("choices")):
        yield Defect("sent a completion with no choices", path=path)
    for at, choice in _items(item.get("choices"), path):
        if not as_map(choice).keys() & {"message", "delta", "text", "finish_reason"}:
            continue  # This is some other API's list of choices.
        yield from _errors(choice, at, "answered with an error")
        if (reason := choice.get("finish_reason")) in _FAILED:
            yield Defect("gave up, with the finish_reason", reason, child(at, "finish_reason"))
        message = as_map(choice.get("message") or choice.get("delta")) or choice
        if not _has_answer(message):
            place = child(at, "text" if "text" in choice else "message.content")
            advice = ", only reasoning; allow it more tokens" if _has_reasoning(message) else ""
            yield Defect(f"sent a completion with no text at {place}{advice}", path=place)


def _of_embeddings(item: dict[str, Any], path: str) -> Iterator[Defect]:
    for at, holder in [(path, item), *_items(item.get("data"), child(path, "data"))]:
        keys = as_map(holder).keys() & {"embedding", "embeddings"}
        if not keys and as_map(holder).get("object") == "embedding":
            yield Defect(f"has no vector at {child(at, 'embedding')}")
        for key in sorted(keys):
            place, value = child(at, key), holder[key]
            # At the top of a reply, text or a flag under such a key is about the model.
            if holder is not item or isinstance(value, list | None):
                yield from _of_vectors(value, place)


def _of_vectors(value: Any, path: str) -> Iterator[Defect]:
    rest, found = vectors.split(value, path)
    # Each vector is a text in `rest`, so a blank there is a vector that is missing.
    if any(map(_is_blank, rest if rest and isinstance(rest, list) else [rest])):
        yield Defect(f"has no vector at {path}", path=path)
    elif not found and path.endswith("embedding") and any(strings(value)):
        yield Defect(f"has text in place of a vector at {path}", path=path)
    for place, vector in found.items():
        if defect := vectors.defect(vector):
            yield Defect(f"has {defect} at {place}", path=path)


def _of_other_answer(item: dict[str, Any], path: str) -> Iterator[Defect]:
    """Judge an answer that has no `choices`: Ollama's, TGI's, Anthropic's and so on."""
    answers = {k: item[k] for k in _ANSWER_KEYS if k in item and not isinstance(item[k], dict)}
    answers = {k: reasoning.without(v) if isinstance(v, list) else v for k, v in answers.items()}
    if answers.get("data") is None:  # Many APIs wrap every reply, with a null where it has no data.
        answers.pop("data", None)
    if "done" in item and isinstance(item.get("message"), dict):
        answers["message.content"] = [item["message"].get(key) for key in _MESSAGE_KEYS]
    if not item:
        yield Defect("sent an empty answer")
    elif answers and "choices" not in item and _is_blank(answers, ignoring=_LABELS):
        place = child(path, next(iter(answers)))
        yield Defect(f"sent an empty answer at {place}", path=place)


def _of_compared(check: Check, reply: Reply) -> Iterator[Defect]:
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


def _items(value: Any, path: str) -> list[tuple[str, Any]]:
    items = value if isinstance(value, list) else ()
    return [(child(path, index), item) for index, item in enumerate(items)]


def _has_answer(message: dict[str, Any]) -> bool:
    return not _is_blank([message.get(key) for key in _MESSAGE_KEYS], ignoring=_LABELS)


def _has_reasoning(message: dict[str, Any]) -> bool:
    return any(message.get(key) for key in reasoning.KEYS)


def _is_blank(value: Any, ignoring: tuple[str, ...] = ()) -> bool:
    """Whether it holds nothing but nulls and white space, apart from under the ignored keys."""
    kept = (leaf for key, leaf in leaves(value) if not key or key[-1] not in ignoring)
    return all(leaf is None or not str(leaf).strip() for leaf in kept)
