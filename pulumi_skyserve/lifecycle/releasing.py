"""Taking the owner off a service, so that another stack can adopt or import it."""

import contextlib
import dataclasses
from pathlib import Path

from pulumi_skyserve import files
from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired, Source
from pulumi_skyserve.lifecycle.ownership import annotate
from pulumi_skyserve.lifecycle.revisions import history
from pulumi_skyserve.lifecycle.rollout import loop, prepare
from pulumi_skyserve.lifecycle.rollout.steps import send
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.model.snapshot import Snapshot


def release(ctx: Context, controller: Controller, live: Snapshot) -> None:
    annotation, task = live.stored.annotation, live.stored.task
    if task is None or live.stored.hold:
        raise SkyServeError(f"{live.name!r} is in the middle of an update. Release it after that.")
    if controller.capabilities.rewrites_annotation:
        annotate.rewrite(ctx, controller, live, Annotation(hidden=annotation.hidden))
        return
    # On this controller only a new version can change the annotation, so resend the same task.
    sources = {
        key: Source(path, at_hand=_has_files(path, task, key))
        for key, path in annotation.paths.items()
    }
    desired = Desired(
        live.name, controller.address, task, sources=sources, hidden=annotation.hidden
    )
    with ctx.redacting(desired.secret_values) as quiet:
        revisions = history.read(live, None, controller.capabilities)
        rollout = prepare.update(quiet, controller, live, desired, revisions)
        rollout = dataclasses.replace(rollout, owner="", token="")
        loop.roll_out(rollout, send.Update("rolling", live.stored)).result()


def _has_files(path: str, task: tasks.Task, key: tasks.Key) -> bool:
    """Whether the path, relative to the current folder, has exactly the task's files."""
    with contextlib.suppress(tasks.TaskError):
        digest = files.scan(path, Path.cwd()).digest
        return bool(tasks.CONTENT + digest == tasks.value_at(task.document, key))
    return False
