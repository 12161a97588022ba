"""Which files of a folder stay behind: `.skyignore`, or else git's rules."""

import dataclasses
import os
import subprocess
from collections.abc import Collection
from pathlib import Path

from pulumi_skyserve.files.patterns import Patterns
from pulumi_skyserve.task import limits
from pulumi_skyserve.task.text import encoding

_ALWAYS = frozenset({".git", "__pycache__"})
_SKYIGNORE = ".skyignore"
_GITIGNORE = ".gitignore"
_GIT_TIMEOUT_SECONDS = 120
# Set within git hooks, these would point git at another repository.
_GIT_LOCATORS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


@dataclasses.dataclass(frozen=True)
class Rules:
    """The rules in force in one folder. Paths are from the root, and a folder's ends in `/`."""

    ignore_file: str
    from_git: frozenset[str] | None = None
    files: tuple[tuple[str, Patterns], ...] = ()  # By the folder that each is in, deepest first.

    @classmethod
    def for_root(cls, root: Path) -> "Rules":
        """The rules that reach a root from above it."""
        if (root / _SKYIGNORE).is_file():
            return cls(_SKYIGNORE)
        if not (root / ".git").exists() and any((p / ".git").exists() for p in root.parents):
            return cls(_GITIGNORE, _ask_git(str(root), ""))
        return cls(_GITIGNORE)

    def within(self, folder: str, prefix: str, names: Collection[str]) -> "Rules":
        """The rules inside a folder that holds these names."""
        if self.ignore_file == _GITIGNORE and ".git" in names:
            return Rules(_GITIGNORE, _ask_git(folder, prefix))._reading(folder, prefix, names)
        return self._reading(folder, prefix, names)

    def ignores(self, prefix: str, name: str, *, is_folder: bool) -> bool:
        if name in _ALWAYS:
            return True
        if self.from_git is not None:
            return prefix + name + "/" * is_folder in self.from_git
        for home, patterns in self.files:
            verdict = patterns.verdict(prefix[len(home) :] + name, name, is_folder=is_folder)
            if verdict is not None:
                return verdict
        return False

    def _reading(self, folder: str, prefix: str, names: Collection[str]) -> "Rules":
        path = Path(folder, self.ignore_file)
        if self.from_git is not None or self.ignore_file not in names or not path.is_file():
            return self
        with path.open("rb") as file:
            lines = encoding.decode(file.read(limits.FILE_BYTES)).splitlines()
        if self.ignore_file == _SKYIGNORE:
            lines = [_as_git_pattern(line.strip()) for line in lines]
        return dataclasses.replace(self, files=((prefix, Patterns(lines)), *self.files))


def _as_git_pattern(glob: str) -> str:
    """A `.skyignore` line matches at any depth unless it starts with `/`, and never negates."""
    if not glob or glob.startswith(("#", "/")):
        return glob
    return "**/" + glob.removeprefix("./")


def _ask_git(folder: str, prefix: str) -> frozenset[str] | None:
    """The untracked paths that git ignores. None if git can't say, or ignores the whole folder."""
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z"]
    command += ["--others", "--ignored", "--exclude-standard", "--directory"]
    try:
        output = subprocess.run(
            command,
            cwd=folder,
            env={name: value for name, value in os.environ.items() if name not in _GIT_LOCATORS},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=_GIT_TIMEOUT_SECONDS,
        ).stdout
    except (OSError, subprocess.CalledProcessError):
        return None
    paths = os.fsdecode(output).split("\0")[:-1]
    return None if "./" in paths else frozenset(prefix + path for path in paths)
