"""From a diff to an action. `diff` prints what this decides, and `update` carries it out."""

import dataclasses
import enum

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import drift
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.plan import task_files
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import address, effects, statuses
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.effects import Effect
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.model.submission import Mode

_OVERPROVISION = ("service", "replica_policy", "num_overprovision")


class Action(enum.IntEnum):
    NONE = 0
    STATE_ONLY = 1
    #: The controller has the task already. Wait for its rollout to finish, or retry it.
    RESUME = 2
    KEEP_REPLICAS = 3
    REPLACE_REPLICAS = 4
    REPLACE_SERVICE = 5


@dataclasses.dataclass(frozen=True)
class Plan:
    action: Action
    mode: Mode = "rolling"
    #: The task's keys that change.
    changed: tuple[tasks.Key, ...] = ()
    #: The settings that replace the service, or that change in the state alone.
    settings: tuple[str, ...] = ()
    #: The arguments that aren't known yet, and so may change.
    unknown: tuple[str, ...] = ()
    #: The action is the worst case for the unknown arguments; the known changes need less.
    uncertain: bool = False
    #: The replicas would stay, but this controller can't keep those of a task with files.
    cannot_keep: bool = False
    #: The run waits though `wait` is False, as its task has been sent before and has not passed.
    must_wait: bool = False
    #: No task of this service has passed, so there is nothing to roll back to.
    none_passed: bool = False
    #: The replacement has the same name, so the old service must go first.
    delete_first: bool = False
    #: The checks that are new or changed. They run even if no version is sent.
    checks: tuple[Check, ...] = ()
    #: An unfinished update's task, if its replicas can't be ended before new ones launch.
    leftover: tasks.Task | None = None


def keep_identity(old: State, new: Desired) -> Desired:
    """Return `new` with the existing service's name and controller, where it specifies none."""
    was = old.desired
    controller = new.controller if new.placed else was.controller
    name = was.name if not (new.named or was.named) else new.name
    fresh_name = "" if name == new.name else new.name
    return dataclasses.replace(new, name=name, fresh_name=fresh_name, controller=controller)


def planning_state(state: State, live: Snapshot | None, asked: Desired) -> State:
    """Return the state to plan from, given the service's live status.

    What a failed run left behind is always repaired. A manual change that no refresh has recorded
    counts only if a version is to be sent anyway.
    """
    if live is None or live.hash != state.hash:
        return dataclasses.replace(state, trouble="gone")
    if state.trouble == "broken":
        return state
    if live.status == statuses.SHUTTING_DOWN:
        return dataclasses.replace(state, trouble="gone")
    found = drift.refreshed(state, live)
    if not found.drifted and not found.trouble:
        return found if state.trouble == "unchecked" else state
    by_hand = found.drifted and not drift.is_left_by_a_run(state, live)
    if by_hand and found.trouble != "broken" and decide(state, asked).action <= Action.STATE_ONLY:
        return state
    return found


def decide(old: State, asked: Desired) -> Plan:
    """Choose the action, without calling a controller. Raise if the change is impossible."""
    new = keep_identity(old, asked)
    changed = changed_keys(old.live_task, new)
    if replacement := _replacement(old, new, asked):
        return dataclasses.replace(replacement, changed=changed)
    _refuse_ignored(old, new)

    settings = _state_changes(old.desired, new)
    if old.unrouted and "route" not in settings:
        settings += ("route",)
    certain = _action(old, new, changed, settings)
    possible = (*changed, *(key for keys in new.unknown.values() for key in keys))
    action = max(certain, _action(old, new, possible, (*settings, *new.unknown)))
    cannot_keep = action is Action.KEEP_REPLICAS and not task_files.can_keep(old, new)
    if cannot_keep or action is Action.REPLACE_REPLICAS:
        task_files.refuse_room_without_keeping(new)
    return Plan(
        action=Action.REPLACE_REPLICAS if cannot_keep else action,
        mode=mode(old.live_task, new),
        changed=changed,
        settings=settings,
        unknown=tuple(new.unknown),
        uncertain=action > certain,
        cannot_keep=cannot_keep,
        must_wait=action is Action.RESUME or not (old.settled or old.desired.task != new.task),
        none_passed=bool(old.trouble) and old.last_good_task is None,
        checks=changed_checks(old.desired, new),
    )


def changed_keys(before: tasks.Task, new: Desired) -> tuple[tasks.Key, ...]:
    """List the keys that differ, except those that an unknown argument has yet to set."""
    keys = tasks.changed_keys(before.document, new.task.document)
    prefixes = [prefix for found in new.unknown.values() for prefix in found]
    return tuple(key for key in keys if not any(key[: len(p)] == p for p in prefixes))


def _replacement(old: State, new: Desired, asked: Desired) -> Plan | None:
    was = old.desired
    # Compare with what we created: a manual update changes these keys' stored values, to no effect.
    keys = changed_keys(was.task, new)
    causes = sorted({key[1] for key in keys if effects.of(key) is Effect.REPLACE_SERVICE})
    stranded = old.trouble == "stranded" and asked.name == was.fresh_name
    if stranded or (new.name != was.name and "name" not in new.unknown):
        causes.insert(0, "name")
    if new.controller != was.controller and "controller" not in new.unknown:
        causes.insert(0, "controller")
    if _moves_workspace(old, new):
        causes.append("workspace")
    # The delete will use the stored `purge`, so a change to that must be stored first.
    if old.trouble == "broken" and new.options.purge == was.options.purge:
        causes.append("status")
    if not causes:
        return None
    if not new.placed and was.controller != address.LOCAL:
        raise SkyServeError(
            f"This change replaces a {was.kind} on {was.controller}, but no controller is set any "
            f"more. Run `pulumi config set skyserve:controller {was.controller}`."
        )
    same_name = asked.name == was.name and new.controller == was.controller
    return Plan(Action.REPLACE_SERVICE, settings=tuple(causes), delete_first=same_name)


def _moves_workspace(old: State, new: Desired) -> bool:
    """Whether the workspace changes. If none was recorded, it is assumed to be `default`."""
    was = old.workspace or old.desired.workspace or "default"
    return new.capabilities.has_workspaces and new.workspace not in ("", was)


def autoscaler_lost(before: tasks.Task, new: Desired) -> str | None:
    """Name the autoscaler feature that `new` turns off, if this controller can't do that."""
    unsure = {"task_file", "replicas", "replica_policy"} & new.unknown.keys()
    if new.capabilities.swaps_autoscalers or unsure:
        return None
    return effects.autoscaler_lost(before, new.task)


def refuse_autoscaler_change(before: tasks.Task, new: Desired) -> None:
    if lost := autoscaler_lost(before, new):
        raise SkyServeError(
            f"replica_policy: SkyPilot can't turn off {lost} in an update. The old autoscaler "
            "would stay in charge. Keep that setting, or give the service a new `name` to "
            "replace it."
        )


def _refuse_ignored(old: State, new: Desired) -> None:
    for before in (old.desired.task, old.live_task):
        # A manual update can't turn the old autoscaler off either.
        refuse_autoscaler_change(before, new)
    changed = changed_keys(old.desired.task, new)
    if _OVERPROVISION in changed and not new.capabilities.updates_overprovision:
        raise SkyServeError(
            "replica_policy.num_overprovision: SkyPilot ignores a change to it in an update. "
            "Change `min_replicas` instead, or give the service a new `name` to replace it."
        )


def _state_changes(was: Desired, new: Desired) -> tuple[str, ...]:
    before, after = dataclasses.asdict(was.options), dataclasses.asdict(new.options)
    unsure = {*new.unknown, *(["route"] if new.unknown.keys() & {"gateways", "model"} else [])}
    changes = [name for name in after if before[name] != after[name] and name not in unsure]
    if was.owner != new.owner:
        changes.append("owner")
    if was.named != new.named and "name" not in new.unknown:
        changes.append("name")
    if was.workspace != new.workspace and "workspace" not in new.unknown:
        changes.append("workspace")
    if set(was.hidden) != set(new.hidden) and not new.unknown:
        changes.append("secrecy")
    return tuple(changes)


def changed_checks(was: Desired, new: Desired) -> tuple[Check, ...]:
    checks = new.options.checks if new.options.wait else ()
    return tuple(check for check in checks if check not in was.options.checks)


def _action(
    old: State, new: Desired, changed: tuple[tasks.Key, ...], settings: tuple[str, ...]
) -> Action:
    if old.trouble == "broken":
        return Action.STATE_ONLY
    if any(effects.of(key) is Effect.REPLACE_REPLICAS for key in changed):
        return Action.REPLACE_REPLICAS
    if changed:
        return Action.KEEP_REPLICAS
    if old.trouble or old.drifted:
        return Action.RESUME
    return Action.STATE_ONLY if settings else Action.NONE


def mode(live: tasks.Task, new: Desired) -> Mode:
    """Blue-green where old and new replicas should not mix, unless the user has chosen."""
    if new.options.update_mode != "auto":
        return new.options.update_mode
    if new.options.max_unavailable:
        return "rolling"  # Blue-green needs all the old and new replicas at once.
    changed = changed_keys(live, new)
    replaces = any(effects.of(key) is Effect.REPLACE_REPLICAS for key in changed)
    before, after = live.probe, new.task.probe
    asks_otherwise = (before.path, before.post_data) != (after.path, after.post_data)
    asks_otherwise &= "readiness_probe" not in new.unknown
    return "blue_green" if effects.PORT in changed or (replaces and asks_otherwise) else "rolling"
