"""Whether a live service still is what we rolled out. Compares content, never version numbers."""

import dataclasses

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle import state as states
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.rollout import conditions
from pulumi_skyserve.lifecycle.state import State, Trouble
from pulumi_skyserve.model import effects, statuses
from pulumi_skyserve.model.snapshot import Snapshot


def refreshed(state: State, live: Snapshot) -> State:
    """The state, brought up to date. Replicas that came and went are not drift."""
    stored = live.stored.task
    # With no task, someone's update is half done: we know no more than we did.
    drifted = _drifted(state, stored) if stored else state.drifted
    settled = state.settled
    trouble: Trouble = ""
    if live.status in (*statuses.SERVICE_BROKEN, statuses.SHUTTING_DOWN):
        trouble = "broken"
    elif stored is None:
        trouble = "" if state.trouble == "broken" else state.trouble
    elif drifted or not settled or live.rollout_error:
        outcome = conditions.judge(live, conditions.Goal.resuming(live, stored))
        if isinstance(outcome, conditions.Done):
            settled = settled or not drifted
        elif isinstance(outcome, conditions.Failed) or drifted or state.trouble == "unfinished":
            trouble = "unfinished"
    held = live.stored.mark
    if not trouble and held.owner == state.desired.owner and held.token not in ("", state.token):
        trouble = "unmarked"
    return dataclasses.replace(
        state,
        outputs=states.outputs(live, state.desired.controller),
        drifted=drifted,
        settled=settled,
        trouble=trouble,
    )


def same_content(live: tasks.Task | None, wanted: tasks.Task) -> bool:
    return live is not None and not tasks.changed_keys(
        with_tls_of(live, wanted).document, wanted.document
    )


def with_tls_of(live: tasks.Task, ours: tasks.Task) -> tasks.Task:
    """We can't see into a certificate that SkyPilot's own client sent. Take it for ours."""
    if not (live.tls and ours.tls and live.tls.certfile == tasks.UNSEEN):
        return live
    files = {k: v for k, v in tasks.local_sources(ours.document).items() if k[0] == "service"}
    return tasks.Task(tasks.with_sources(live.document, files))


def fixed_changes(live: tasks.Task, wanted: tasks.Task) -> list[str]:
    """The settings that differ, and that the live service can't change."""
    return effects.fixed_changes(with_tls_of(live, wanted).document, wanted.document)


def with_triggers_of(live: tasks.Task, ours: tasks.Task) -> tasks.Task:
    """An update by hand knows nothing of `triggers`, and leaving them out changes nothing."""
    if tasks.value_at(live.document, effects.TRIGGERS):
        return live
    triggers = tasks.value_at(ours.document, effects.TRIGGERS)
    return tasks.Task(effects.with_triggers(live.document, triggers))


def to_send(new: Desired, before: tasks.Task, live: Snapshot) -> Desired:
    """`new`, without unchanged `triggers` that the live task lacks: they would replace replicas."""
    old, wanted, stored = (
        task and tasks.value_at(task.document, effects.TRIGGERS)
        for task in (before, new.task, live.stored.task)
    )
    if stored or old != wanted or live.stored.task is None:
        return new
    return dataclasses.replace(new, task=tasks.Task(effects.without_triggers(new.task.document)))


def _drifted(state: State, stored: tasks.Task) -> tasks.Task | None:
    ours = state.desired.task
    live = with_tls_of(with_triggers_of(stored, ours), ours)
    accepted = with_triggers_of(state.accepted or ours, ours)
    return None if same_content(live, ours) or same_content(live, accepted) else live
