"""Choosing the revision that `rollback` goes to, and marking what it leaves. It does no I/O."""

import dataclasses

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.revisions import history
from pulumi_skyserve.lifecycle.revisions.history import Revisions
from pulumi_skyserve.model.revision import History, Revision
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.task.errors import printable


def choose(
    live: Snapshot, revisions: Revisions, to: str | None, *, may_be_interrupted: bool
) -> Revision:
    """Return the one named, or else the last earlier one that was never rolled back from.

    A rollback that was not seen through is finished, so running it again goes no further back.
    """
    if to is not None:
        return named(live, revisions, to)
    pending, stable = revisions.pending, revisions.stable
    newest = pending or stable
    candidates = [each for each in revisions.passed if not each.rolled_back]
    if newest and newest.from_rollback and (pending or may_be_interrupted):
        candidates = [each for each in revisions.passed if each.id == newest.id] or candidates
    elif stable and not pending:
        candidates = [each for each in candidates if each.id != stable.id]
    if not candidates:
        raise SkyServeError(
            f"{live.name!r} has no earlier revision, apart from any that a rollback has left. "
            f"`pulumi-skyserve history {live.name}` lists those that --to can name."
        )
    return candidates[0]


def named(live: Snapshot, revisions: Revisions, word: str) -> Revision:
    """Find a revision by its first or last version, or by its id."""
    for each in revisions.passed:
        if word in (each.id, *map(str, filter(None, (each.version, each.last_version)))):
            return each
    known = ", ".join(str(each.version or each.id) for each in revisions.passed) or "none"
    raise SkyServeError(
        f"{printable(word)} is no revision of {live.name!r}: only a version that passed and "
        f"served is one, and the last ten are kept. Its revisions: {known}."
    )


def label(revision: Revision) -> str:
    name = f"version {revision.version}" if revision.version else f"revision {revision.id}"
    return f"{name} of the service that it replaced" if revision.inherited else name


def history_after(
    live: Snapshot, revisions: Revisions, target: Revision, prepared: History
) -> History:
    """The history of the rollback's version. A version that was only held is not marked."""
    pending, stable, new = revisions.pending, revisions.stable, prepared.newest
    assert stable is not None
    assert new is not None
    took_traffic = [stable, *([pending] if pending and not live.stored.hold else [])]
    left = {each.id for each in took_traffic} - {target.id, new.id}
    refused = left | {each for revision in took_traffic for each in revision.instead_of}
    newest = dataclasses.replace(
        history.with_results(new, target.results),
        version=0 if left else new.version,
        commit=target.commit,
        checked=True,
        from_rollback=True,
        instead_of=tuple(sorted(refused - {target.id, new.id})),
        paused_policy=stable.paused_policy,
    )
    marked = (
        dataclasses.replace(each, rolled_back=True) if each.id in left else each
        for each in prepared.earlier
    )
    return History(newest, tuple(marked))
