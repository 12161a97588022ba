"""A server's reply, with a streamed body reassembled. This module does no I/O."""

import dataclasses
import enum
import functools
import json
import re
from collections.abc import Sequence
from typing import Any

from pulumi_skyserve.task.document import strings

#: What `Reply.at` returns for a path that doesn't exist.
MISSING: Any = object()

_EVENTS, _LINES = "text/event-stream", ("ndjson", "jsonl")
#: Model servers send the text under these keys piece by piece. For others, the last value counts.
_IN_PIECES = ("content", "reasoning_content", "reasoning", "text", "response", "arguments")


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
        return any(kind in self.content_type for kind in (_EVENTS, *_LINES))

    @functools.cached_property
    def document(self) -> Any:
        """The body's JSON, or a stream's pieces merged into one. Otherwise `MISSING`."""
        if not self.is_stream:
            return _parsed(self.text)
        lines = re.split(r"[\r\n]+", self.text)
        if _EVENTS in self.content_type:
            lines = [line.removeprefix("data:") for line in lines if line.startswith("data:")]
        pieces = [piece for piece in map(_parsed, lines) if isinstance(piece, dict)]
        return functools.reduce(_merged, pieces, {}) if pieces else MISSING

    @property
    def searchable(self) -> bytes:
        """The body plus a stream's reassembled text, as a word may be split across chunks."""
        texts = [text for _, text in strings(self.document)] if self.is_stream else []
        return b"\n".join([self.body, *(text.encode(errors="replace") for text in texts)])

    @property
    def whole(self) -> Any:
        """The parsed body, or else its text, so that comparisons ignore layout and chunking."""
        return self.text if self.document is MISSING else self.document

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


class ConnectFailure(enum.Enum):
    """How a request failed to get as far as the server's machine."""

    DROPPED = enum.auto()
    UNRESOLVED = enum.auto()
    PROXY_ERROR = enum.auto()


@dataclasses.dataclass(frozen=True)
class NoReply:
    text: str
    #: A retry may succeed, since the load balancer may only be lagging.
    retriable: bool = False
    #: Set if nothing came from the machine, not even a refusal.
    connect_failure: ConnectFailure | None = None


#: What a version answered each time that a check was sent to it.
Answers = Sequence[Reply | NoReply]


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return MISSING


def _merged(earlier: Any, later: Any, name: str = "") -> Any:
    if isinstance(later, dict):
        known = earlier if isinstance(earlier, dict) else {}
        return known | {key: _merged(known.get(key), item, key) for key, item in later.items()}
    if isinstance(later, list):
        return _merged_list(earlier if isinstance(earlier, list) else [], later)
    if name in _IN_PIECES and isinstance(earlier, str) and isinstance(later, str):
        return earlier + later
    return earlier if later is None else later


def _merged_list(earlier: list[Any], later: list[Any]) -> list[Any]:
    """Merge each item into the earlier one at its `index`, or else at the same position."""
    items = dict(enumerate(earlier))
    for place, item in enumerate(later):
        index = item.get("index") if isinstance(item, dict) else None
        at = index if isinstance(index, int) and 0 <= index <= len(items) else place
        items[at] = _merged(items.get(at), item)
    return list(items.values())
