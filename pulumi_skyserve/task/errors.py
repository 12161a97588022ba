"""Builds the error messages for a faulty task."""

import difflib
import re
from collections.abc import Callable, Iterable, Sequence

from pulumi_skyserve.errors import SkyServeError

MOST_PROBLEMS = 4
#: The separator between two problems in one error.
ALSO = " Also, "
_LONGEST_NAME = 80
_SENSITIVE_MAPS = ("envs", "secrets", "headers")


class TaskError(SkyServeError):
    """A task that can't be used. Its text is one line, and quotes no value."""


class Problem(ValueError):
    """What is wrong at one key. It becomes a `TaskError` where the origin is known."""

    def __init__(self, key: tuple[str, ...], cause: str) -> None:
        super().__init__(cause)
        self.key = key
        self.cause = cause


def report(origin: str, problems: Sequence[Problem], hide: Callable[[str], str] = str) -> TaskError:
    """One error for the first few problems. `hide` takes secrets out of the names of keys."""
    lines: dict[str, None] = {}
    for problem in problems:
        key = spell(tuple(hide(name) for name in problem.key))
        lines[f"{key}: {problem.cause}" if key else problem.cause] = None
        if len(lines) == MOST_PROBLEMS:
            break
    return TaskError(f"{printable(origin)}: {ALSO.join(lines)}")


def spell(key: tuple[str, ...]) -> str:
    """A key in dotted form."""
    names = []
    for parent, name in zip(("", *key), key, strict=False):
        # A typo such as `TOKEN=abc` or `TOKEN:abc` puts a value in the name, so cut it off.
        end = re.search(r"[=:\s]" if parent in _SENSITIVE_MAPS else "=", name)
        shown = name[: min(end.end() if end else len(name), _LONGEST_NAME)]
        names.append(printable(shown) + ("" if shown == name else "..."))
    return ".".join(names)


def printable(text: str) -> str:
    """The text with line breaks and invisible characters written as escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` most likely misspells."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word[:_LONGEST_NAME].lower(), by_lower, n=1, cutoff=0.65)
    return by_lower[close[0]] if close else None


def one_of(word: str, choices: Sequence[str]) -> str:
    """The cause and fix for a word that isn't among the choices."""
    if guess := nearest(word, choices):
        return f"is not a known choice. Did you mean `{guess}`?"
    return f"must be one of {', '.join(choices)}."
