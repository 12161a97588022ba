"""A plan in words. It names keys, never their values."""

import dataclasses
from collections.abc import Iterable

from pulumi_skyserve import files
from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.plan import decision, task_files
from pulumi_skyserve.lifecycle.plan.decision import Action, Plan
from pulumi_skyserve.lifecycle.rollout import holding, room, steps
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import effects, hold, portability, statuses
from pulumi_skyserve.task.errors import spell

_MOST_NAMES = 6
#: How often SkyPilot's load balancer asks which replicas to route to.
_SYNC_SECONDS = 20
_SIZE_KEYS = ("replicas", "workers", "min_workers", "max_workers", "min_replicas", "max_replicas")
#: While any of these is unknown, so is the number of machines or GPUs. `()` is the whole task.
_SIZING = ((), ("service", "replicas"), ("pool",), ("resources",), ("num_nodes",))


@dataclasses.dataclass(frozen=True)
class Description:
    summary: str
    warnings: list[str]


def creation(new: Desired) -> Description:
    where = "" if "controller" in new.unknown else f" on {new.controller}"
    summary = f"create{where}"
    if _is_sized(new):
        gpus = _gpus([new.task])
        summary += f": {_counted(_size(new.task), _noun(new.task))}"
        summary += f"; peak {gpus}" if gpus else ""
        summary += _held_steps(new, steps.Create(), holding.count_for_create(new))
    if new.unknown:
        summary += f"; this may change with {_listed(new.unknown)}"
    return Description(summary, _caveats(new))


def update(plan: Plan, old: State, asked: Desired) -> Description:
    new = decision.settle(old, asked)
    if plan.action is Action.REPLACE_SERVICE:
        return _replacement(plan, old, new)
    if plan.action is Action.STATE_ONLY:
        summary = f"state only, no new version: {_reasons(plan.settings, plan.unknown)}"
        if plan.checks:
            summary += f"; the live service must pass {_listed(map(str, plan.checks))}"
        pending = f"the {new.kind} is {old.outputs['status']}: the next `up` replaces it"
        warnings = [pending] if old.trouble == "broken" else []
        return Description(summary + _may_replace(plan), warnings)
    if plan.action is Action.RESUME and old.trouble == "unmarked":
        return Description(f"the {new.kind} is marked as this resource's again", [])
    if plan.action is Action.RESUME:
        summary = "the controller has this task already: its rollout is seen through, or retried"
    elif plan.action is Action.KEEP_REPLICAS:
        summary = _keeping(plan, old, new)
    elif survivors := _survivors(old, new):
        summary = f"back to the last good task: {_changes(plan, old, new)}; {survivors} kept"
    else:
        summary = _rolling(plan, old, new)
    if old.drifted and plan.changed:
        summary += "; overwrites " + ("an unfinished update" if old.trouble else "drift")
    return Description(summary + _may_replace(plan), _risks(plan, old, new) + _caveats(new))


def drift(state: State) -> list[str]:
    """The keys in which the live task is not the one that was rolled out."""
    return key_names(tasks.changed_keys(state.desired.task.document, state.live_task.document))


def key_names(keys: Iterable[tasks.Key]) -> list[str]:
    """Keys as users know them: `replicas`, not `service.replicas`."""
    names = [("triggers",) if key == effects.TRIGGERS else key for key in keys]
    short = [key[1:] if key[0] in ("service", "pool") and key[1:] else key for key in names]
    return list(dict.fromkeys(map(spell, short)))


def _keeping(plan: Plan, old: State, new: Desired) -> str:
    before, after = old.live_task, new.task
    if _is_fixed(before) and _is_fixed(after) and _is_sized(new):
        had, has = _most(before), _most(after)
        counts = [(min(had, has), "kept"), (has - had, "added"), (had - has, "removed")]
        fate = ", ".join(f"{n} {verb}" for n, verb in counts if n > 0 or verb == "kept")
    else:
        fate = f"{_noun(after)}s kept"
    return f"{_changes(plan, old, new)}: {fate}; {_peak(new, [max(before, after, key=_most)])}"


def _rolling(plan: Plan, old: State, new: Desired) -> str:
    before = old.live_task
    how = "blue-green" if plan.mode == "blue_green" else "rolling"
    count = _counted(_size(before), _noun(before))
    fate = f"{count} may be replaced" if plan.uncertain else f"{count} replaced"
    if plan.cannot_keep:
        fate += f" (SkyPilot can't keep any: {task_files.why_not_kept(old, new)})"
    elif task_files.move_inside(old, new):
        fate += "; the files move inside the task, so that later updates can keep replicas"
    held = 0 if plan.cannot_keep else holding.count(new, _least(new.task))
    extremes = _extremes(before, new, held) + _held_steps(new, steps.Update(plan.mode), held)
    return f"{how} update: {_changes(plan, old, new)}; {fate}; {extremes}"


def _survivors(old: State, new: Desired) -> str:
    """The replicas that still run the program's task, beneath an update that did not finish."""
    good, rows = old.last_good_task, old.outputs.get("replica_info") or []
    if not (old.trouble and good and new.keeps_replicas) or new.unknown:
        return ""
    same = effects.replica_part(good.document) == effects.replica_part(new.task.document)
    older = [row for row in rows if row["version"] < old.outputs["version"]]
    count = sum(row["status"] == statuses.READY for row in older)
    return _counted(count, _noun(good)) if same and count else ""


def _held_steps(new: Desired, start: steps.Start, count: int) -> str:
    """The meaning of the steps that hold a version back, if it has any."""
    if not count or not _is_sized(new):
        return ""
    listed = steps.for_version(new, start, count)
    checks = [str(step.check) for step in listed if isinstance(step, steps.CheckHeld)]
    parts = [f"hold {_counted(count, 'replica')} back from traffic"]
    parts.append(f"check {_listed(checks)}" if checks else "wait for its probe")
    if not new.keeps_replicas:
        parts.append(f"discard it ({task_files.why_never_kept(new)}), and launch them all")
    elif count < _most(new.task):
        parts.append("release, and launch the rest")
    else:
        parts.append("release")
    return f"; steps: {', then '.join(parts)}"


def _extremes(before: tasks.Task, new: Desired, held: int) -> str:
    """The fewest replicas that are ready and the most that are alive, while all are replaced."""
    after = new.task
    # A held replica that can't be kept is still shutting down while the others launch.
    extra = [hold.holding(after, held)] if held and not new.keeps_replicas else []
    if not _makes_room(new) or not _is_sized(new):
        return _peak(new, [before, after, *extra])
    if new.abilities.makes_room:
        peak = _peak(new, [max(before, after, key=_most)])
    else:  # SkyPilot asks for every new machine at once, while the old ones are still draining.
        peak = f"{_peak(new, [before, after, *extra])}, or as many as the quota allows"
    return f"at least {_least_ready(before, new)} ready; {peak}"


def _makes_room(new: Desired) -> bool:
    """Where the controller doesn't make room by itself, that takes a provider that waits."""
    return new.options.max_unavailable > 0 and (new.options.wait or new.abilities.makes_room)


def _least_ready(before: tasks.Task, new: Desired) -> int:
    return room.least_ready(_least(before), _least(new.task), new.options.max_unavailable)


def _replacement(plan: Plan, old: State, new: Desired) -> Description:
    causes = [name for name in plan.settings if name != "status"]
    reason = _reasons(causes, plan.unknown) if causes else f"it is {old.outputs['status']}"
    if plan.delete_first:
        peak = _peak(new, [max(old.live_task, new.task, key=_most)])
        risk = f"outage: the old {new.kind} is deleted before the new one starts"
    else:
        peak = _peak(new, [old.live_task, new.task])
        moved = "the endpoint changes" if new.kind == "service" else "the pool's name changes"
        risk = f"{moved}: the new {new.kind} starts first, then the old one is deleted"
    return Description(f"replace the {new.kind}: {reason}; {peak}", [risk])


def _changes(plan: Plan, old: State, new: Desired) -> str:
    before, after = old.live_task, new.task
    resized = _size(before) != _size(after) and any(k[-1] in _SIZE_KEYS for k in plan.changed)
    parts = [f"{_noun(after)}s {_size(before)} → {_size(after)}"] if resized else []
    keys = [key for key in plan.changed if not (resized and key[-1] in _SIZE_KEYS)]
    if effects.PORT in keys:
        keys = [key for key in keys if key != ("resources", "ports")]
    counted = {key: count for key in keys if (count := _files_changed(key, old, new))}
    for key, count in counted.items():
        parts.append(f"{key_names([key])[0]} changed ({_counted(count, 'file')})")
    if rest := _reasons(key_names(k for k in keys if k not in counted), plan.unknown):
        parts.append(rest)
    return ", ".join(parts)


def _files_changed(key: tasks.Key, old: State, new: Desired) -> int | None:
    ours = tasks.value_at(old.desired.task.document, key)
    if ours != tasks.value_at(old.live_task.document, key):
        return None  # Changed by hand, to files that we never saw.
    before, after = old.desired.sources.get(key), new.sources.get(key)
    return files.count_changed(before.index, after.index) if before and after else None


def _reasons(changed: Iterable[str], unknown: Iterable[str]) -> str:
    parts = [(_listed(changed), "changed"), (_listed(unknown), "may change")]
    return ", ".join(f"{names} {verb}" for names, verb in parts if names)


def _may_replace(plan: Plan) -> str:
    replacing = {"name", "controller", "task_file", *effects.FIXED} & set(plan.unknown)
    return f"; {_listed(sorted(replacing))} may force a replacement" if replacing else ""


def _risks(plan: Plan, old: State, new: Desired) -> list[str]:
    risks = []
    if not new.options.wait:
        risks.append("no rollback and no checks on the result: wait is False")
    elif new.options.on_failure == "keep":
        risks.append("no rollback: on_failure is 'keep'")
    elif plan.none_passed:
        risks.append("no rollback: no earlier task was seen to pass")
    elif not plan.can_roll_back:
        risks.append(f"no rollback: {task_files.why_no_rollback(old, new)}")
    if plan.action is Action.REPLACE_REPLICAS and new.options.checks_run == "after_traffic":
        risks.append("checks run after the new version takes traffic, as checks_run says")
    tried_are_kept = plan.action is Action.REPLACE_REPLICAS and new.options.holds
    if tried_are_kept and new.keeps_replicas and not new.abilities.keeps_routing:
        risks.append(
            "through an API server, SkyPilot now and then replaces the held replicas as they are "
            "released. That costs their launch again, and no request"
        )
    keeps = plan.action is Action.KEEP_REPLICAS and new.kind == "service"
    if keeps and _most(old.live_task) and not new.abilities.keeps_routing:
        risks.append(_gap(old.live_task))
    if _most(old.live_task) and not _most(new.task):
        risks.append(f"outage: no {_noun(new.task)} is left")
    elif plan.action is Action.REPLACE_REPLICAS and new.options.max_unavailable:
        if not _makes_room(new):
            risks.append("max_unavailable has no effect on SkyPilot: wait is False")
        elif _most(old.live_task) and _is_sized(new) and not _least_ready(old.live_task, new):
            risks.append(f"outage: max_unavailable lets every {_noun(new.task)} go at once")
    replaces_workers = new.kind == "pool" and plan.action is Action.REPLACE_REPLICAS
    if replaces_workers and not new.abilities.drains_workers:
        risks.append("SkyPilot won't let running jobs finish before it replaces their workers")
    return risks


def _gap(live: tasks.Task) -> str:
    """The gap opens if the load balancer syncs between the update and the next round of probes."""
    window = max(0, _SYNC_SECONDS - live.probe.interval_seconds)
    return (
        "possible outage: through an API server, an update that keeps replicas is timed to land "
        f"in a window of {window:g} s. If it misses, the endpoint can be down for {_SYNC_SECONDS} "
        "s. A shorter endpoint_probe_interval_seconds widens the window for later updates; ssh:// "
        "and grpc:// rule the outage out"
    )


def _caveats(new: Desired) -> list[str]:
    caveats = list(new.task.warnings)
    if "controller" in new.unknown:
        return caveats
    options = new.options
    if options.checks and _is_sized(new) and not (_most if options.holds else _least)(new.task):
        caveats.append("checks can't fail a rollout that finds the service at zero replicas")
    if not new.abilities.provisions and (idle := portability.idle_on_one_machine(new.task)):
        caveats.append(f"no effect on the local controller: {', '.join(idle)}")
    return caveats


def _peak(new: Desired, running: list[tasks.Task]) -> str:
    """With each of these at its largest, at the same time."""
    if not _is_sized(new):
        return "the peak is not known yet"
    count = sum(map(_most, running))
    text = f"peak {_counted(count, _noun(running[0]))}"
    return f"{text}, {gpus}" if (gpus := _gpus(running)) else text


def _gpus(running: list[tasks.Task]) -> str:
    # Tasks that ask for the same choices add up; others stand side by side.
    machines: dict[tuple[tuple[str, float], ...], int] = {}
    for task in running:
        if task.accelerators and _most(task):
            choices = tuple(task.accelerators)
            machines[choices] = machines.get(choices, 0) + _most(task) * task.num_nodes
    return " + ".join(
        " or ".join(f"{count * each:g} × {name}" for name, each in choices)
        for choices, count in machines.items()
    )


def _is_sized(new: Desired) -> bool:
    return not any(key in _SIZING for keys in new.unknown.values() for key in keys)


def _least(task: tasks.Task) -> int:
    return task.scaling.min_replicas + task.scaling.num_overprovision


def _most(task: tasks.Task) -> int:
    return task.scaling.max_replicas + task.scaling.num_overprovision


def _is_fixed(task: tasks.Task) -> bool:
    return task.scaling.min_replicas == task.scaling.max_replicas


def _size(task: tasks.Task) -> str:
    return str(_least(task)) if _is_fixed(task) else f"{_least(task)}–{_most(task)}"


def _noun(task: tasks.Task) -> str:
    return "worker" if task.kind == "pool" else "replica"


def _counted(count: int | str, noun: str) -> str:
    return f"1 {noun}" if str(count) == "1" else f"{count} {noun}s"


def _listed(names: Iterable[str]) -> str:
    found = list(names)
    more = len(found) - _MOST_NAMES
    return ", ".join(found[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")
