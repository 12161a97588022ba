"""Handing one version to a controller, exactly once."""

import contextlib
import dataclasses
import urllib.parse
import uuid
from collections.abc import Callable
from pathlib import Path

from pulumi_skyserve import files
from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.errors import ControllerError, RefusedError
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import watching
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import CancelledError, RolloutError
from pulumi_skyserve.model.mark import Mark
from pulumi_skyserve.model.snapshot import Snapshot, Stored
from pulumi_skyserve.model.submission import Mode, Submission
from pulumi_skyserve.redaction import earlier_secrets
from pulumi_skyserve.task.errors import spell


def submission(
    desired: Desired, owner: str, token: str, earlier: Stored | None = None
) -> Submission:
    """Gather the files. They must still be the ones that the plan was made from."""
    content = {}
    for key, source in desired.sources.items():
        if not source.at_hand:
            continue
        tree = files.scan(source.path, Path.cwd())
        if tasks.CONTENT + tree.digest != tasks.value_at(desired.task.document, key):
            raise SkyServeError(
                f"{spell(key)}: {source.path} changed after the plan was made. Run it again; if "
                "something keeps writing there, list that in a .skyignore file."
            )
        content[tree.digest] = tree
    paths = {key: source.path for key, source in desired.sources.items()}
    mark = Mark(owner, token, uuid.uuid4().hex, desired.hidden, paths)
    mark = dataclasses.replace(mark, from_program=bool(desired.owner))
    options = desired.options
    carried = earlier is not None and earlier.carries_files_of(desired.task)
    return Submission(
        desired.task,
        mark,
        content,
        () if options.wait else options.checks,
        options.settle_seconds,
        options.max_unavailable,
        files_inside=carried or (desired.files_inside and desired.files_at_hand),
        earlier=earlier,
        other_secrets=frozenset(desired.secret_values),
    )


def create(ctx: Context, controller: Controller, name: str, sent: Submission) -> Snapshot:
    """Create a service, and return the first sight of it."""
    kind = sent.task.kind
    _once(ctx, controller, name, sent, lambda: controller.create(name, sent))
    seen = watching.Watch(ctx, controller, name, kind).once()
    if seen is None or seen.stored.mark.submission != sent.mark.submission:
        raise RolloutError(f"The {kind} {name!r} was removed or replaced as soon as it was made.")
    port = urllib.parse.urlsplit(seen.endpoint or "").port or 0
    last_open = controller.abilities.last_open_port
    if last_open and port > last_open:
        ctx.report.warn(
            f"The endpoint has port {port}, but SkyPilot opens none past {last_open} in the "
            "controller's firewall. Open it yourself, or run fewer services there."
        )
    return seen


def update(
    ctx: Context, controller: Controller, live: Snapshot, sent: Submission, mode: Mode
) -> int:
    """Make a new version, and return its number."""
    dropped = live.stored.secret_values - sent.secret_values
    earlier = earlier_secrets.remember(live.stored.mark.earlier_secrets, dropped, live.hash)
    sent = dataclasses.replace(sent, mark=dataclasses.replace(sent.mark, earlier_secrets=earlier))
    return _once(ctx, controller, live.name, sent, lambda: controller.update(live, sent, mode))


def _once(
    ctx: Context,
    controller: Controller,
    name: str,
    sent: Submission,
    call: Callable[[], int | None],
) -> int:
    """Return the version that the call made. If its reply is lost, the status tells."""
    ctx.check_cancelled()
    try:
        return call() or 1
    except RefusedError:
        raise
    except ControllerError:
        deadline = ctx.now() + controller.abilities.lag_seconds
        with contextlib.suppress(ControllerError, CancelledError):
            for seen in watching.Watch(ctx, controller, name, sent.task.kind).until(deadline):
                if (
                    seen
                    and seen.stored.task
                    and seen.stored.mark.submission == sent.mark.submission
                ):
                    return seen.version
        raise
