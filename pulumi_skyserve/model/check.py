"""A request that a new version must pass. The provider and the local controller both run these."""

import dataclasses
from typing import Any

#: A check reads this much of a reply, at most, when it looks for `contains`.
MAX_BODY_BYTES = 4 << 20


@dataclasses.dataclass(frozen=True)
class Check:
    path: str = "/"
    post_data: Any = None
    headers: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)
    status: int = 200
    contains: str | None = None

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
