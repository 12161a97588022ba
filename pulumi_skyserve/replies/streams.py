"""Reading a streamed reply as a client does: its events, their merged document, and its end."""

import dataclasses
import itertools
import re
from typing import Any

from pulumi_skyserve.replies import json_text
from pulumi_skyserve.task.document import as_map

EVENTS, LINES = "text/event-stream", "application/x-ndjson"
DONE = "[DONE]"

#: Outside OpenAI's `delta`, servers send the text under these keys piece by piece.
_IN_PIECES = ("content", "reasoning_content", "reasoning", "thinking", "text", "response")
#: Inside it every text comes in pieces, except these, which some servers repeat.
_WHOLE = ("role", "type", "id")
#: Each chunk adds to the lists under these keys.
_APPENDED = {"logprobs", "token_ids"}
#: In Anthropic's API and OpenAI's Responses, the type of the first event and those of the last.
_ENDINGS = {
    "message_start": ("message_stop",),
    "response.created": ("response.completed", "response.incomplete"),
}
OPENINGS = tuple(_ENDINGS)
#: Two pieces such as "1" and "10" can look cumulative by chance.
_LEAST_CUMULATIVE = 3

_FIRST_FIELD = re.compile(r"\s*(data|event|id|retry|):")
_TELLING_FIELD = re.compile(r"^(data: ?(\{|\[DONE\])|event: ?error)", re.MULTILINE)


@dataclasses.dataclass(frozen=True)
class Event:
    data: str
    name: str = ""
    #: Its JSON object. It is empty if the data is anything else.
    chunk: dict[str, Any] = dataclasses.field(default_factory=dict)


def kind_of(text: str, content_type: str) -> str | None:
    """`EVENTS`, `LINES` or None. Clients read a stream whatever its content type, and so do we."""
    if EVENTS in content_type or (_FIRST_FIELD.match(text) and _TELLING_FIELD.search(text)):
        return EVENTS
    first, _, rest = text.strip().partition("\n")
    is_lines = rest.lstrip().startswith("{") and isinstance(json_text.parse(first), dict)
    return LINES if is_lines or "ndjson" in content_type or "jsonl" in content_type else None


def events(text: str, kind: str) -> list[Event]:
    """Split server-sent events, or JSON lines. A client reads no further than `DONE`."""
    found = []
    for data, name in _fields(text) if kind == EVENTS else ((x, "") for x in text.split("\n")):
        if (data if kind == EVENTS else data.strip()) or name == "error":
            found.append(Event(data, name, as_map(json_text.parse(data))))
        if data.startswith(DONE):
            break
    return found


def _fields(text: str) -> list[tuple[str, str]]:
    import httpx  # A preview reads no reply, and is spared these imports.
    import httpx_sse

    response = httpx.Response(200, headers={"Content-Type": EVENTS}, text=text)
    return [(each.data, each.event) for each in httpx_sse.EventSource(response).iter_sse()]


def is_unfinished(stream: list[Event], document: Any) -> bool:
    """Whether it stopped before the sign by which its protocol ends an answer."""
    if stream and stream[-1].data.startswith(DONE):
        return False
    whole, types = as_map(document), [event.chunk.get("type") for event in stream]
    choices = whole["choices"] if isinstance(whole.get("choices"), list) else []
    return (
        any(not as_map(choice).get("finish_reason") for choice in choices)
        or any(whole.get(name) is False for name in ("done", "stop"))  # Ollama, llama.cpp
        or whole.get("generated_text", "") is None  # TGI
        or as_map(whole.get("meta_info")).get("finish_reason", "") is None  # SGLang
        or any(a in types and not any(z in types for z in ends) for a, ends in _ENDINGS.items())
    )


def ends_inside_event(text: str) -> bool:
    """Whether the last event lacks its blank line, so that a client drops it."""
    last = text.replace("\r\n", "\n").replace("\r", "\n").rpartition("\n\n")[2]
    return "\ndata:" in f"\n{last}" and DONE not in text


def repeats_its_text(stream: list[Event]) -> bool:
    """Whether a choice's every piece has its whole text so far. A client would join them all."""
    pieces: dict[str, list[str]] = {}
    for event in stream:
        choices = event.chunk.get("choices")
        for choice in map(as_map, choices if isinstance(choices, list) else ()):
            text = as_map(choice.get("delta")).get("content") or choice.get("text")
            if text and isinstance(text, str):
                pieces.setdefault(str(choice.get("index")), []).append(text)
    return any(len(set(texts)) >= _LEAST_CUMULATIVE and _grows(texts) for texts in pieces.values())


def document(chunks: list[dict[str, Any]]) -> Any:
    """Merge the chunks. The `/generate` of SGLang or vLLM repeats its whole `text` in each."""
    whole = _merge(chunks, ())
    texts = [text for chunk in chunks if (text := chunk.get("text")) and isinstance(text, str)]
    # SGLang's last chunk repeats a text of one token. From another server, that is two pieces.
    if texts and _grows(texts) and (len(set(texts)) > 1 or "meta_info" in whole):
        whole["text"] = texts[-1]
    elif isinstance(whole.get("text"), list):
        whole["text"] = next(c["text"] for c in reversed(chunks) if c.get("text") is not None)
    return whole


def _merge(values: list[Any], path: tuple[str, ...]) -> Any:
    """Merge what the chunks have at one place. Unless it comes in pieces, the last value counts."""
    last = next((value for value in reversed(values) if value is not None), None)
    alike: list[Any] = [value for value in values if type(value) is type(last)]
    if isinstance(last, dict):
        names = dict.fromkeys(name for value in alike for name in value)
        return {n: _merge([value[n] for value in alike if n in value], (*path, n)) for n in names}
    if isinstance(last, list):
        return _merge_lists(alike, path)
    if not isinstance(last, str):
        return last
    if path[-1] in _IN_PIECES or ("delta" in path and path[-1] not in _WHOLE):
        return "".join(alike)
    return next(filter(None, reversed(alike)), "")


def _merge_lists(lists: list[list[Any]], path: tuple[str, ...]) -> list[Any]:
    """An item continues the one with its `index`. Without one it goes by position, or is added."""
    joined = list(itertools.chain.from_iterable(lists))
    is_indexed = any("index" in as_map(item) for item in joined)
    if _APPENDED.intersection(path) or ("delta" in path and not is_indexed):
        return joined
    groups: dict[int, list[Any]] = {}
    for items in lists:
        for position, item in enumerate(items):
            index = as_map(item).get("index")
            groups.setdefault(index if isinstance(index, int) else position, []).append(item)
    return [_merge(groups[index], path) for index in sorted(groups)]


def _grows(pieces: list[str]) -> bool:
    return all(later.startswith(earlier) for earlier, later in itertools.pairwise(pieces))
