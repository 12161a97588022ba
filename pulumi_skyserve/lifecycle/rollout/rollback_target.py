"""Choosing, before a version is sent, the task that a rollback would restore.

A task qualifies only if it has passed: its replicas alone serve, and it meets the checks. Being
accepted, live or in Pulumi's state is not enough. A task from a manual change gets no owner here,
so that it still counts as drift once it is restored.
"""

import dataclasses

from pulumi_skyserve.lifecycle import conditions, drift
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import RolloutError
from pulumi_skyserve.lifecycle.rollout import loop
from pulumi_skyserve.lifecycle.rollout.steps import send
from pulumi_skyserve.lifecycle.rollout.steps.base import Rollout
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model.snapshot import Snapshot


def for_update(coming: Rollout, live: Snapshot, state: State) -> Desired | None:
    """What serves now, if that passes the state's checks, or else the last task that passed."""
    found = drift.refreshed(state, live)
    was = dataclasses.replace(state.desired, owner=coming.owner)
    serving = None
    if found.drifted and live.stored.task and not drift.is_left_by_a_run(state, live):
        hidden = tuple(dict.fromkeys([*was.hidden, *live.stored.annotation.hidden]))
        serving = dataclasses.replace(was, task=found.drifted, hidden=hidden, owner="")
    elif not found.drifted and not found.settled and was.task != coming.desired.task:
        serving = was
    if serving and _passes(coming, live, serving):
        return serving
    if found.good:
        owner = "" if found.settled else was.owner  # A task newer than a settled one was manual.
        return dataclasses.replace(was, task=found.good, hidden=found.good_hidden, owner=owner)
    return was if found.settled else None


def for_takeover(coming: Rollout, live: Snapshot) -> Desired | None:
    """Return the live task if it passes. One from a killed create must pass our checks."""
    new = coming.desired
    annotation, stored = live.stored.annotation, live.stored.task
    if stored is None or drift.same_content(stored, new.task):
        return None
    serving = dataclasses.replace(
        new,
        task=stored,
        hidden=annotation.hidden,
        sources={},
        owner=new.owner if annotation.from_program else "",
        options=dataclasses.replace(
            new.options, checks=new.options.checks if annotation.owner else ()
        ),
    )
    return serving if _passes(coming, live, serving) else None


def _passes(coming: Rollout, live: Snapshot, serving: Desired) -> bool:
    outcome = conditions.rollout_status(live, conditions.Goal.resuming(live, serving.task))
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
        loop.roll_out(dataclasses.replace(coming, desired=tried), send.Resume()).result()
    except RolloutError as error:
        coming.ctx.report.warn(f"A rollback won't go to the task that serves now. {error}")
        return False
    return True
