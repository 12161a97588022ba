"""A request that a new version must pass. The provider and the local controller both run these."""

import dataclasses
from typing import Annotated, Any

from msgspec import Meta

#: A check reads this much of a reply, at most, when it looks for `contains`.
MAX_BODY_BYTES = 4 << 20


@dataclasses.dataclass(frozen=True)
class Check:
    """A request that a new version must pass."""

    path: Annotated[str, Meta(pattern="^/")] = "/"
    """The path and query to request."""
    post_data: Any = None
    """A JSON body, which makes the request a POST. A string is read as JSON."""
    headers: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)
    """The request's headers."""
    status: Annotated[int, Meta(ge=100, le=599)] = 200
    """The status that the reply must have."""
    contains: str | None = None
    """Text that the reply's body must hold."""

    @property
    def method(self) -> str:
        return "GET" if self.post_data is None else "POST"

    def __str__(self) -> str:
        return f"{self.method} {self.path}"

    def fault(self, status: int, body: bytes) -> str | None:
        """Say what is wrong with a reply, or return None if it passes."""
        if status != self.status:
            return f"{self} answered {status}, not {self.status}"
        if self.contains is not None and self.contains.encode() not in body:
            return f"{self} answered without the text {self.contains!r}"
        return None
