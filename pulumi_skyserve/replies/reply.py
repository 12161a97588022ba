"""A server's reply, with a streamed body reassembled."""

import dataclasses
import functools
import json
import re
from typing import Any

from pulumi_skyserve.replies import streams
from pulumi_skyserve.task.document import strings

#: What `Reply.at` returns for a path that doesn't exist.
MISSING: Any = object()

#: A model's reasoning comes under one of these keys, or between tags at the start of its text.
_REASONING_KEYS = ("reasoning_content", "reasoning", "reasoning_details", "thinking")
_REASONING_TAGS = re.compile(r"\A.*?</think>|<think>.*", re.DOTALL)
#: The two ways in which servers space their JSON.
_SEPARATORS = ((",", ":"), (", ", ": "))


@dataclasses.dataclass(frozen=True)
class Reply:
    status: int
    body: bytes = dataclasses.field(repr=False)
    #: The time from the request to the end of the body.
    seconds: float
    content_type: str = ""
    #: The body was truncated, because it is longer than `MAX_BODY_BYTES`.
    cut: bool = False

    @functools.cached_property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    @property
    def is_stream(self) -> bool:
        return any(kind in self.content_type for kind in (streams.EVENTS, *streams.LINES))

    @functools.cached_property
    def events(self) -> list[streams.Event]:
        return streams.events(self.body, self.content_type) if self.is_stream else []

    @functools.cached_property
    def document(self) -> Any:
        """The body's JSON, or a stream's pieces merged into one. Otherwise `MISSING`."""
        if not self.is_stream:
            return _parsed(self.text)
        chunks = list(filter(None, (event.chunk for event in self.events)))
        return streams.merge(chunks) if chunks else MISSING

    @property
    def searchable(self) -> bytes:
        """What `contains` looks in: the body and a stream's joined texts, less any reasoning."""
        answer = _without_reasoning(self.document)
        texts = [text for _, text in strings(answer)]
        if answer == self.document:
            return b"\n".join([self.body, *map(_encoded, texts if self.is_stream else ())])
        layouts = [json.dumps(answer, ensure_ascii=False, separators=s) for s in _SEPARATORS]
        return b"\n".join(map(_encoded, [*layouts, *texts]))

    @property
    def whole(self) -> Any:
        """The parsed body, or else its text, so that comparisons ignore layout and chunking."""
        return self.text if self.document is MISSING else self.document

    def compared_at(self, path: str) -> Any:
        """The value at one of a check's `compared_paths`."""
        return self.at(path) if path else self.whole

    def at(self, path: str) -> Any:
        """The value at a dotted path. In a stream, `message` also finds OpenAI's `delta`."""
        value = self.document
        for name in path.split("."):
            if isinstance(value, list) and re.fullmatch(r"-?[0-9]{1,9}", name):
                value = value[int(name)] if -len(value) <= int(name) < len(value) else MISSING
            elif isinstance(value, dict):
                in_stream = name == "message" and self.is_stream and name not in value
                value = value.get("delta" if in_stream else name, MISSING)
            else:
                return MISSING
        return value


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return MISSING


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def _without_reasoning(value: Any) -> Any:
    if isinstance(value, dict):
        kept = [name for name in value if name not in _REASONING_KEYS or not value[name]]
        return {name: _without_reasoning(value[name]) for name in kept}
    if isinstance(value, list):
        return [_without_reasoning(item) for item in value]
    return _REASONING_TAGS.sub("", value) if isinstance(value, str) else value
