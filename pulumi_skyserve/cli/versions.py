"""The commands that make a version and wait: `apply`, `scale`, `restart` and `rollback`."""

import dataclasses
import uuid

import click

from pulumi_skyserve import task as tasks
from pulumi_skyserve.cli import lookup, task_input, terminal
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import live_files, live_task, manual_changes, manual_rollback
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import INLINE_FILES_KIB, Desired
from pulumi_skyserve.lifecycle.revisions import history
from pulumi_skyserve.model import capabilities, names
from pulumi_skyserve.model.options import ServiceOptions
from pulumi_skyserve.model.snapshot import Snapshot, Stored
from pulumi_skyserve.task import limits
from pulumi_skyserve.task.errors import Problem, report

_COUNT = click.IntRange(0, limits.COUNT)
_timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="How long to wait. Default: the probe's initial delay, plus time to provision.",
)
_room_option = click.option(
    "--max-unavailable",
    type=_COUNT,
    default=0,
    metavar="N",
    help="End up to N old replicas first, to make room in a full quota.",
)


@click.command()
@lookup.name_argument
@task_input.task_options
@click.option(
    "--mode",
    type=click.Choice(["auto", "rolling", "blue_green", "blue-green"]),
    default="auto",
    help="How replicas are replaced.",
)
@_room_option
@_timeout_option
@lookup.scope_options
def apply(
    name: str,
    written: task_input.UncheckedTask,
    mode: str,
    max_unavailable: int,
    timeout: float | None,
    scope: lookup.Scope,
) -> None:
    """Create or update a service or pool from a task file. Pulumi sees this as drift."""
    kind = tasks.kind_of(written.document) or written.parse().kind
    ref = scope.ref(name, kind)
    names.validate(ref.name)
    options = ref.options(
        update_mode=mode.replace("-", "_"), timeout_seconds=timeout, max_unavailable=max_unavailable
    )
    if not live_task.hides_anything(written.document):
        written.parse()  # Report a mistake in the file before contacting a controller.
    with terminal.waiting(timeout) as ctx:
        live = ref.find(kind)
        with ctx.redacting(live.stored.secret_values if live else ()) as quiet:
            task = _task_to_apply(written, live)
            by_default = not ref.placed and not live
            capabilities.refuse_misplaced(task, ref.address, by_default=by_default)
            seen = _roll_out(quiet, ref, live, task, options, written.file)
    _print_result(seen)


@click.command()
@lookup.name_argument
@click.argument("count", type=_COUNT)
@click.option(
    "--max", "most", type=_COUNT, metavar="N", help="The maximum count, if it autoscales."
)
@_timeout_option
@lookup.scope_options
def scale(
    name: str, count: int, most: int | None, timeout: float | None, scope: lookup.Scope
) -> None:
    """Set the replica count, or the minimum if it autoscales. Pulumi sees this as drift."""
    ref = scope.ref(name)
    with terminal.waiting(timeout) as ctx:
        live = ref.require()
        revisions = history.read(live, None, capabilities.of(ref.address))
        task, paused = manual_changes.scaled(live, revisions, count, most)
        if most is None and task.scaling.max_replicas > count:
            ctx.report.info(
                f"it goes on autoscaling, up to {task.scaling.max_replicas}; --max changes that"
            )
        seen = _roll_out(ctx, ref, live, task, ref.options(timeout_seconds=timeout), paused=paused)
    _print_result(seen)


@click.command()
@lookup.name_argument
@_room_option
@_timeout_option
@lookup.scope_options
def restart(name: str, max_unavailable: int, timeout: float | None, scope: lookup.Scope) -> None:
    """Replace every replica, each once a new one is ready. Pulumi sees this as drift."""
    ref = scope.ref(name)
    options = ref.options(timeout_seconds=timeout, max_unavailable=max_unavailable)
    with terminal.waiting(timeout) as ctx:
        live = ref.require()
        task = live_task.restarted(manual_changes.task_of(live), uuid.uuid4().hex)
        seen = _roll_out(ctx, ref, live, task, options)
    _print_result(seen)


@click.command()
@lookup.name_argument
@click.option("--to", metavar="VERSION", help="A revision from `history`, by version or id.")
@task_input.secret_option
@_room_option
@_timeout_option
@lookup.scope_options
def rollback(
    name: str,
    to: str | None,
    secrets: tuple[str, ...],
    max_unavailable: int,
    timeout: float | None,
    scope: lookup.Scope,
) -> None:
    """Go back to the revision before, with today's secrets and counts."""
    ref, given = scope.ref(name), task_input.variables_of("--secret", secrets)
    options = ref.options(timeout_seconds=timeout, max_unavailable=max_unavailable)
    request = manual_rollback.Request(ref.address, to, given, options)
    with terminal.waiting(timeout) as ctx:
        live = ref.require()
        with ctx.redacting({*live.stored.secret_values, *given.values()}) as quiet:
            seen = manual_rollback.roll_back(quiet, live, request, ref.prices)
    _print_result(seen)


def _task_to_apply(written: task_input.UncheckedTask, live: Snapshot | None) -> tasks.Task:
    if live and live.stored.task and live_task.is_unedited(written.document, live):
        return live.stored.task  # Its variables are substituted already; don't do that twice.
    try:
        document, warnings = live_task.restored(written.document, live)
    except Problem as problem:
        raise report(written.file, [problem]) from None
    warnings += written.warnings
    return dataclasses.replace(written, document=document, warnings=warnings).parse()


def _roll_out(
    ctx: Context,
    ref: lookup.ServiceRef,
    live: Snapshot | None,
    task: tasks.Task,
    options: ServiceOptions,
    origin: str = "the live task",
    paused: tasks.Document | None = None,
) -> Snapshot:
    stored = live.stored if live else Stored()
    limit = ref.config.get("inline_files_kib", str(INLINE_FILES_KIB))
    if not limit.isdecimal():
        raise SkyServeError("The config `skyserve:inline_files_kib` must be a whole number.")
    secrets = stored.secret_values | tasks.secret_values(task.document, stored.annotation.hidden)
    with ctx.redacting(secrets) as quiet:
        desired = Desired(
            ref.name,
            ref.address,
            task,
            options=options,
            inline_files_kib=int(limit),
            workspace=ref.workspace if live is None or ref.recorded else "",
        )
        desired = live_files.pin(quiet, desired, origin, live)
        return manual_changes.apply(quiet, live, desired, ref.prices, paused)


def _print_result(seen: Snapshot) -> None:
    at = f" at {seen.endpoint}" if seen.endpoint else ""
    click.echo(f"{seen.name} is {seen.status}, version {seen.version}{at}")
