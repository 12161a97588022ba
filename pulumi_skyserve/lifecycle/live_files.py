"""The files for a manual change, whose task may refer to the live files by their digest."""

import dataclasses

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import desired, drift
from pulumi_skyserve.lifecycle.desired import Source
from pulumi_skyserve.lifecycle.rollout.steps.send import can_resume
from pulumi_skyserve.model.capabilities import Capabilities
from pulumi_skyserve.model.snapshot import Snapshot, Stored
from pulumi_skyserve.task.errors import printable, spell
from pulumi_skyserve.task.sources import TLS

Pinned = tuple[tasks.Task, dict[tasks.Key, Source]]

#: A placeholder source. It is a URL, so nothing looks for its files on disk.
_ELSEWHERE = "elsewhere://"


def pin(
    task: tasks.Task, origin: str, live: Snapshot | None, can: Capabilities, inline_kib: int
) -> Pinned:
    """Like `desired.pin`. Files that the controller can't supply are read from their old path."""
    stored = live.stored if live else Stored()
    is_live = live and can_resume(live, drift.with_triggers_of(task, stored.task or task))
    named = {
        key: source
        for key, source in tasks.local_sources(task.document).items()
        if source.startswith(tasks.CONTENT)
    }
    kept = {key: named[key] for key in named if is_live or _is_kept(key, task, stored, can)}
    sought = {key: content for key, content in named.items() if key not in kept}
    for key, content in sought.items():
        if not _is_still_there(task, key, stored):
            raise _lost(key, content, stored)
    paths = {key: stored.annotation.paths[key] for key in sought} | dict.fromkeys(kept, _ELSEWHERE)
    # If any files stay outside the task, all of them must.
    limit = inline_kib if kept.keys() <= set(TLS) else 0
    found, sources = desired.pin(_with(task, paths), origin, limit)
    for key in kept:
        path = stored.annotation.paths.get(key, "")
        sources[key] = Source(path, at_hand=False, small=stored.files_inside)
    return _with(found, kept), sources


def _is_kept(key: tasks.Key, task: tasks.Task, stored: Stored, can: Capabilities) -> bool:
    content = tasks.value_at(task.document, key)
    if stored.task is None or content not in tasks.local_sources(stored.task.document).values():
        return False
    if key in TLS:  # No update sends these.
        return True
    if stored.files_inside:
        return stored.carries_files_of(task)
    return can.keeps_content and content != tasks.UNKNOWN_CONTENT


def _is_still_there(task: tasks.Task, key: tasks.Key, stored: Stored) -> bool:
    content, path = tasks.value_at(task.document, key), stored.annotation.paths.get(key)
    if not path or content == tasks.UNKNOWN_CONTENT:
        return False
    only = dict.fromkeys(tasks.local_sources(task.document), _ELSEWHERE) | {key: path}
    try:
        found, _ = desired.pin(_with(task, only), "", 0)
    except tasks.TaskError:
        return False
    return bool(tasks.value_at(found.document, key) == content)


def _lost(key: tasks.Key, content: str, stored: Stored) -> SkyServeError:
    path = stored.annotation.paths.get(key)
    fix = "Save the task with `pulumi-skyserve get`, write a path there, and `apply` it"
    if path and content != tasks.UNKNOWN_CONTENT:
        fix += f"; or run this in the folder where {printable(path)} has exactly those files"
    return SkyServeError(
        f"{spell(key)}: the controller can't supply these files for a new version. {fix}. "
        "Nothing was changed."
    )


def _with(task: tasks.Task, sources: dict[tasks.Key, str]) -> tasks.Task:
    return dataclasses.replace(task, document=tasks.with_sources(task.document, sources))
