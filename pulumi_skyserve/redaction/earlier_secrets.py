"""Keeping secrets out of logs when the controller doesn't have them.

SkyPilot's logs outlive the version that printed into them, as after a rollback, and a check's keys
are in no task. So a service's ownership annotation stores the length and a salted hash of each.
"""

import hashlib
import re
from collections.abc import Collection, Iterable

from pulumi_skyserve.redaction.redactor import Redactor

#: A service remembers this many spellings of secrets, and keeps the newest.
KEPT = 100
#: A length, a hash, and perhaps a salt of its own.
_ENTRY = re.compile(r"(\d+):\w+(.*)")
_WORD_START = re.compile(r"(?<![^\W_])\S")


def remember(known: Iterable[str], dropped: Iterable[str], salt: str) -> tuple[str, ...]:
    return joined([_fingerprint(needle, salt) for needle in Redactor(dropped).needles], known)


def joined(new: Iterable[str], known: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*new, *known]))[:KEPT]


def with_salt(secrets: Iterable[str], salt: str) -> tuple[str, ...]:
    """Fingerprints that `redact` can use whichever salt it is given."""
    return tuple(f"{entry}:{salt}" for entry in remember((), secrets, salt))


def includes(known: Collection[str], secret: str, salt: str) -> bool:
    return _fingerprint(secret, salt) in known


def redact(line: str, known: Collection[str], salt: str) -> str:
    """Hide each remembered secret that doesn't begin in the middle of a word."""
    shapes = {(int(m[1]), m[2]) for entry in known if (m := _ENTRY.fullmatch(entry))}
    starts = [match.start() for match in _WORD_START.finditer(line)] if shapes else []
    found = []
    for length, own in shapes:
        for text in {line[start : start + length] for start in starts}:
            if _fingerprint(text, own[1:] or salt) + own in known:
                found.append(text)
    return Redactor(found).text(line)


def _fingerprint(text: str, salt: str) -> str:
    digest = hashlib.blake2b(f"{salt}:{text}".encode(errors="replace"), digest_size=8)
    return f"{len(text)}:{digest.hexdigest()}"
