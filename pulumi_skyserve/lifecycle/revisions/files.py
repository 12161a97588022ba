"""Finding a revision's local files again, so that it can be sent once the checkout has moved on."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterator
from pathlib import Path

from pulumi_skyserve import files
from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.files import content_cache, git_history
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired, Source
from pulumi_skyserve.model.revision import Revision
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.task.errors import printable, spell
from pulumi_skyserve.task.sources import TLS

#: The time that git has for all of a revision's sources.
GIT_SECONDS = 60


class MissingFilesError(SkyServeError):
    """A source's files are in none of the places where they could be."""


@dataclasses.dataclass(frozen=True)
class _Copied(Source):
    """A source that is sent from a private copy. `path` stays as its author wrote it."""

    copy: str = ""

    def scan(self) -> files.Tree:
        return files.scan_copy(Path(self.copy))


def current_commit() -> str:
    """Return the commit that the current folder has checked out, or "" if there is none."""
    return git_history.head(Path())


def remember(desired: Desired) -> None:
    """Copy a version's files to this machine's cache, unless its controller will keep them."""
    if desired.capabilities.keeps_content:
        return
    for key, digest in _digests(desired.task.document).items():
        if (source := desired.sources.get(key)) and source.at_hand:
            with contextlib.suppress(SkyServeError, OSError):
                if content_cache.takes(tree := source.scan()):
                    content_cache.put(digest, tree.copy_to)


def find(
    ctx: Context,
    live: Snapshot,
    revision: Revision,
    wanted: Desired,
    beside: Desired | None = None,
) -> Desired:
    """Return `wanted`, which has the revision's task, with the sources by which it can be sent.

    `beside` is the program's new version, whose files are on disk.
    """
    search = _Search(ctx, live, revision, wanted, beside)
    sources = {key: search.source(key) for key in _digests(wanted.task.document)}
    if not all(source.small for source in sources.values()):
        sources = {key: dataclasses.replace(each, small=False) for key, each in sources.items()}
    for key in tasks.local_sources(wanted.task.document).keys() & TLS:  # No update sends these.
        kept = Source(live.stored.annotation.paths.get(key, ""), at_hand=False)
        shared = beside and _content(beside, key) == _content(wanted, key)
        sources[key] = beside.sources.get(key, kept) if beside and shared else kept
    return dataclasses.replace(wanted, sources=sources)


@dataclasses.dataclass
class _Search:
    ctx: Context
    live: Snapshot
    revision: Revision
    wanted: Desired
    beside: Desired | None
    #: Why the controller couldn't be asked, in brackets.
    unanswered: str = ""

    def source(self, key: tasks.Key) -> Source:
        if _content(self.wanted, key) == tasks.UNKNOWN_CONTENT:
            raise MissingFilesError(
                f"{spell(key)}: another client sent these files, and SkyPilot can't give them back."
            )
        digest, inside = _digests(self.wanted.task.document)[key], self.revision.files_inside
        paths = list(dict.fromkeys(filter(None, self._paths(key))))
        path = next(iter(paths), "")
        archive = self._on_controller.get(digest)
        is_kept = digest in self._on_controller and not archive
        if is_kept and not inside:
            return Source(path, at_hand=False)

        with contextlib.suppress(tasks.TaskError):
            copy = content_cache.put(digest, archive.unpack) if archive else None
            if copy := copy or content_cache.get(digest):
                return self._copied(path, copy)
        for each in paths:
            with contextlib.suppress(tasks.TaskError):
                if (tree := files.scan(each, Path.cwd())).digest != digest:
                    continue
                if content_cache.takes(tree):
                    return self._copied(path, tree)
                return Source(each, tree.index, small=inside)
        try:
            return self._from_git(digest, path)
        except (git_history.GitError, tasks.TaskError, OSError) as error:
            why = str(error).rstrip(".")
        if is_kept:  # They can still go as a mount, though that replaces the replicas.
            return Source(path, at_hand=False)
        on_disk = "".join(f", {printable(each)}" for each in paths)
        raise MissingFilesError(
            f"{spell(key)}: these files can't be found. The places tried were the task, the "
            f"controller{self.unanswered}, this machine's cache{on_disk}, and git ({why})."
        )

    def _from_git(self, digest: str, path: str) -> Source:
        if not path:
            raise git_history.GitError("their path is unknown")
        self.ctx.check_cancelled()
        commit, deadline = self.revision.commit, self._git_deadline
        with git_history.found(digest, path, Path.cwd(), commit, deadline) as tree:
            return self._copied(path, tree)

    def _copied(self, path: str, tree: files.Tree) -> Source:
        if (copy := content_cache.put(tree.digest, tree.copy_to)) is None:
            raise tasks.TaskError("this machine's cache lost their copy.")
        return _Copied(path, copy.index, small=self.revision.files_inside, copy=str(copy.root))

    def _paths(self, key: tasks.Key) -> Iterator[str]:
        """Where these files were or may be. A key can hide a secret, so also go by the digest."""
        content, recorded = _content(self.wanted, key), dict(self.revision.paths)
        yield recorded.get(key, "")
        stored = self.live.stored
        known = [(self.revision.task or {}, recorded)]
        if self.beside:
            paths = {k: each.path for k, each in self.beside.sources.items() if each.at_hand}
            known.append((self.beside.task.document, paths))
        if stored.task:
            known.append((stored.task.document, dict(stored.annotation.paths)))
        for document, paths in known:
            named = tasks.replica_sources(document)
            yield from (paths.get(k, "") for k in named if named[k] == content)
        yield from (paths.get(key, "") for _, paths in known)

    @functools.cached_property
    def _on_controller(self) -> dict[str, files.Archive | None]:
        digests = set(_digests(self.wanted.task.document).values())
        try:
            return self.ctx.connect(self.wanted.controller).content(self.live, digests)
        except ControllerError as error:
            self.unanswered = f" ({str(error).rstrip('.')})"
            return {}

    @functools.cached_property
    def _git_deadline(self) -> float:
        return time.monotonic() + GIT_SECONDS


def _content(desired: Desired, key: tasks.Key) -> object:
    return tasks.value_at(desired.task.document, key)


def _digests(document: tasks.Document) -> dict[tasks.Key, str]:
    named = tasks.replica_sources(document)
    return {key: content.removeprefix(tasks.CONTENT) for key, content in named.items()}
