"""Telling a key by its label, as in `?api_key=...`, where nobody has marked it as a secret."""

import re

from pulumi_skyserve.redaction.redactor import MASK

_LABELS = "apikey|token|secret|password|passwd|authorization|signature|cookie"
_NAME = re.compile(rf"(?:{_LABELS}|(?:^|[_-]|(?-i:(?=K)))key|^auth|^sig)$", re.IGNORECASE)
#: A bare `key:` is left out, since errors use it for much else.
_IN_TEXT = re.compile(
    rf"""((?:{_LABELS}|[?&"'_-]key)(?:["']?\s*[:=]\s*|',\s)b?["']?(?:(?:bearer|basic)\s)?)"""
    r"[\w.~+/=%-]{8,}",
    re.IGNORECASE,
)


def is_label(name: str) -> bool:
    """Whether a header, a parameter or a field of this name holds a key."""
    return _NAME.search(name) is not None


def redact(line: str) -> str:
    return _IN_TEXT.sub(rf"\1{MASK}", line)
