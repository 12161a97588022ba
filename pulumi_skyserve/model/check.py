"""A request or a command that a new version must pass."""

import dataclasses
import json
import shlex
from typing import Annotated, Any

from msgspec import Meta

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.task.views import Probe

#: A check reads this much of a reply, at most.
MAX_BODY_BYTES = 4 << 20

_COMPARING_KEYS = ("same_as_live", "min_similarity", "max_slowdown")
_REQUEST_KEYS = ("path", "post_data", "headers", "status", "contains", "json", *_COMPARING_KEYS)
_REQUEST_SECONDS, _COMMAND_SECONDS = 60, 600
#: With fewer replies, we could not take a median or notice that a version's answers vary.
_LEAST_COMPARED = 3
_NAMED_WORDS = 2


@dataclasses.dataclass(frozen=True)
class Check:
    """A request or a command that a new version must pass."""

    path: Annotated[str, Meta(pattern="^/")] = "/"
    """The path and query to request."""
    post_data: Any = None
    """A JSON body, which makes the request a POST. A string is sent exactly as written."""
    headers: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)
    """The request's headers."""
    status: Annotated[int, Meta(ge=100, le=599)] = 200
    """The status that the reply must have."""
    contains: str | None = None
    """Text that the reply's body must contain."""
    name: str | None = None
    """Its label in plans and errors."""
    repeat: Annotated[int, Meta(ge=1, le=1000)] = 1
    """How many times to send it. Each must pass."""
    max_seconds: Annotated[float, Meta(gt=0, le=86400)] | None = None
    """A limit on the median time to the whole reply. For a command, the time that it may take."""
    json: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Dotted paths into the reply, each with the value that it must have."""
    same_as_live: bool | tuple[str, ...] = False
    """Dotted paths that must equal the live version's answer, or true for the whole body."""
    max_slowdown: Annotated[float, Meta(gt=0)] | None = None
    """A limit on the median time, as a ratio to the live version's."""
    command: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    """In place of a request, a program and its arguments. It passes by exiting 0."""
    min_similarity: Annotated[float, Meta(gt=0, le=1)] | None = None
    """Makes `same_as_live` compare vectors by their cosine, which must be at least this."""

    def __post_init__(self) -> None:
        keys = _REQUEST_KEYS if self.command else ()
        if mixed := [key for key in keys if getattr(self, key) != getattr(Check(), key)]:
            raise SkyServeError(
                f"checks: a check with a `command` sends no request, so `{mixed[0]}` would have "
                "no effect. Move it to a check of its own."
            )
        if self.min_similarity and not self.same_as_live:
            raise SkyServeError(
                "checks: `min_similarity` applies to the vectors that `same_as_live` compares, and "
                'this check has none. Add one, such as `"same_as_live": ["data.0.embedding"]`.'
            )

    @classmethod
    def of_probe(cls, probe: Probe) -> "Check":
        body = None if probe.post_data is None else json.dumps(probe.post_data)
        return cls(probe.path, body, probe.headers)

    @property
    def method(self) -> str:
        return "GET" if self.post_data is None else "POST"

    @property
    def body(self) -> bytes | None:
        """Pulumi passes a map's keys in any order, so they are sorted: each run asks the same."""
        data = self.post_data
        if not isinstance(data, str | None):
            data = json.dumps(data, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
        return None if data is None else data.encode()

    @property
    def sent_headers(self) -> dict[str, str]:
        if self.post_data is None or "content-type" in map(str.lower, self.headers):
            return self.headers
        return {"Content-Type": "application/json", **self.headers}

    @property
    def comparing_keys(self) -> list[str]:
        return [key for key in _COMPARING_KEYS if getattr(self, key)]

    @property
    def compares(self) -> bool:
        return bool(self.comparing_keys)

    @property
    def compared_paths(self) -> tuple[str, ...]:
        """The paths in `same_as_live`. The empty one stands for the whole body."""
        return ("",) if self.same_as_live is True else tuple(self.same_as_live or ())

    @property
    def rounds(self) -> int:
        """How many answers count. A comparison sends one more first, to warm up."""
        return max(self.repeat, _LEAST_COMPARED) if self.compares else self.repeat

    @property
    def limit_seconds(self) -> float:
        """How long one request or one run of the command may take."""
        if self.command:
            return self.max_seconds or _COMMAND_SECONDS
        return max(_REQUEST_SECONDS, 2 * (self.max_seconds or 0))

    def __str__(self) -> str:
        if self.name:
            return repr(self.name)
        if self.command:
            return f"`{shlex.join(self.command[:_NAMED_WORDS])}`"
        return f"{self.method} {self.path}"

    def fault(self, status: int, body: bytes) -> str | None:
        """Say what is wrong with a reply's status or text, or return None."""
        if status != self.status:
            return f"{self} answered {status}, not {self.status}"
        if self.contains is not None and self.contains.encode() not in body:
            return f"{self} answered without the text {self.contains!r}"
        return None
