"""Finding a file or a folder in git's history, as it was when it had a given digest.

All the work is done in scratch repositories, so the user's working tree, index, refs and objects
are only read. No command can prompt.
"""

import contextlib
import dataclasses
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from pulumi_skyserve.files import ignore_rules
from pulumi_skyserve.files.tree import Tree, scan
from pulumi_skyserve.task.errors import TaskError

#: How many of the newest commits that touch a path are tried, besides the recorded one.
RECENT_COMMITS = 10

_HEAD_SECONDS = 5
#: How far back a shallow clone's history is fetched, to look for those commits.
_DEPTH = 50
_COMMIT = re.compile("[0-9a-f]{40,64}")
#: The clone's own settings that say how to reach its remote, and how to write files out.
_INHERITED = r"^(http|credential|url|filter|lfs)\.|^core\.(sshcommand|autocrlf|eol|symlinks)$"
_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
}
_VARIABLES = {
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}


class GitError(Exception):
    """Git can't give the files. The text says why, and never quotes git: a URL can hold a token."""


class _FailedError(GitError):
    """One command failed, and another may yet work."""


@dataclasses.dataclass(frozen=True)
class _Repository:
    folder: Path
    deadline: float
    settings: tuple[tuple[str, str], ...] = dataclasses.field(default=(), repr=False)

    def git(self, *words: str) -> str:
        try:
            process = subprocess.Popen(
                ["git", *words],
                cwd=self.folder,
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Without a terminal, ssh can't ask for a passphrase.
            )
        except OSError:
            raise GitError("it can't be run") from None
        with process:
            try:
                output, _ = process.communicate(timeout=self.deadline - time.monotonic())
            except BaseException as error:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                if isinstance(error, subprocess.TimeoutExpired):
                    raise GitError("it ran out of time") from None
                raise
        if process.returncode:
            raise _FailedError(f"`git {words[0]}` failed")
        return os.fsdecode(output).removesuffix("\n")

    def ask(self, *words: str) -> str:
        """Return a command's output, or nothing if it fails."""
        with contextlib.suppress(_FailedError):
            return self.git(*words)
        return ""

    def _environment(self) -> Mapping[str, str]:
        """Settings go into variables, as other users can read a command's words."""
        found = {k: v for k, v in os.environ.items() if k not in ignore_rules.GIT_LOCATORS}
        given = found.get("GIT_CONFIG_COUNT", "")
        first = int(given) if given.isdecimal() else 0
        settings = (*self.settings, *_SETTINGS.items())
        for index, (name, value) in enumerate(settings, first):
            found |= {f"GIT_CONFIG_KEY_{index}": name, f"GIT_CONFIG_VALUE_{index}": value}
        return found | _VARIABLES | {"GIT_CONFIG_COUNT": str(first + len(settings))}


def head(folder: Path) -> str:
    """Return the commit that is checked out there, or "" if there is none."""
    with contextlib.suppress(GitError):
        clone = _Repository(folder, time.monotonic() + _HEAD_SECONDS)
        return clone.git("rev-parse", "--verify", "HEAD")
    return ""


@contextlib.contextmanager
def found(digest: str, path: str, base: Path, commit: str, deadline: float) -> Iterator[Tree]:
    """Yield a scratch checkout of `path` that has this digest, or raise `GitError`.

    It tries `commit`, and then the newest commits that touch the path. `deadline` is monotonic.
    """
    top = _Repository(base, deadline).ask("rev-parse", "--show-toplevel")
    place = Path(os.path.realpath(base / os.path.expanduser(path)))
    if not top or not place.is_relative_to(top):
        raise GitError("the path is in no checkout")
    clone, inside = _Repository(Path(top), deadline), str(place.relative_to(top))
    commit = commit if _COMMIT.fullmatch(commit) else ""
    with tempfile.TemporaryDirectory(prefix="skyserve-") as scratch:
        for repository, candidate in _candidates(clone, Path(scratch), inside, commit):
            with contextlib.suppress(_FailedError, TaskError):
                tree = _check_out(repository, candidate, inside)
                if tree.digest != digest:
                    tree = _with_untracked(tree, clone, place, digest)
                if tree.digest == digest:
                    break
        else:
            tried = f"commit {commit[:12]} or " if commit else ""
            raise GitError(f"they are not in {tried}a recent commit")
        yield tree


def _candidates(
    clone: _Repository, scratch: Path, inside: str, commit: str
) -> Iterator[tuple[_Repository, str]]:
    """Yield the commits to try: first from the clone's own objects, and then from its remote."""
    newest = clone.ask("rev-parse", "--verify", "HEAD")
    local = _scratch_repository(clone, scratch / "local")
    objects, shallow = (
        clone.folder / clone.git("rev-parse", "--git-path", name) for name in ("objects", "shallow")
    )
    (local.folder / ".git/objects/info/alternates").write_bytes(os.fsencode(objects))
    if shallow.exists():
        shutil.copyfile(shallow, local.folder / ".git/shallow")
    for each in dict.fromkeys(filter(None, [commit, *_recent(local, newest, inside)])):
        yield local, each

    is_partial = any(objects.glob("pack/*.promisor"))
    remote = _scratch_repository(clone, scratch / "remote")
    fetch = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "origin")
    lacks_commit = commit and (is_partial or not local.ask("cat-file", "-t", commit))
    if lacks_commit:
        remote.ask(*fetch, "--depth=1", commit)
        yield remote, commit
    if newest and (is_partial or shallow.exists()):
        remote.git(*fetch, f"--depth={_DEPTH}", newest)
        yield from ((remote, each) for each in _recent(remote, newest, inside))
    elif lacks_commit and not remote.ask("cat-file", "-t", commit):
        raise GitError(f"commit {commit[:12]} can't be fetched")


def _scratch_repository(clone: _Repository, folder: Path) -> _Repository:
    listed = clone.ask("config", "--local", "--includes", "--null", "--get-regexp", _INHERITED)
    entries = (entry.partition("\n") for entry in listed.split("\0") if entry)
    settings = [(name, value if has_value else "true") for name, has_value, value in entries]
    url = clone.ask("ls-remote", "--get-url") or clone.ask("remote", "get-url", "origin")
    if url and (clone.folder / url).is_dir():
        url = str(clone.folder / url)
    folder.mkdir()
    made = _Repository(
        folder, clone.deadline, (*settings, ("remote.origin.url", url or os.devnull))
    )
    hashes = clone.git("rev-parse", "--show-object-format")
    made.git("init", "--quiet", "--template=", f"--object-format={hashes}")
    return made


def _recent(repository: _Repository, newest: str, inside: str) -> list[str]:
    if not newest:
        return []
    return repository.ask("rev-list", f"--max-count={RECENT_COMMITS}", newest, "--", inside).split()


def _check_out(repository: _Repository, commit: str, inside: str) -> Tree:
    """Write out that path alone. The index has the whole commit, for its attributes."""
    repository.git("read-tree", "--empty")
    repository.git("clean", "-ffdxq")
    repository.git("read-tree", commit)
    repository.git("checkout", "--quiet", "--", inside)
    return scan(f"./{inside}", repository.folder)


def _with_untracked(tree: Tree, clone: _Repository, place: Path, digest: str) -> Tree:
    """Add what today's folder has and git lacks, if that gives the digest.

    That covers empty folders, submodules and generated files, as long as they haven't changed.
    """
    if tree.is_file or not place.is_dir():
        return tree
    listed = dataclasses.replace(clone, folder=place).git("ls-files", "-z")
    known = {*listed.split("\0"), *(entry.path for entry in tree.entries)}
    today = scan(str(place), place)
    added = tuple(entry for entry in today.entries if entry.path not in known)
    filled = {str(folder) for entry in added for folder in Path(entry.path).parents}
    entries = [entry for entry in tree.entries if entry.path not in filled]
    merged = dataclasses.replace(tree, entries=tuple(sorted([*entries, *added])))
    if merged.digest != digest:
        return tree
    dataclasses.replace(today, entries=added).copy_to(tree.root)
    return merged
