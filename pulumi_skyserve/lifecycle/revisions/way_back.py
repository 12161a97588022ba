"""Securing, before anything is changed, the task and the files that a rollback would send."""

import contextlib
import dataclasses
from collections.abc import Iterable

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import drift
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.revisions import content, files, masking
from pulumi_skyserve.lifecycle.revisions.history import Revisions
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model.revision import Revision
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.task.errors import spell


class NoWayBackError(SkyServeError):
    """The stable revision could not be sent again."""


def stable_task(
    revisions: Revisions, live: Snapshot, state: State | None, new: Desired
) -> tasks.Task | None:
    """The stable revision's task with the secrets that it served with, if it can be had."""
    stable, stored = revisions.stable, live.stored.task
    if stable is None:
        return None
    if stored and stable.last_version == live.version:
        if state and drift.same_content(stored, state.accepted or state.desired.task):
            return state.desired.task  # A controller would alter an altered task again.
        return drift.with_tls_of(stored, new.task)
    candidates = _candidates(live, state, new)
    secrets = masking.served_with(stable, candidates)
    # A task that was too large to keep with the service may still be in the state.
    others = (content.revision_of(each, stable.hidden) for each in candidates)
    document = stable.task or next((each.task for each in others if each.id == stable.id), None)
    if document is None or len(secrets) < len(stable.secrets):
        return None
    return drift.with_tls_of(tasks.Task(masking.unmasked(document, secrets)), new.task)


def secure(
    ctx: Context, revisions: Revisions, live: Snapshot, state: State | None, new: Desired
) -> Desired | None:
    """Return what a rollback would send, or None if nothing has passed yet. Or raise."""
    stable = revisions.stable
    if stable and not stable.inherited:
        return _secured(ctx, revisions, live, state, new)
    # Nothing has passed since a replacement with `wait=False`. What served before it is a way back
    # if it can be had, and no reason to refuse the fix if it can't.
    with contextlib.suppress(NoWayBackError):
        return _secured(ctx, revisions, live, state, new) if stable and state else None
    return None


def is_required(new: Desired) -> bool:
    """Whether a failed rollout of this task is rolled back."""
    return bool(new.owner) and new.options.wait and new.options.on_failure == "rollback"


def _secured(
    ctx: Context, revisions: Revisions, live: Snapshot, state: State | None, new: Desired
) -> Desired:
    stable, task = revisions.stable, stable_task(revisions, live, state, new)
    assert stable is not None
    if task is None:
        raise _refusal(stable, _why_no_task(stable, _candidates(live, state, new)))
    if stable.inherited:
        task = tasks.Task(content.with_fixed_of(task.document, new.task.document))
    wanted = dataclasses.replace(
        new,
        task=task,
        hidden=stable.hidden,
        owner="" if stable.by_hand else new.owner,  # A manual change that is restored stays drift.
        sources={},
        unknown={},
    )
    try:
        return files.find(ctx, live, stable, wanted, new)
    except files.MissingFilesError as error:
        raise _refusal(stable, str(error)) from None


def _candidates(live: Snapshot, state: State | None, new: Desired) -> list[tasks.Task]:
    recorded = (state.desired.task, state.good, state.drifted) if state else ()
    return [task for task in (live.stored.task, new.task, *recorded) if task]


def _why_no_task(stable: Revision, candidates: Iterable[tasks.Task]) -> str:
    if stable.task is None:
        return "Its task was too large to be kept with the service."
    found = masking.served_with(stable, candidates)
    lost = ", ".join(spell(key) for key, _ in stable.secrets if key not in found)
    return (
        f"An unfinished update has overwritten {lost}, and neither the program nor the state has "
        "the value that serves. Give the program that value."
    )


def _refusal(stable: Revision, cause: str) -> NoWayBackError:
    subject = f"version {stable.version}" if stable.version else "the version that serves"
    return NoWayBackError(
        f"If this update failed, {subject} could not be brought back, so nothing was changed. "
        f'{cause}\nTo update without a rollback this once, set `on_failure="keep"`.'
    )
