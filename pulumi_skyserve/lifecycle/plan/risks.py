"""A plan's warnings."""

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.plan import decision, sizes, task_files
from pulumi_skyserve.lifecycle.plan.decision import Action, Plan
from pulumi_skyserve.lifecycle.plan.sizes import Transition, noun
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import portability

#: How often SkyPilot's load balancer asks which replicas to route to.
_SYNC_SECONDS = 20


def of(plan: Plan, old: State, change: Transition) -> list[str]:
    new, risks = change.new, []
    if not new.options.wait:
        risks.append("no rollback, and no checks until the next `up`: wait is False")
    elif not new.owner:
        risks.append("if this fails, it is not undone automatically")
    elif new.options.on_failure == "keep":
        risks.append("no rollback: on_failure is 'keep'")
    elif plan.none_passed:
        risks.append("no rollback: no earlier task was seen to pass")
    elif lost := decision.autoscaler_lost(new.task, old.desired):
        risks.append(f"a rollback would keep {lost}, as SkyPilot can't turn it off again")
    had = old.live_task.secrets
    if emptied := [name for name, value in new.task.secrets.items() if had.get(name) and not value]:
        risks.append(f"the secrets {', '.join(emptied)} become empty")
    if change.held and not old.live_task.scaling.least and old.live_task.scaling.most:
        risks.append("if it is asleep, no request can wake it until the held replica has passed")
    if plan.action is Action.REPLACE_REPLICAS and new.capabilities.prepares_tasks:
        risks += _on_an_api_server(old, new)
    if plan.action is Action.REPLACE_REPLICAS and new.options.checks_run == "after_traffic":
        risks.append("checks run after the new version takes traffic, as checks_run says")
    tried_are_kept = plan.action is Action.REPLACE_REPLICAS and new.options.holds
    if tried_are_kept and new.keeps_replicas and not new.capabilities.keeps_routing:
        risks.append(
            "through an API server, SkyPilot now and then replaces the held replicas as they are "
            "released. That costs their launch again, and no request"
        )
    keeps = plan.action is Action.KEEP_REPLICAS and new.kind == "service"
    if keeps and old.live_task.scaling.most and not new.capabilities.keeps_routing:
        risks.append(_gap(old.live_task))
    if old.live_task.scaling.most and not new.task.scaling.most:
        risks.append(f"outage: no {noun(new.task)} is left")
    elif plan.action is Action.REPLACE_REPLICAS and new.options.max_unavailable:
        if not change.makes_room:
            risks.append("max_unavailable has no effect on SkyPilot: wait is False")
        elif old.live_task.scaling.most and change.is_known and not least_ready(old.live_task, new):
            risks.append(f"outage: max_unavailable lets every {noun(new.task)} go at once")
    replaces_workers = new.kind == "pool" and plan.action is Action.REPLACE_REPLICAS
    if replaces_workers and not new.capabilities.drains_workers:
        risks.append("SkyPilot won't let running jobs finish before it replaces their workers")
    return risks


def _on_an_api_server(old: State, new: Desired) -> list[str]:
    if "volumes" not in new.task.document or portability.has_same_volumes(old.live_task, new.task):
        return []
    return [
        "SkyPilot looks volumes up only in a create, so after a change to `volumes` or "
        "`resources` a separate controller may fail to launch. A new `name` replaces the "
        f"{new.kind} instead"
    ]


def _gap(live: tasks.Task) -> str:
    """Warn of the outage if the load balancer syncs between an update and the next probes."""
    window = max(0, _SYNC_SECONDS - live.probe.interval_seconds)
    return (
        "possible outage: through an API server, an update that keeps replicas is timed to land "
        f"in a window of {window:g} s. If it misses, the endpoint can be down for {_SYNC_SECONDS} "
        "s. A shorter endpoint_probe_interval_seconds widens the window for later updates; ssh:// "
        "and grpc:// rule the outage out"
    )


def caveats(change: Transition) -> list[str]:
    """Warnings about the task itself, which a create gets too."""
    new = change.new
    found = list(new.task.warnings)
    if "controller" in new.unknown:
        return found
    if why := task_files.kept_out_by_credentials(new):
        found.append(f"the files go as mounts, since {why}. A .skyignore can leave them out")
    idle = portability.idle_on_one_machine(new.task) + (["workspace"] if new.workspace else [])
    if idle and not new.capabilities.provisions:
        found.append(f"no effect on the local controller: {', '.join(idle)}")
    if new.task.blank_secrets and not new.unknown:
        found.append(
            f"no value for the secrets {', '.join(new.task.blank_secrets)}: pass them in "
            "`secrets`, unless a plugin of the server supplies them"
        )
    return found


def least_ready(before: tasks.Task, new: Desired) -> int:
    had, has = before.scaling.least, new.task.scaling.least
    return sizes.least_ready(had, has, new.options.max_unavailable)
