"""What is kept of the checks and the canary that a version passed."""

import dataclasses
from collections.abc import Mapping


@dataclasses.dataclass(frozen=True)
class CheckResult:
    """It has what a later comparison needs, and never a reply's text."""

    #: The check's label, with no secret in it.
    name: str
    #: The median time that it took.
    seconds: float
    #: A digest of what was asked. Only answers to the same request are compared.
    request: str = ""
    #: A digest of the answer at each path that is compared.
    answers: Mapping[str, str] = dataclasses.field(default_factory=dict)
    #: With `min_similarity`, the packed vectors under each path. The digest then leaves them out.
    vectors: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    #: It tells apart checks that differ only in a header's value, which `request` hides.
    variant: str = ""


@dataclasses.dataclass(frozen=True)
class SideResult:
    requests: int = 0
    failed: int = 0
    #: Of the time to the first byte.
    p90_seconds: float | None = None


@dataclasses.dataclass(frozen=True)
class CanaryResult:
    #: False if it was undecided, and was let through.
    passed: bool = False
    share: float = 0
    seconds: float = 0
    canary: SideResult = SideResult()
    live: SideResult = SideResult()
