"""Reading a streamed reply as a client does: its events, their merged document, and its end."""

import dataclasses
import itertools
import json
from collections.abc import Iterator
from typing import Any

from pulumi_skyserve.task.document import as_map

EVENTS, LINES = "text/event-stream", ("ndjson", "jsonl")

#: Outside OpenAI's `delta`, servers send the text under these keys piece by piece.
_IN_PIECES = ("content", "reasoning_content", "reasoning", "thinking", "text", "response")
#: Inside it every text comes in pieces, except these, which some servers repeat.
_WHOLE = ("role", "type", "id")
#: Each chunk adds to the lists under these keys.
_APPENDED = {"logprobs", "token_ids"}


@dataclasses.dataclass(frozen=True)
class Event:
    data: str
    name: str = ""

    @property
    def chunk(self) -> dict[str, Any]:
        """Its JSON object. It is empty if the data is anything else."""
        try:
            return as_map(json.loads(self.data))
        except (ValueError, RecursionError):
            return {}


def events(body: bytes, content_type: str) -> list[Event]:
    """Split server-sent events, or JSON lines."""
    if EVENTS not in content_type:
        return [Event(line.decode(errors="replace")) for line in body.splitlines() if line.strip()]
    import httpx  # A preview reads no reply, and is spared these imports.
    import httpx_sse

    response = httpx.Response(200, headers={"Content-Type": EVENTS}, content=body)
    found = httpx_sse.EventSource(response).iter_sse()
    return [Event(each.data, each.event) for each in found if each.data]


def errors(stream: list[Event]) -> Iterator[Any]:
    """The errors that the server sent after its status line."""
    for event in stream:
        chunk = event.chunk
        kinds = (event.name, chunk.get("type"), chunk.get("object"))
        if chunk.get("error") or "error" in kinds or "response.failed" in kinds:
            yield chunk.get("error") or chunk or event.data


def is_unfinished(stream: list[Event], document: Any) -> bool:
    """Whether it stopped before the sign by which its protocol ends an answer."""
    if any(event.data.startswith("[DONE]") for event in stream):
        return False
    whole = as_map(document)
    choices = whole["choices"] if isinstance(whole.get("choices"), list) else []
    open_choices = [each for each in choices if not as_map(each).get("finish_reason")]
    return bool(open_choices) or whole.get("done") is False or whole.get("stop") is False


def merge(values: list[Any], path: tuple[str, ...] = ()) -> Any:
    """Merge what the chunks have at one place. Unless it comes in pieces, the last value counts."""
    last = next((value for value in reversed(values) if value is not None), None)
    alike: list[Any] = [value for value in values if type(value) is type(last)]
    if isinstance(last, dict):
        names = dict.fromkeys(name for value in alike for name in value)
        return {n: merge([value[n] for value in alike if n in value], (*path, n)) for n in names}
    if isinstance(last, list):
        return _merge_lists(alike, path)
    if not isinstance(last, str) or path[-1] in _WHOLE:
        return last
    if "delta" not in path and path[-1] not in _IN_PIECES:
        return last
    is_cumulative = not {"delta", "choices"}.intersection(path) and _grows(alike)
    return max(alike, key=len) if is_cumulative else "".join(alike)


def _merge_lists(lists: list[list[Any]], path: tuple[str, ...]) -> list[Any]:
    """An item continues the one with its `index`, or else the one in its position."""
    if _APPENDED.intersection(path):
        return list(itertools.chain.from_iterable(lists))
    groups: dict[int, list[Any]] = {}
    for items in lists:
        for position, item in enumerate(items):
            index = as_map(item).get("index")
            groups.setdefault(index if isinstance(index, int) else position, []).append(item)
    return [merge(groups[index], path) for index in sorted(groups)]


def _grows(texts: list[str]) -> bool:
    """Whether each piece is the whole text so far, as from SGLang's `/generate`."""
    pieces = list(filter(None, texts))
    pairs = itertools.pairwise(pieces)
    return len(set(pieces)) > 1 and all(later.startswith(earlier) for earlier, later in pairs)
