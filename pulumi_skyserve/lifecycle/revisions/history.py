"""Reading a service's revisions from its status and the state, and adding the next version.

A version's annotation is written before the version has run. So whether the newest one has passed
is read from its replicas, unless the annotation or the state says so. This module does no I/O.
"""

import dataclasses
from collections.abc import Iterable

from pulumi_skyserve.lifecycle import conditions, counts
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.revisions import content, masking
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.capabilities import Capabilities
from pulumi_skyserve.model.check_result import CheckResult
from pulumi_skyserve.model.revision import KEPT, History, Revision
from pulumi_skyserve.model.snapshot import Snapshot

_HAS_SERVED = (statuses.READY, statuses.NOT_READY, statuses.FAILED_PROBING)


@dataclasses.dataclass(frozen=True)
class Revisions:
    #: Newest first.
    passed: tuple[Revision, ...] = ()
    #: The newest version, if it is not the first of `passed`: it is held, failed or unfinished.
    pending: Revision | None = None

    @property
    def stable(self) -> Revision | None:
        """The revision that serves, or that did before an unfinished update."""
        return next(iter(self.passed), None)


def read(
    live: Snapshot,
    known: Revision | None,
    can: Capabilities,
    coming: str = "",
    *,
    has_state: bool = False,
) -> Revisions:
    """Return the revisions of a live service.

    `known` is the last revision that the resource's state saw pass. Without a state, on a
    controller that can't record a result afterwards, a version that served alone counts as passed.
    `coming` is the id of the revision that the caller is about to check.
    """
    history = History.unpack(live.stored.annotation.history)
    earlier = history.earlier or ((known,) if known and known.task else ())
    passed = [_confirmed(each, known) for each in earlier]
    trusts = not (known or has_state or can.rewrites_annotation)
    passed = [each for each in passed if each.checked or trusts]
    newest = _newest(live, history.newest, known)
    if newest is None:
        return Revisions(tuple(passed))
    is_retried = history.newest and newest.id == coming and not newest.by_hand
    serves = (newest.checked or trusts) and not is_retried and _has_taken_over(live, newest)
    if live.stored.hold or not (newest.seen or serves):
        return Revisions(tuple(passed), newest)
    if passed and _continues(newest, passed[0], has_history=history.newest is not None):
        newest = dataclasses.replace(newest, version=passed.pop(0).version or newest.version)
    return Revisions((newest, *passed)[:KEPT])


def for_program(live: Snapshot, state: State, new: Desired) -> Revisions:
    """The revisions as a resource sees them that is about to roll `new` out."""
    has_state, coming = state.hash == live.hash, content.id_of(new.task, new.hidden)
    known = of_state(state) if has_state else None
    return read(live, known, new.capabilities, coming, has_state=has_state)


def of_state(state: State) -> Revision | None:
    """The last revision that the state saw pass, with its task."""
    task = state.desired.task if state.settled and state.revision else state.last_good_task
    if task is None:
        return None
    hidden = state.good_hidden if task is state.good else state.desired.hidden
    found = content.revision_of(task, hidden)
    version = state.healthy_version or 0
    facts = state.revision or Revision(found.id, version, version)
    return dataclasses.replace(
        facts,
        task=found.task,
        secrets=found.secrets,
        hidden=found.hidden,
        paths=tuple((key, source.path) for key, source in state.desired.sources.items()),
        files_inside=facts.files_inside if state.revision else state.files_inside,
    )


def for_next_version(revisions: Revisions, desired: Desired, now: int, commit: str) -> History:
    """The history that a rollout of this task begins with."""
    new, stable = content.revision_of(desired.task, desired.hidden), revisions.stable
    base = Revision(new.id, sent_at=now, commit=commit)
    if stable and stable.id == new.id and not stable.inherited:
        base = stable
    elif revisions.pending and revisions.pending.id == new.id and not desired.owner:
        base = dataclasses.replace(revisions.pending, version=0)  # A new count proves nothing.
    refused = [*base.instead_of, *(stable.instead_of if stable else ())]
    same_size = stable and counts.size_of(stable.task or {}) == counts.size_of(new.task or {})
    newest = dataclasses.replace(
        facts_of(base),
        by_hand=not desired.owner,
        instead_of=() if desired.owner else tuple(sorted(set(refused) - {new.id})),
        paused_policy=stable.paused_policy if stable and same_size else None,
    )
    secrets = masking.secrets_of(desired.task.document, desired.hidden)
    return History(newest, tuple(masking.masked(each, secrets) for each in revisions.passed))


def facts_of(revision: Revision) -> Revision:
    """What a later version of the same revision carries on."""
    return dataclasses.replace(
        revision,
        last_version=0,
        task=None,
        content=(),
        secrets=(),
        hidden=(),
        paths=(),
        seen=False,
        from_rollback=False,
        rolled_back=False,
    )


def inherited(revisions: Revisions) -> Revisions:
    """The revisions that a replacement begins with."""
    return Revisions(
        tuple(dataclasses.replace(r, inherited=True, last_version=0) for r in revisions.passed)
    )


def with_results(revision: Revision, results: Iterable[CheckResult]) -> Revision:
    """Add results, in place of earlier ones of the same check."""
    merged = {(each.name, each.request): each for each in (*revision.results, *results)}
    return dataclasses.replace(revision, results=tuple(merged.values()))


def _newest(live: Snapshot, facts: Revision | None, known: Revision | None) -> Revision | None:
    stored, annotation = live.stored, live.stored.annotation
    if stored.task is None:
        return None
    found = content.revision_of(stored.task, annotation.hidden or (known.hidden if known else ()))
    is_known = known is not None and known.last_version == live.version
    if facts is None:
        by_hand = not annotation.from_program
        facts = Revision(found.id, by_hand=by_hand, checked=by_hand or known is None)
    if known and is_known:
        facts = dataclasses.replace(known, seen=True)
    return dataclasses.replace(
        _confirmed(facts, known) if facts.by_hand or not facts.sent_at else facts,
        version=facts.version or live.version,
        last_version=live.version,
        task=found.task,
        secrets=found.secrets,
        hidden=found.hidden,
        paths=tuple(annotation.paths.items()),
        files_inside=stored.files_inside,
    )


def _confirmed(revision: Revision, known: Revision | None) -> Revision:
    """Add what only the state knows: that the revision passed, and that the program has it."""
    if known is None or known.id != revision.id:
        return revision
    is_accepted = 0 < revision.version <= known.last_version
    return dataclasses.replace(
        with_results(revision, [*known.results, *revision.results]),
        checked=True,
        canary=revision.canary or known.canary,
        instead_of=() if is_accepted else revision.instead_of,
    )


def _has_taken_over(live: Snapshot, newest: Revision) -> bool:
    """Whether the newest version alone serves. A manual change does unless it has failed."""
    assert live.stored.task is not None
    task = live.stored.task
    if any(row.live and row.version < live.version for row in live.replicas):
        return False
    if any(row.version == live.version and row.status in _HAS_SERVED for row in live.replicas):
        return True
    if conditions.failure(live, conditions.Goal.resuming(live, task)):
        return False
    return newest.by_hand or not conditions.wanted_count(live, task)


def _continues(newest: Revision, last: Revision, *, has_history: bool) -> bool:
    """Whether both are one entry. A rollback by hand gets an entry of its own."""
    is_same = newest.id == last.id and not last.inherited
    return is_same and (not has_history or newest.version == last.version or not last.version)
