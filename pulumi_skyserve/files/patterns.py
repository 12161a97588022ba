"""Matching paths against the lines of one ignore file, in git's syntax."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_SPECIAL = re.compile(r"[*?\[\\/]")


class _Line(NamedTuple):
    regex: re.Pattern[str]
    ignores: bool
    folders_only: bool
    by_name: bool


class Patterns:
    """Judges one path at a time, as git does while it descends.

    pathspec translates the globs. Its own verdicts aren't used: they let a line about a folder
    speak for all that is in it, which is wrong for lines such as `!*/`.
    """

    def __init__(self, lines: Iterable[str]) -> None:
        # Most lines are a plain name or `*.suffix`, and most files match none of them.
        self._general: list[_Line] = []
        self._all: list[_Line] = []
        endings = []
        for text in reversed(list(lines)):
            glob = text.rstrip() if not text.endswith("\\ ") else text
            bare = glob.removeprefix("!").rstrip("/")
            by_name = "/" not in bare.removeprefix("**/")
            if not bare or glob.startswith("#") or not (regex := _translate(bare)):
                continue
            line = _Line(regex, not glob.startswith("!"), glob.endswith("/"), by_name)
            self._all.append(line)
            ending = bare.removeprefix("**/").removeprefix("*")
            if _SPECIAL.search(ending):
                self._general.append(line)
            else:
                endings.append(ending)
        self._endings = tuple(endings)

    def verdict(self, path: str, name: str, *, is_folder: bool) -> bool | None:
        """Whether the last line that matches ignores the path. None if no line matches."""
        for regex, ignores, folders_only, by_name in (
            self._all if name.endswith(self._endings) else self._general
        ):
            if is_folder or not folders_only:
                match = regex.search(name if by_name else path)
                # pathspec's only group marks a match of a folder above the path.
                if match and match.lastindex is None:
                    return ignores
        return None


def _translate(glob: str) -> re.Pattern[str] | None:
    import pathspec  # Slow to load, and most scans never need it.

    escaped = "\\" + glob if glob.startswith(("!", "#")) else glob
    try:
        [pattern] = pathspec.GitIgnoreSpec.from_lines([escaped]).patterns
    except (ValueError, re.error):
        return None  # Git skips a malformed line too.
    return getattr(pattern, "regex", None)
