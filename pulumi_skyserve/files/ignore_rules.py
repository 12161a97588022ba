"""Which of a folder's files are not uploaded: those that `.skyignore`, or else git, ignores."""

import contextlib
import dataclasses
import os
import re
import subprocess
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from pulumi_skyserve.task.errors import TaskError, printable
from pulumi_skyserve.task.text import reading

_ALWAYS = frozenset({".git", "__pycache__"})
_SKYIGNORE = ".skyignore"
_GITIGNORE = ".gitignore"
_GIT_TIMEOUT_SECONDS = 120
# Git sets these within its hooks, where they would point our call at another repository.
GIT_LOCATORS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


class _Line(NamedTuple):
    """A line of an ignore file. `base` is where that file is, relative to the root."""

    base: str
    regex: re.Pattern[str]
    ignores: bool
    folders_only: bool
    by_name: bool


@dataclasses.dataclass(frozen=True)
class Rules:
    """The rules in force in one folder. Paths are from the root, and a folder's ends in `/`."""

    ignore_file: str
    from_git: frozenset[str] | None = None
    lines: tuple[_Line, ...] = ()  # The first of these that matches a path decides.

    @classmethod
    def for_root(cls, root: Path) -> "Rules":
        """Return the rules that apply to a root before its own ignore file is read."""
        if (root / _SKYIGNORE).is_file():
            return cls(_SKYIGNORE)
        if not (root / ".git").exists() and any((p / ".git").exists() for p in root.parents):
            return cls(_GITIGNORE, _ask_git(str(root), ""))
        return cls(_GITIGNORE)

    def within(self, folder: str, prefix: str, names: Collection[str]) -> "Rules":
        """Return the rules inside a folder that contains these names."""
        is_repository = self.ignore_file == _GITIGNORE and ".git" in names
        rules = Rules(_GITIGNORE, _ask_git(folder, prefix)) if is_repository else self
        return rules._with_ignore_file(folder, prefix, names)

    def ignores(self, prefix: str, name: str, *, is_folder: bool) -> bool:
        if name in _ALWAYS:
            return True
        if self.from_git is not None:
            return (f"{prefix}{name}/" if is_folder else prefix + name) in self.from_git
        for base, regex, ignores, folders_only, by_name in self.lines:
            if is_folder or not folders_only:
                match = regex.search(name if by_name else prefix[len(base) :] + name)
                # pathspec's only group marks a match of a folder above the path.
                if match and match.lastindex is None:
                    return ignores
        return False

    def _with_ignore_file(self, folder: str, prefix: str, names: Collection[str]) -> "Rules":
        path = Path(folder, self.ignore_file)
        if self.from_git is not None or self.ignore_file not in names or not path.is_file():
            return self
        lines = _read_lines(str(path))
        if self.ignore_file == _SKYIGNORE:
            lines = [_as_git_pattern(line.strip()) for line in lines]
        return dataclasses.replace(self, lines=(*_compile(prefix, lines), *self.lines))


def _read_lines(path: str) -> list[str]:
    text, is_unicode = reading.read_text(path)
    lines = text.replace("\ufeff", "").splitlines()  # Joining files leaves byte order marks inside.
    for number, line in enumerate(lines, 1):
        # A garbled pattern would match nothing, and the files that it names would be uploaded.
        if not (is_unicode or line.isascii() or line.startswith("#")):
            raise TaskError(f"{printable(path)}: line {number} is not Unicode. Save it as UTF-8.")
    return [os.fsdecode(line.encode()) for line in lines]  # File names are decoded by the locale.


def _compile(base: str, lines: list[str]) -> Iterator[_Line]:
    """Compile the lines that have a pattern, last line first.

    We use pathspec only to translate globs. Its own matching applies a line about a folder to
    everything in that folder, so it differs from git's for lines such as `!*/`.
    """
    import pathspec  # It is slow to load, and most scans never need it.

    for line in reversed(lines):
        glob = line if line.endswith("\\ ") else line.rstrip()
        bare = glob.removeprefix("!").rstrip("/")
        escaped = "\\" + bare if bare.startswith(("!", "#")) else bare
        with contextlib.suppress(ValueError, re.error):  # Git skips a malformed line too.
            [pattern] = pathspec.GitIgnoreSpec.from_lines([escaped]).patterns
            if not glob.startswith("#") and (regex := getattr(pattern, "regex", None)):
                by_name = "/" not in bare.removeprefix("**/")
                yield _Line(base, regex, not glob.startswith("!"), glob.endswith("/"), by_name)


def _as_git_pattern(glob: str) -> str:
    """Translate a `.skyignore` line, which never negates, and is anchored only by a leading `/`."""
    if not glob or glob.startswith(("#", "/")):
        return glob
    return "**/" + glob.removeprefix("./")


def _ask_git(folder: str, prefix: str) -> frozenset[str] | None:
    """Return the untracked paths that git ignores, or None if it ignores the whole folder."""
    options = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
    try:
        listed = _git(folder, "ls-files", *options)
        if listed.returncode == 0:
            paths = os.fsdecode(listed.stdout).split("\0")[:-1]
            return None if "./" in paths else frozenset(prefix + path for path in paths)
        # Some versions of git fail to list a folder that lies within an ignored one.
        if _git(folder, "check-ignore", "--quiet", ".").returncode == 0:
            return None
        said = " ".join(os.fsdecode(listed.stderr).split()) or f"exit status {listed.returncode}"
        cause, fix = f"it failed with `{said}`", "Mend that"
    except OSError as error:
        cause, fix = f"it could not be run: {error.strerror}", "Install git"
    except subprocess.TimeoutExpired:
        cause, fix = f"it gave no answer in {_GIT_TIMEOUT_SECONDS} seconds", "Try again"
    # Going on without git would upload the files that it ignores, such as `.env`.
    raise TaskError(
        f"git must list the ignored files of {printable(folder)}, but {printable(cause)}. {fix}, "
        "or list what to leave out in a .skyignore at the top of the folder that is sent."
    )


def _git(folder: str, *words: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(
        ["git", "-c", "core.fsmonitor=false", *words],
        cwd=folder,
        env={name: value for name, value in os.environ.items() if name not in GIT_LOCATORS},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
        timeout=_GIT_TIMEOUT_SECONDS,
    )
