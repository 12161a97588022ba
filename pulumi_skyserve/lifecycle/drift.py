"""Whether a live service still is what we rolled out. Compares content, never version numbers."""

import dataclasses

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import status
from pulumi_skyserve.lifecycle import conditions
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import effects, outputs, statuses
from pulumi_skyserve.model.revision import History
from pulumi_skyserve.model.snapshot import Snapshot


def is_left_by_a_run(state: State, live: Snapshot) -> bool:
    """Whether the newest version came from this resource's program, in any run.

    A new count doesn't make a manual change of a task that has yet to pass.
    """
    annotation, unchecked = live.stored.annotation, _unchecked(live)
    is_unproven = unchecked is not None and not (state.revision and state.revision.id == unchecked)
    return (annotation.from_program or is_unproven) and (
        annotation.token == state.token or annotation.owner == state.desired.owner
    )


def _unchecked(live: Snapshot) -> str | None:
    """The id of the newest revision, if it was sent before it had passed."""
    newest = History.unpack(live.stored.annotation.history).newest
    return newest.id if newest and not newest.checked else None


def refreshed(state: State, live: Snapshot) -> State:
    """The state, brought up to date. Replicas that came and went are not drift."""
    status.with_replicas(live)
    if not state.workspace and live.workspace_id not in ("", "default"):
        state = dataclasses.replace(state, workspace=live.stored.annotation.workspace)
    observed = outputs.of(live.reached_at(state.endpoint), state.desired.controller)
    if state.matches(live):
        return dataclasses.replace(state, outputs=observed)
    if stored := live.stored.task:
        found = _judged(state, live, stored)
        found = dataclasses.replace(found, files_inside=live.stored.files_inside)
    else:
        found = _half_updated(state, live)
        # Don't record the reserved version, so that its task is compared once it arrives.
        observed["version"] = state.outputs.get("version", live.version)
    annotation, trouble = live.stored.annotation, found.trouble
    if live.status in statuses.PAST_SERVING:
        trouble = "broken"
    elif (
        not trouble
        and annotation.owner == state.desired.owner
        and annotation.token not in ("", state.token)
    ):
        trouble = "unmarked"
    return dataclasses.replace(found, outputs=observed, trouble=trouble)


def _judged(state: State, live: Snapshot, stored: tasks.Task) -> State:
    drifted = _drifted(state, stored)
    outcome = conditions.rollout_status(live, conditions.Goal.resuming(live, stored))
    done = isinstance(outcome, conditions.Done)
    # A refresh runs no checks and wakes no replica, so it can pass only a task that needs neither.
    has_history = bool(live.stored.annotation.history)
    needs_no_run = not (_unchecked(live) if has_history else state.desired.options.checks)
    interrupted = not state.settled and state.trouble == "unfinished"
    left = drifted is not None and is_left_by_a_run(state, live)

    if left or interrupted or live.stored.hold:
        unfinished = True
    elif drifted or state.trouble == "unfinished":
        unfinished = not done
    elif not state.settled or live.rollout_error:
        unfinished = isinstance(outcome, conditions.Failed)
    else:  # Our task again, as from a rollback. It may have yet to end old replicas, or start any.
        has_older = any(row.live and row.version < live.version for row in live.replicas)
        unfinished = has_older or not (done or live.ready_count)
    found = dataclasses.replace(state, drifted=drifted, trouble="unfinished" if unfinished else "")

    if left and state.drifted and not state.trouble:  # It replaced a hotfix, whose secrets serve.
        return dataclasses.replace(found, good=state.drifted, good_hidden=state.desired.hidden)
    if drifted or unfinished:
        return found
    if state.settled:
        return dataclasses.replace(found, good=None, good_hidden=()) if done else found
    if done and needs_no_run:
        return dataclasses.replace(found, settled=True, good=None, good_hidden=(), revision=None)
    return dataclasses.replace(found, trouble="unchecked")


def _half_updated(state: State, live: Snapshot) -> State:
    """Judge by the replicas, since a reserved version hides the task that is live."""
    recorded = state.outputs.get("version", live.version)
    if any(row.live and row.version > recorded for row in live.replicas):
        return dataclasses.replace(state, trouble="unfinished")
    return dataclasses.replace(state, trouble="" if state.trouble == "broken" else state.trouble)


def same_content(live: tasks.Task | None, wanted: tasks.Task) -> bool:
    return live is not None and not tasks.changed_keys(
        with_tls_of(live, wanted).document, wanted.document
    )


def with_tls_of(live: tasks.Task, ours: tasks.Task) -> tasks.Task:
    """Assume that a certificate sent by SkyPilot's own client is ours, as we can't read it."""
    if not (live.tls and ours.tls and live.tls.certfile == tasks.UNKNOWN_CONTENT):
        return live
    files = {k: v for k, v in tasks.local_sources(ours.document).items() if k[0] == "service"}
    return tasks.Task(tasks.with_sources(live.document, files))


def fixed_changes(live: tasks.Task, wanted: tasks.Task) -> list[str]:
    """The settings that differ, and that the live service can't change."""
    return effects.fixed_changes(with_tls_of(live, wanted).document, wanted.document)


def with_triggers_of(live: tasks.Task, ours: tasks.Task) -> tasks.Task:
    """Copy our `triggers` to a task that has none. A manual update omits them harmlessly."""
    if tasks.value_at(live.document, effects.TRIGGERS):
        return live
    triggers = tasks.value_at(ours.document, effects.TRIGGERS)
    return tasks.Task(effects.with_triggers(live.document, triggers))


def to_send(new: Desired, before: tasks.Task, live: Snapshot) -> Desired:
    """Drop unchanged `triggers` that the live task lacks, as they would replace replicas."""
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
