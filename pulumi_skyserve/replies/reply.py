"""A server's reply, with a streamed body reassembled."""

import dataclasses
import functools
import json
import re
from typing import Any

from pulumi_skyserve.replies import json_text, reasoning, streams
from pulumi_skyserve.replies.json_text import MISSING
from pulumi_skyserve.task.document import strings

#: These spell out every token, the reasoning's too.
_TOKEN_KEYS = ("logprobs",)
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
        """Bytes that are no text are escaped, so that two images or sounds still differ."""
        return self.body.decode("utf-8-sig", errors="backslashreplace")

    @functools.cached_property
    def _stream_kind(self) -> str | None:
        return streams.kind_of(self.text, self.content_type)

    @property
    def is_stream(self) -> bool:
        return self._stream_kind is not None

    @functools.cached_property
    def events(self) -> list[streams.Event]:
        return streams.events(self.text, self._stream_kind) if self._stream_kind else []

    @property
    def is_unfinished(self) -> bool:
        """Whether a stream lacks its end, or a part of an event."""
        return (
            streams.is_unfinished(self.events, self.document)
            or streams.ends_inside_event(self.text)
            or any(json_text.is_broken(event.data) for event in self.events if not event.chunk)
        )

    @functools.cached_property
    def document(self) -> Any:
        """The body's JSON, or a stream's pieces merged into one. Otherwise `MISSING`."""
        if not self.is_stream:
            return json_text.parse(self.text)
        chunks = [event.chunk for event in self.events if event.chunk]
        return streams.document(chunks) if chunks else MISSING

    @property
    def searchable(self) -> bytes:
        """What `contains` looks in: the body and the texts that it spells, less any reasoning."""
        answer, layouts = self.whole, [self.body]
        if reasoning.without(answer) != answer:
            answer = reasoning.without(answer, reasoning.KEYS + _TOKEN_KEYS)
            dumps = (json.dumps(answer, ensure_ascii=False, separators=s) for s in _SEPARATORS)
            layouts = list(map(_encoded, dumps))
        return b"\n".join([*layouts, *(_encoded(text) for _, text in strings(answer))])

    @property
    def whole(self) -> Any:
        """The parsed body, or else its text, so that comparisons ignore layout and chunking."""
        if self.document is not MISSING:
            return self.document
        pieces = [event.data for event in self.events if not event.data.startswith(streams.DONE)]
        return "".join(pieces) or self.text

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


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")
