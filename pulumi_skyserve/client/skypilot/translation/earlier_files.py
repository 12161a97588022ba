"""Carries the inline files of one earlier revision in each version, as the way back.

An API server shows only the newest version. The archives are comments in the task's copy (see
`annotations`), which SkyPilot ignores when it decides whether to keep replicas. It drops comments
wherever it repeats that copy, so a status has them once, and a replica's records never.
"""

import contextlib
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from pulumi_skyserve import files
from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.skypilot import remote
from pulumi_skyserve.client.skypilot.translation import inline
from pulumi_skyserve.files import credentials
from pulumi_skyserve.model.revision import History, Revision
from pulumi_skyserve.model.snapshot import Stored
from pulumi_skyserve.model.submission import Submission

#: An entry has no space, so YAML never folds a line inside it.
_ENTRY = re.compile(rf"content:([0-9a-f]{{64}}):([0-7]{{3}})?:({remote.ARCHIVE.pattern})")


def dumps(archives: Mapping[str, files.Archive]) -> str:
    """One comment for each archive."""
    return "".join(
        f"# content:{digest}:{inline.mode_of(archive)}:{inline.encode(archive)}\n"
        for digest, archive in archives.items()
    )


def loads(text: str) -> dict[str, files.Archive]:
    """The archives that `dumps` wrote anywhere in this text, by digest."""
    return {digest: inline.decode(mode, data) for digest, mode, data in _ENTRY.findall(text)}


def available(*known: Stored | None) -> dict[str, files.Archive]:
    """All that these stored tasks have inside them: their own files, and an earlier set."""
    found: dict[str, files.Archive] = {}
    for each in filter(None, known):
        found = loads(each.text) | inline.archives_in(each.text) | found
    return found


def to_carry(submission: Submission, live: Stored | None) -> dict[str, files.Archive]:
    """The archives of the newest earlier revision that has other files, among those at hand."""
    inside = submission.task.document if submission.files_inside else {}
    own = set(tasks.replica_sources(inside).values())
    archives = None
    for revision in History.unpack(submission.annotation.history).earlier:
        named = tasks.replica_sources(revision.task or {}).items()
        lacking = {key: each.removeprefix(tasks.CONTENT) for key, each in named if each not in own}
        if not lacking:
            continue
        archives = available(submission.earlier, live) if archives is None else archives
        if all(
            d in archives and _is_harmless(archives[d], revision, k) for k, d in lacking.items()
        ):
            return {digest: archives[digest] for digest in lacking.values()}
    return {}


def _is_harmless(archive: files.Archive, revision: Revision, key: tasks.Key) -> bool:
    """Whether it is whole and has no credentials, which an earlier release may have put inside."""
    with contextlib.suppress(tasks.TaskError), tempfile.TemporaryDirectory() as folder:
        archive.unpack(copy := Path(folder, "copy"))
        places = (dict(revision.paths).get(key, ""), tasks.destination(key))
        return not any(credentials.among(files.scan_copy(copy), *places))
    return False
