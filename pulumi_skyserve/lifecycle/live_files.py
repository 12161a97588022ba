"""The files for a manual change, whose task may name a revision's files by their digest."""

import dataclasses

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle import desired, drift
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired, Source
from pulumi_skyserve.lifecycle.revisions import files
from pulumi_skyserve.lifecycle.rollout.steps.send import can_resume
from pulumi_skyserve.model import portability
from pulumi_skyserve.model.revision import History, Revision
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.task.errors import spell

#: A placeholder source. It is a URL, so nothing looks for its files on disk.
_ELSEWHERE = "elsewhere://"
_FIX = (
    "Run this in the project's folder. Or save the task with `pulumi-skyserve get`, write a path "
    "there, and `apply` it. Nothing was changed."
)


def pin(ctx: Context, wanted: Desired, origin: str, live: Snapshot | None) -> Desired:
    """Give `wanted` its sources: hash those that are paths, and find those that are digests."""
    written = tasks.local_sources(wanted.task.document)
    named = {key: source for key, source in written.items() if source.startswith(tasks.CONTENT)}
    only_paths = _with(wanted.task, dict.fromkeys(named, _ELSEWHERE))
    pinned, sources = desired.pin(only_paths, origin, wanted.inline_files_kib)
    task = _with(pinned, named)
    if named:
        only_named = _with(task, dict.fromkeys(sources, _ELSEWHERE))
        sources |= _found(ctx, dataclasses.replace(wanted, task=only_named), task, live)
    # If any files stay outside the task, all of them must.
    small = (sources[key].small for key in tasks.replica_sources(task.document))
    if not (all(small) and portability.can_carry_files(task)):
        sources = {key: dataclasses.replace(each, small=False) for key, each in sources.items()}
    return dataclasses.replace(wanted, task=task, sources=sources)


def _found(
    ctx: Context, wanted: Desired, whole: tasks.Task, live: Snapshot | None
) -> dict[tasks.Key, Source]:
    named = tasks.local_sources(wanted.task.document)
    if live is None:
        raise files.MissingFilesError(
            f"{spell(next(iter(named)))}: a digest names the files of a live service, and there is "
            f"no {wanted.name!r}. Write a path there."
        )
    try:
        return dict(files.find(ctx, live, _revision_with(live, wanted.task), wanted).sources)
    except files.MissingFilesError as error:
        stored = live.stored
        if not can_resume(live, drift.with_triggers_of(whole, stored.task or whole)):
            raise files.MissingFilesError(f"{error} {_FIX}") from None
        # The controller has this very task, so nothing will be sent.
        return {key: Source(stored.annotation.paths.get(key, ""), at_hand=False) for key in named}


def _revision_with(live: Snapshot, task: tasks.Task) -> Revision:
    """The newest revision that has the most of these files. The newest version counts as one."""
    stored, history = live.stored, History.unpack(live.stored.annotation.history)
    newest = dataclasses.replace(
        history.newest or Revision(""),
        task=stored.task.document if stored.task else None,
        paths=tuple(stored.annotation.paths.items()),
        files_inside=stored.files_inside,
    )
    named = set(tasks.replica_sources(task.document).values())
    return max(
        (newest, *history.earlier),
        key=lambda each: len(named.intersection(tasks.replica_sources(each.task or {}).values())),
    )


def _with(task: tasks.Task, sources: dict[tasks.Key, str]) -> tasks.Task:
    return dataclasses.replace(task, document=tasks.with_sources(task.document, sources))
