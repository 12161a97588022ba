"""Taking secrets out of text."""

import contextlib
import functools
import json
import re
import urllib.parse
from collections.abc import Iterable, Iterator

import yaml

MASK = "[secret]"

_SHORTEST_NEEDLE = 4
_PLAIN_WORD = re.compile(r"(?<!\S)(?:[A-Z]?[a-z]{1,12}|[A-Z]{1,12})(?=[.,:;]?(?!\S))")
_AUTHORIZATION = re.compile(r"(?:bearer|basic|token|api-?key)\s+(\S+)", re.IGNORECASE)
_USER_INFO = re.compile(r"([a-z][a-z0-9+.-]*)://([^/@:]*)(?::([^/]*))?@", re.IGNORECASE)
# YAML may fold a long value at any space, with a backslash if it is in double quotes.
_GAP = r"(?:\\?\s)+"


def url_credential(url: str) -> str | None:
    """Return the password or token in a URL. The user name of an ssh URL is neither."""
    match = _USER_INFO.match(url)
    if not match:
        return None
    return match[3] or (match[2] if match[1].lower().startswith("http") else None) or None


class Redactor:
    """Replaces secret values, their parts and their escaped spellings by `[secret]`."""

    def __init__(self, values: Iterable[str]) -> None:
        forms: set[str] = set()
        for value in values:
            for part in _parts(value):
                forms.update(_spellings(part) if len(part) >= _SHORTEST_NEEDLE else [part])
        #: Every string that is replaced. A very short one must be matched only as a whole word.
        self.forms = sorted(filter(str.strip, forms), key=lambda form: (-len(form), form))

    @property
    def needles(self) -> list[str]:
        """The strings that are replaced wherever they occur, longest first."""
        return [form for form in self.forms if len(form) >= _SHORTEST_NEEDLE]

    def text(self, text: str) -> str:
        """Return the text with no secret in it. A very short one counts only as a whole word."""
        pattern = self._pattern(text)
        return pattern.sub(MASK, text) if pattern else text

    def prose(self, text: str) -> str:
        """Redact one of our own messages, in which any outside text is quoted or redacted already.

        Unlike `text`, this keeps small numbers and plain words. Masking `local` in "create on
        local" would garble the message, and give the secret away.
        """
        if not (pattern := self._pattern(text)):
            return text
        words = [word.span() for word in _PLAIN_WORD.finditer(text)]

        def masked(found: re.Match[str]) -> str:
            is_word = any(start <= found.start() and found.end() <= end for start, end in words)
            is_number = found[0].isdecimal() and len(found[0]) < _SHORTEST_NEEDLE
            return found[0] if is_word or is_number else MASK

        return pattern.sub(masked, text)

    @functools.cached_property
    def _longest_words(self) -> dict[str, str]:
        return {form: max(form.split(), key=len) for form in self.forms}

    def _pattern(self, text: str) -> re.Pattern[str] | None:
        """Match only the forms that may be in this text, since a long pattern is slow on a log."""
        forms = [form for form, word in self._longest_words.items() if word in text]
        if not forms:
            return None
        patterns = []
        # Matching the mask too keeps a second pass from redacting within it.
        for form in sorted([*forms, MASK], key=len, reverse=True):
            if len(form) < _SHORTEST_NEEDLE:
                patterns.append(rf"(?<!\w){re.escape(form)}(?!\w)")
            else:
                words = re.split(r"(?<=\S) +(?=\S)", form)
                patterns.append(_GAP.join(map(re.escape, words)))
        return re.compile("|".join(patterns))


def _parts(value: str) -> Iterator[str]:
    yield value
    yield value.strip()
    for line in map(str.strip, value.splitlines()):
        if len(line) >= _SHORTEST_NEEDLE:
            yield line
    if match := _AUTHORIZATION.fullmatch(value.strip()):
        yield match[1]
    if credential := url_credential(value):
        yield credential
        yield urllib.parse.unquote(credential)


def _spellings(part: str) -> Iterator[str]:
    yield part
    if re.fullmatch(r"[a-zA-Z0-9_.-]+", part):
        return
    in_json = json.dumps(part)[1:-1]
    yield in_json
    yield json.dumps(in_json)[1:-1]
    yield json.dumps(part, ensure_ascii=False)[1:-1]
    yield repr(part)[1:-1]
    yield repr(part + '"')[1:-2]  # As within a longer string that has both kinds of quote.
    for quote in ("''", "'\"'\"'", "'\\''"):
        yield part.replace("'", quote)
    yield re.sub(r'([\\"$`])', r"\\\1", part)
    for unicode in (False, True):
        dumped = yaml.safe_dump(part, default_style='"', allow_unicode=unicode, width=1 << 30)
        yield dumped.rstrip("\n")[1:-1]
    with contextlib.suppress(UnicodeEncodeError):
        yield repr(part.encode())[2:-1]
        yield urllib.parse.quote(part)
        yield urllib.parse.quote(part, safe="")
        yield urllib.parse.quote_plus(part)
