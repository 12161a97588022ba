"""Sending one version, and waiting until it alone serves."""

import contextlib
import dataclasses
import urllib.parse
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from pulumi_skyserve import files
from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.errors import ControllerError, RefusedError
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import drift, watching
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import RolloutError
from pulumi_skyserve.lifecycle.rollout import conditions
from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.mark import Mark
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.model.submission import Mode, Submission
from pulumi_skyserve.redaction import earlier_secrets
from pulumi_skyserve.task.errors import spell

if TYPE_CHECKING:
    from pulumi_skyserve.lifecycle.rollout.checks import Endpoint

#: A finished rollout waits at least this long for retired replicas to go, but no longer.
_LINGER_SECONDS = 5
_LAST_OPEN_PORT = 30020
_CERTIFICATE = ("service", "tls", "certfile")


@dataclasses.dataclass(frozen=True)
class Attempt:
    """A version that the controller has accepted."""

    goal: conditions.Goal
    #: The controller itself runs this attempt's checks and settling.
    gated: bool


def submission(desired: Desired, owner: str, token: str) -> Submission:
    """Gather the files. They must still be the ones that the plan was made from."""
    content = {}
    for key, source in desired.sources.items():
        tree = files.scan(source.path, Path.cwd())
        if tasks.CONTENT + tree.digest != tasks.value_at(desired.task.document, key):
            raise SkyServeError(
                f"{spell(key)}: {source.path} changed after the plan was made. Run it again; if "
                "something keeps writing there, list that in a .skyignore file."
            )
        content[tree.digest] = tree
    rollout = desired.rollout
    return Submission(
        desired.task, mark(desired, owner, token), content, rollout.checks, rollout.settle_seconds
    )


def mark(desired: Desired, owner: str, token: str) -> Mark:
    paths = {key: source.path for key, source in desired.sources.items()}
    return Mark(owner, token, uuid.uuid4().hex, desired.hidden, paths)


def start(ctx: Context, controller: Controller, name: str, sent: Submission) -> Attempt:
    """Create a service."""
    kind = sent.task.kind
    seen = _send(ctx, controller, name, sent, lambda: controller.create(name, sent))
    seen = seen or controller.find(name, kind)
    if seen is None or seen.stored.mark.submission != sent.mark.submission:
        raise RolloutError(f"The {kind} {name!r} was removed or replaced as soon as it was made.")
    port = urllib.parse.urlsplit(seen.endpoint or "").port or 0
    if controller.abilities.provisions and port > _LAST_OPEN_PORT:
        ctx.report.warn(
            f"The endpoint has port {port}, but SkyPilot opens none past {_LAST_OPEN_PORT} in the "
            "controller's firewall. Open it yourself, or run fewer services there."
        )
    return _attempt(controller, seen.hash, seen.version, sent, frozenset())


def advance(
    ctx: Context, controller: Controller, live: Snapshot, sent: Submission, mode: Mode
) -> Attempt:
    """Make a new version."""
    dropped = live.stored.secret_values - sent.secret_values
    earlier = earlier_secrets.remember(live.stored.mark.earlier_secrets, dropped, live.hash)
    sent = dataclasses.replace(sent, mark=dataclasses.replace(sent.mark, earlier_secrets=earlier))
    numbers: list[int] = []
    found = _send(
        ctx,
        controller,
        live.name,
        sent,
        lambda: numbers.append(controller.update(live, sent, mode)),
    )
    version = found.version if found else numbers[0]
    return _attempt(controller, live.hash, version, sent, conditions.troubled(live))


def resumable(live: Snapshot, task: tasks.Task) -> Attempt | None:
    """The rollout that the controller already has for this task, unless it has failed."""
    if not drift.same_content(live.stored.task, task):
        return None
    goal = conditions.Goal.resuming(live, task)
    return (
        None
        if isinstance(conditions.judge(live, goal), conditions.Failed)
        else Attempt(goal, False)
    )


def finish(ctx: Context, controller: Controller, desired: Desired, attempt: Attempt) -> Snapshot:
    """Wait until the version is done, has settled, and passes its checks. Raises `RolloutError`."""
    seen, count = _await(ctx, controller, desired, attempt)
    if attempt.gated or not count or not seen.endpoint:
        return seen
    checks = desired.rollout.checks
    lagging = controller.abilities.routing_lag_seconds > 0
    if lagging and (fault := _endpoint(ctx, desired, seen).probe(desired.task)) and not checks:
        ctx.report.warn(f"The replicas are ready, but the endpoint isn't, seen from here: {fault}.")
    for check in checks:
        if fault := _endpoint(ctx, desired, seen).check(check):
            raise RolloutError(f"{_label(desired, attempt)} failed a check: {fault}.")
    return seen


def _await(
    ctx: Context, controller: Controller, desired: Desired, attempt: Attempt
) -> tuple[Snapshot, int]:
    hold = _hold_seconds(controller, desired, attempt)
    linger = max(_LINGER_SECONDS, controller.abilities.routing_lag_seconds)
    deadline = ctx.now() + desired.timeout_seconds
    watch = watching.Watch(ctx, controller, desired.name, desired.kind, deadline)
    done_at: float | None = None
    waiting, seen = conditions.Waiting("not seen yet"), None
    for seen in watch:
        outcome = conditions.judge(seen, attempt.goal)
        if isinstance(outcome, conditions.Failed):
            tail = watching.log_tail(controller, seen, outcome.row)
            message = f"{_label(desired, attempt)} failed: {outcome.text}.{tail}"
            raise RolloutError(message, reversible=outcome.reversible)
        if isinstance(outcome, conditions.Waiting):
            ctx.report.progress(outcome.text)
            waiting, done_at, watch.alarm, watch.deadline = outcome, None, None, deadline
            continue
        assert seen is not None
        if done_at is None:
            done_at = ctx.now()
            watch.deadline = max(deadline, done_at + max(hold, linger))
        draining = any(row.status == statuses.SHUTTING_DOWN for row in seen.replicas)
        watch.alarm = done_at + max(hold if outcome.count else 0, linger if draining else 0)
        finished = ctx.now() >= watch.alarm
        stage = "" if finished else ", draining" if draining else ", settling"
        ctx.report.progress(f"version {attempt.goal.version}: {outcome.count} ready{stage}")
        if finished:
            return seen, outcome.count
    raise RolloutError(
        f"{_label(desired, attempt)} was not done within timeout_seconds "
        f"({desired.timeout_seconds:g} s). Last seen: {waiting.text}."
        + watching.log_tail(controller, seen, waiting.row)
    )


def _hold_seconds(controller: Controller, desired: Desired, attempt: Attempt) -> float:
    settle = desired.rollout.settle_seconds
    if attempt.gated or not settle or desired.kind == "pool":
        return 0
    if controller.abilities.checks_before_routing:
        return settle
    # SkyPilot can't show a relapse before its next probe.
    return max(settle, desired.task.probe.interval_seconds + 1)


def _attempt(
    controller: Controller, creation: str, version: int, sent: Submission, excused: frozenset[int]
) -> Attempt:
    goal = conditions.Goal(creation, version, sent.task, excused, must_hold=sent.settle_seconds > 0)
    return Attempt(goal, gated=controller.abilities.checks_before_routing)


def _send(
    ctx: Context, controller: Controller, name: str, sent: Submission, call: Callable[[], None]
) -> Snapshot | None:
    """Make the call once. After a lost reply, return the service if it shows the effect."""
    ctx.check_cancelled()
    try:
        call()
    except RefusedError:
        raise
    except ControllerError:
        deadline = ctx.now() + controller.abilities.routing_lag_seconds
        with contextlib.suppress(ControllerError):
            for seen in watching.Watch(ctx, controller, name, sent.task.kind, deadline):
                if (
                    seen
                    and seen.stored.task
                    and seen.stored.mark.submission == sent.mark.submission
                ):
                    return seen
        raise
    return None


def _endpoint(ctx: Context, desired: Desired, seen: Snapshot) -> "Endpoint":
    from pulumi_skyserve.lifecycle.rollout.checks import Endpoint  # Loads an HTTP library.

    source = desired.sources.get(_CERTIFICATE)
    certificate = Path(source.path).expanduser() if source else None
    patience = min(desired.abilities.routing_lag_seconds, desired.timeout_seconds)
    return Endpoint(ctx, seen.endpoint or "", patience, certificate)


def _label(desired: Desired, attempt: Attempt) -> str:
    return f"Version {attempt.goal.version} of {desired.name!r}"
