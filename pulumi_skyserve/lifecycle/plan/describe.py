"""A plan in words: a summary line that names keys, and warnings. `changes` gives the values."""

import dataclasses
from collections.abc import Iterable

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.plan import (
    changes,
    decision,
    pin_changes,
    risks,
    route_changes,
    schedule,
    sizes,
    task_files,
    trial,
)
from pulumi_skyserve.lifecycle.plan.changes import key_names
from pulumi_skyserve.lifecycle.plan.decision import Action, Plan
from pulumi_skyserve.lifecycle.plan.sizes import Transition, counted, is_fixed, noun, size
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import effects, statuses
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.redaction.redactor import Redactor
from pulumi_skyserve.task.errors import printable

_MOST_NAMES = 6
_SIZE_KEYS = ("replicas", "workers", "min_workers", "max_workers", "min_replicas", "max_replicas")


@dataclasses.dataclass(frozen=True)
class Description:
    summary: str
    warnings: list[str]
    transition: Transition = dataclasses.field(repr=False, compare=False)
    #: The lines below the summary.
    details: list[str] = dataclasses.field(default_factory=list)

    @property
    def text(self) -> str:
        return with_details(self.summary, self.details)


def with_details(summary: str, details: Iterable[str]) -> str:
    return "\n  ".join([summary, *details])


def creation(new: Desired) -> Description:
    change = Transition(None, new)
    summary = "create" if "controller" in new.unknown else f"create on {new.controller}"
    if new.workspace and new.capabilities.has_workspaces:
        summary += f" in workspace {printable(new.workspace)}"
    if change.is_known:
        gpus = sizes.peak_gpus(change)
        summary += f": {counted(size(new.task), noun(new.task))}"
        summary += f"; peak {gpus}" if gpus else ""
        summary += _held_steps(change)
    if unknown := [name for name in new.unknown if name != "gateways"]:
        summary += f"; this may change with {_names(unknown)}"
    pins = map(Redactor(new.secret_values).text, pin_changes.of_create(new.task))
    details = [*pins, *route_changes.of_create(new), *schedule.lines(new)]
    return Description(summary, [*risks.caveats(change), *schedule.warnings(new)], change, details)


def update(plan: Plan, old: State, asked: Desired, live: Snapshot | None = None) -> Description:
    new = decision.keep_identity(old, asked)
    details = changes.of_update(plan.changed, old, new, live)
    details += changes.of_options(plan.settings, old.desired, new)
    details += [f"route: it is put back on {address}" for address in old.unrouted]
    if plan.unknown:
        details.append(
            f"{_names(plan.unknown)}: Pulumi doesn't know yet, as another resource supplies it. "
            "If it turns out the same, it changes nothing"
        )
    found = _update(plan, old, new)
    warnings = [*found.warnings, *schedule.warnings(new)]
    if (week := schedule.lines(new)) != schedule.lines(old.desired):
        details += week
    if found.transition.canary:
        from pulumi_skyserve.lifecycle.plan import canary_plan  # Most programs have no canary.

        details += canary_plan.lines(found.transition)
        warnings = [*warnings, *canary_plan.warnings(found.transition)]
    change = dataclasses.replace(found.transition, scaling_before=old.desired.options.scaling)
    return Description(found.summary, warnings, change, details)


def drift(state: State) -> list[tasks.Key]:
    """The keys in which the live task is not the one that was rolled out."""
    return tasks.changed_keys(state.desired.task.document, state.live_task.document)


def _update(plan: Plan, old: State, new: Desired) -> Description:
    serving = old.serving_task or old.live_task
    differs = plan.action is not Action.STATE_ONLY and not effects.same_replicas(serving, new.task)
    change = Transition(old.live_task, new, differs=differs or bool(plan.uncertain))
    if plan.action is Action.REPLACE_SERVICE:
        return _replacement_with_outage_warning(plan, old, change)
    if plan.action is Action.STATE_ONLY:
        what = "routes" if {"gateways", "route", "scaling"} & {*plan.settings} else "state"
        summary = f"{what} only, no new version: {_reasons(plan.settings, plan.unknown)}"
        if plan.checks:
            summary += f"; the live service must pass {_names(map(str, plan.checks))}"
        pending = f"the {new.kind} is {old.outputs['status']}: the next `up` replaces it"
        warnings = [pending] if old.trouble == "broken" else []
        return Description(summary + _may_replace(plan), warnings, change)
    if plan.action is Action.RESUME and old.trouble == "unmarked":
        return Description("its ownership annotation is restored", [], change)
    if plan.action is Action.RESUME and old.trouble == "unchecked":
        summary = "its version was sent with wait=False: this run waits for it, and checks it"
    elif plan.action is Action.RESUME:
        summary = "the controller already has this task: this run only makes sure that it serves"
    elif plan.action is Action.KEEP_REPLICAS:
        summary = (
            f"{_changes(plan, old, new)}: {_kept(old.live_task, change)}; {sizes.peak(change)}"
        )
    elif survivors := _last_good_replicas(old, new):
        summary = f"back to the last good task: {_changes(plan, old, new)}; {survivors} kept"
        change = Transition(new.task, new)  # Its replicas run already.
    else:
        change = dataclasses.replace(
            change, overlap="replicas", unheld=plan.cannot_keep, leftover=plan.leftover
        )
        summary = _rolling(plan, old, change)
    if old.drifted and plan.changed:
        summary += "; overwrites " + ("an unfinished update" if old.trouble else "drift")
        summary += ", whose replicas shut down meanwhile" if change.leftover else ""
    warnings = risks.of(plan, old, change) + risks.caveats(change)
    return Description(summary + _may_replace(plan), warnings, change)


def _kept(before: tasks.Task, change: Transition) -> str:
    """What becomes of the replicas in an update that replaces none."""
    new, kept = change.new, f"{noun(before)}s kept"
    had, has = before.scaling, new.task.scaling
    if not change.is_known:
        return kept
    if is_fixed(before) and is_fixed(new.task):
        counts = [(has.most - had.most, "added"), (had.most - has.most, "removed")]
        others = [f"{count} {verb}" for count, verb in counts if count > 0]
        return ", ".join([f"{min(had.most, has.most)} kept", *others])
    if had.most <= has.least:
        return kept
    if is_fixed(new.task):
        return f"up to {had.most - has.most} removed"
    delay = f"downscale_delay_seconds ({has.downscale_delay_seconds:g} s)"
    if not new.capabilities.delays_after_update:
        return (
            f"up to {had.most - has.least} may go at once, as SkyPilot skips {delay} in an update"
        )
    over = f"any over {has.most} removed, the rest kept" if had.most > has.most else kept
    return f"{over}, and those that aren't needed go after {delay}"


def _rolling(plan: Plan, old: State, change: Transition) -> str:
    before, new = old.live_task, change.new
    how = "blue-green" if plan.mode == "blue_green" else "rolling"
    count = counted(size(before), noun(before))
    outcome = f"{count} may be replaced" if plan.uncertain else f"{count} replaced"
    if plan.cannot_keep:
        outcome += f" (SkyPilot can't keep any: {task_files.why_not_kept(old, new)})"
    elif task_files.move_inside(old, new):
        outcome += "; the files move inside the task, so that later updates can keep replicas"
    extremes = sizes.peak(change)
    if change.makes_room and change.is_known:
        extremes = f"at least {risks.least_ready(before, new)} ready; {extremes}"
        extremes += "" if new.capabilities.makes_room else ", or as many as the quota allows"
    return f"{how} update: {_changes(plan, old, new)}; {outcome}; {extremes}{_held_steps(change)}"


def _last_good_replicas(old: State, new: Desired) -> str:
    """Count the replicas that still run the program's task after an unfinished update."""
    good, rows = old.last_good_task, old.outputs.get("replica_info") or []
    if not (old.trouble and good and new.keeps_replicas) or new.unknown:
        return ""
    same = effects.same_replicas(good, new.task)
    older = [row for row in rows if row["version"] < old.outputs["version"]]
    count = sum(row["status"] == statuses.READY for row in older)
    return counted(count, noun(good)) if same and count else ""


def _held_steps(change: Transition) -> str:
    """Describe the steps that check a version before it takes traffic, if there are any."""
    new, count = change.new, change.held
    if not count or not change.is_known:
        return ""
    checks = [str(check) for check in new.options.checks]
    parts = [f"hold {counted(count, 'replica')} back from traffic"]
    parts.append(f"check {_names(checks)}" if checks else "wait for its probe")
    parts += ["run the canary"] if change.canary else []
    if not new.task.scaling.most:
        parts.append("end it")
    elif not new.keeps_replicas:
        parts.append(f"discard it ({task_files.why_never_kept(new)}), and launch them all")
    elif not new.task.scaling.least and change.before is None:
        parts.append("release, and let it sleep until a request comes")
    elif count < new.task.scaling.most:
        parts.append("release, and launch the rest")
    else:
        parts.append("release")
    when = "" if new.options.holds or change.before is None else " if it is asleep"
    return f"; steps{when}: {', then '.join(parts)}"


def _replacement_with_outage_warning(plan: Plan, old: State, change: Transition) -> Description:
    kind = change.new.kind
    causes = [name for name in plan.settings if name != "status"]
    reason = _reasons(causes, plan.unknown) if causes else f"it is {old.outputs['status']}"
    steps, new = "", change.new
    if plan.delete_first:
        risk = f"outage: the old {kind} is deleted before the new one starts"
        differs = not effects.same_replicas(old.live_task, new.task)
        if trial.is_needed(new) and new.controller != old.desired.controller:
            change = dataclasses.replace(change, overlap="service")
            steps = "; it is made on the new controller before the old one goes"
        elif trial.is_needed(new) and differs and old.trouble != "broken":
            change = dataclasses.replace(change, overlap="trial" if trial.holds(new) else "service")
            steps = f"; the new task is tried on the old {kind} first"
    else:
        change = dataclasses.replace(change, overlap="service")
        moved = "the endpoint changes" if kind == "service" else "the pool's name changes"
        risk = f"{moved}: the new {kind} starts first, then the old one is deleted"
        if change.new.capabilities.provisions and "controller" not in plan.settings:
            risk += ", so the controller needs room for both"
        if new.options.gateways:
            steps = "; the gateways switch once it has passed, and open requests may end"
    return Description(f"replace the {kind}: {reason}; {sizes.peak(change)}{steps}", [risk], change)


def _changes(plan: Plan, old: State, new: Desired) -> str:
    before, after = old.live_task, new.task
    resized = size(before) != size(after) and any(k[-1] in _SIZE_KEYS for k in plan.changed)
    parts = [f"{noun(after)}s {size(before)} → {size(after)}"] if resized else []
    keys = [key for key in plan.changed if not (resized and key[-1] in _SIZE_KEYS)]
    if effects.PORT in keys:
        keys = [key for key in keys if key != ("resources", "ports")]
    live = changes.as_live(old)
    edits = {key: found for key in keys if (found := changes.files_changed(key, live, new))}
    for key, found in edits.items():
        parts.append(f"{key_names([key])[0]} changed ({counted(found.count, 'file')})")
    if rest := _reasons(key_names(k for k in keys if k not in edits), plan.unknown):
        parts.append(rest)
    return ", ".join(parts)


def _reasons(changed: Iterable[str], unknown: Iterable[str]) -> str:
    parts = [(_names(changed), "changed"), (_names(unknown), "may change")]
    return ", ".join(f"{names} {verb}" for names, verb in parts if names)


def _may_replace(plan: Plan) -> str:
    replacing = {"name", "controller", "workspace", "task_file", *effects.FIXED} & set(plan.unknown)
    return f"; {_names(sorted(replacing))} may force a replacement" if replacing else ""


def _names(names: Iterable[str]) -> str:
    found = list(names)
    more = len(found) - _MOST_NAMES
    return ", ".join(found[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")
