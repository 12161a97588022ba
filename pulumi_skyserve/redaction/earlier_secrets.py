"""Keeping an earlier version's secrets out of logs, once the controller no longer has them.

SkyPilot's logs outlive the version that printed into them, as after a rollback. So a service's
ownership annotation stores the length and a salted hash of each secret that the service has
dropped.
"""

import hashlib
import re
from collections.abc import Collection, Iterable

from pulumi_skyserve.redaction.redactor import Redactor

#: A service remembers this many spellings of secrets, and keeps the newest.
KEPT = 100
_WORD_START = re.compile(r"(?<![^\W_])\S")


def remember(known: Iterable[str], dropped: Iterable[str], salt: str) -> tuple[str, ...]:
    new = [_fingerprint(needle, salt) for needle in Redactor(dropped).needles]
    return tuple(dict.fromkeys([*new, *known]))[:KEPT]


def includes(known: Collection[str], secret: str, salt: str) -> bool:
    return _fingerprint(secret, salt) in known


def redact(line: str, known: Collection[str], salt: str) -> str:
    """Hide each remembered secret that doesn't begin in the middle of a word."""
    lengths = {int(size) for entry in known if (size := entry.partition(":")[0]).isdecimal()}
    if not lengths:
        return line
    starts = [match.start() for match in _WORD_START.finditer(line)]
    candidates = {line[start : start + length] for start in starts for length in lengths}
    found = [text for text in candidates if _fingerprint(text, salt) in known]
    return Redactor(found).text(line)


def _fingerprint(text: str, salt: str) -> str:
    digest = hashlib.blake2b(f"{salt}:{text}".encode(errors="replace"), digest_size=8)
    return f"{len(text)}:{digest.hexdigest()}"
