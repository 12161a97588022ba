"""What a rollout writes into the service's history: with each version, and once it has passed."""

import dataclasses

from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.client.interface import AnnotationRewriter
from pulumi_skyserve.lifecycle import conditions
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.revisions import history
from pulumi_skyserve.lifecycle.rollout.steps.base import Progress, Rollout
from pulumi_skyserve.model.revision import History, Revision


def for_version(rollout: Rollout, progress: Progress, sent: Desired) -> History:
    """The history for a version that is about to be sent."""
    newest, earlier = _so_far(rollout, progress)
    checked = sent.task == rollout.desired.task and _has_evidence(rollout, progress, newest)
    return History(dataclasses.replace(newest, checked=checked), earlier)


def passed(rollout: Rollout, progress: Progress) -> Revision:
    """Return the revision that has just passed, and tell the controller if it can't know."""
    newest, earlier = _so_far(rollout, progress)
    # A manual change runs no checks, so it leaves a version that lacks them as it was.
    checked = newest.checked or bool(rollout.desired.owner)
    newest = dataclasses.replace(newest, checked=checked, seen=checked)
    stored = History.unpack(progress.seen.stored.annotation.history).newest
    if rollout.controller.capabilities.rewrites_annotation and _is_news(newest, stored):
        _rewrite(rollout, progress, History(newest, earlier))
    number = progress.goal.sent_version
    return dataclasses.replace(newest, version=newest.version or number, last_version=number)


def _so_far(rollout: Rollout, progress: Progress) -> tuple[Revision, tuple[Revision, ...]]:
    """Add the new version's results, and what the stable one has answered in this run."""
    newest, earlier = rollout.history.newest, rollout.history.earlier
    assert newest is not None
    asked = [baseline.result for _, baseline in progress.baselines]
    stable = tuple(history.with_results(each, asked) for each in earlier[:1])
    newest = dataclasses.replace(newest, canary=progress.canary_result or newest.canary)
    return history.with_results(newest, progress.results), (*stable, *earlier[1:])


def _has_evidence(rollout: Rollout, progress: Progress, newest: Revision) -> bool:
    """Whether the version will have passed as soon as its replicas are seen to serve."""
    desired, live = rollout.desired, progress.last_seen
    if rollout.proven or not desired.owner:
        return newest.checked
    if len(progress.results) < len(desired.options.checks):
        return False
    if not desired.options.wait:
        return bool(conditions.wanted_count(live, desired.task))
    # Where it can be recorded, a create counts only once it is seen through.
    return live is not None or not rollout.controller.capabilities.rewrites_annotation


def _is_news(newest: Revision, stored: Revision | None) -> bool:
    if stored is None:
        return bool(newest.results or newest.canary)
    before, after = (
        (each.checked, each.instead_of, each.canary, {(r.name, r.request) for r in each.results})
        for each in (stored, newest)
    )
    return before != after or (stored.from_rollback and not stored.seen)


def _rewrite(rollout: Rollout, progress: Progress, carried: History) -> None:
    ctx, controller, goal = rollout.ctx, rollout.controller, progress.goal
    assert isinstance(controller, AnnotationRewriter)
    try:
        live = controller.find(rollout.desired.name, rollout.desired.kind)
        is_ours = live and (live.hash, live.version) == (goal.hash, goal.sent_version)
        if live and is_ours and not ctx.run.cancelled.is_set():
            annotation = dataclasses.replace(live.stored.annotation, history=carried.pack())
            controller.rewrite_annotation(live, annotation)
    except ControllerError as error:  # It serves, and the next update records it.
        ctx.report.warn(f"The version passed, but `history` may not show that yet: {error}")
