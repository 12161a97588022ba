"""Choosing, before a version is sent, the task that a rollback would go to.

A task is good only by passing: its replicas alone serve, and it meets the checks. To be accepted,
live or in Pulumi's state is not enough. A task that was written by hand gets no owner here, so
that it is still drift once it is restored.
"""

import dataclasses

from pulumi_skyserve.lifecycle import drift
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import RolloutError
from pulumi_skyserve.lifecycle.rollout import conditions, steps
from pulumi_skyserve.lifecycle.rollout.run import Rollout
from pulumi_skyserve.lifecycle.state import State


def for_update(coming: Rollout, state: State) -> Desired | None:
    """What serves now, if that passes the state's checks, or else the last task that passed."""
    live = coming.seen
    assert live is not None
    found = drift.refreshed(state, live)
    was = dataclasses.replace(state.desired, owner=coming.owner)
    serving = None
    if found.drifted and live.stored.task and not drift.is_left_by_a_run(state, live):
        hidden = tuple(dict.fromkeys([*was.hidden, *live.stored.mark.hidden]))
        serving = dataclasses.replace(was, task=found.drifted, hidden=hidden, owner="")
    elif not found.drifted and not found.settled and was.task != coming.desired.task:
        serving = was
    if serving and _passes(coming, serving):
        return serving
    if found.good:
        owner = "" if found.settled else was.owner  # Only a hotfix is newer than a settled task.
        return dataclasses.replace(was, task=found.good, hidden=found.good_hidden, owner=owner)
    return was if found.settled else None


def for_takeover(coming: Rollout) -> Desired | None:
    """What serves now, if it passes. What a killed create left must meet the program's checks."""
    live, new = coming.seen, coming.desired
    assert live is not None
    held, stored = live.stored.mark, live.stored.task
    if stored is None or drift.same_content(stored, new.task):
        return None
    serving = dataclasses.replace(
        new,
        task=stored,
        hidden=held.hidden,
        sources={},
        owner=new.owner if held.from_program else "",
        options=dataclasses.replace(new.options, checks=new.options.checks if held.owner else ()),
    )
    return serving if _passes(coming, serving) else None


def _passes(coming: Rollout, serving: Desired) -> bool:
    live = coming.seen
    assert live is not None
    outcome = conditions.judge(live, conditions.Goal.resuming(live, serving.task))
    if live.stored.task is None or not isinstance(outcome, conditions.Done):
        return False
    if not serving.options.checks:
        return True
    if not coming.desired.options.wait:
        return False
    options = dataclasses.replace(serving.options, wait=True, settle_seconds=0)
    # The checks need the certificate, which is the same for every version.
    tried = dataclasses.replace(serving, options=options, sources=coming.desired.sources)
    try:
        dataclasses.replace(coming, desired=tried).run(steps.Resume())
    except RolloutError as error:
        coming.ctx.report.warn(f"A rollback won't go to the task that serves now. {error}")
        return False
    return True
