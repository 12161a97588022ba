"""Telling a key that nobody has marked as one, mostly by its label, as in `?api_key=...`."""

import itertools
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
_WORD = re.compile(r"""[^\s'"=:,;&|<>(){}\[\]\\]+""")
_MIXED = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+-]{16,}")
_LABELLED = 8


def is_label(name: str) -> bool:
    """Whether a header, a parameter or a field of this name holds a key."""
    return _NAME.search(name) is not None


def keys_within(text: str) -> set[str]:
    """The words of a script that follow a key's label, or are long and mix letters with digits."""
    if " " not in text:
        return set()
    words = _WORD.findall(text)
    pairs = itertools.pairwise(words)
    named = {word for label, word in pairs if is_label(label) and len(word) >= _LABELLED}
    mixed = {word for word in words if _MIXED.fullmatch(word)}
    return {word for word in named | mixed if not word.startswith(("$", "-", "/"))}


def redact(line: str) -> str:
    return _IN_TEXT.sub(rf"\1{MASK}", line)
