"""Handing one version to a controller, exactly once."""

import contextlib
import dataclasses
import uuid
from collections.abc import Callable, Iterator

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.errors import ControllerError, HalfAppliedError, RefusedError
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import check_keys, watching
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import CancelledError, RolloutError
from pulumi_skyserve.lifecycle.ownership import backends
from pulumi_skyserve.lifecycle.plan import decision
from pulumi_skyserve.lifecycle.revisions import files as revision_files
from pulumi_skyserve.model import effects
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.model.snapshot import Snapshot, Stored
from pulumi_skyserve.model.submission import Mode, Submission
from pulumi_skyserve.redaction import earlier_secrets
from pulumi_skyserve.task.errors import spell

_FORGETS_VERSIONS = (
    "Up to 0.14.1, SkyPilot can't recover a service that has been updated. If the API server or a "
    "high-availability controller restarts it, it launches replicas without end, and none serves. "
    "Only a replacement mends that, so upgrade SkyPilot if yours restarts services."
)


def submission(
    desired: Desired, owner: str, token: str, earlier: Stored | None = None, history: str = ""
) -> Submission:
    """Gather the files. They must still be the ones that the plan was made from."""
    content = {}
    for key, source in desired.sources.items():
        if not source.at_hand:
            continue
        tree = source.scan()
        if tasks.CONTENT + tree.digest != tasks.value_at(desired.task.document, key):
            raise SkyServeError(
                f"{spell(key)}: {source.path} changed after the plan was made. Run it again; if "
                "something keeps writing there, list that in a .skyignore file."
            )
        content[tree.digest] = tree
    paths = {key: source.path for key, source in desired.sources.items()}
    annotation = dataclasses.replace(
        desired.annotation(owner, token),
        submission=uuid.uuid4().hex,
        paths=paths,
        from_program=bool(desired.owner),
        workspace=desired.workspace,
        history=history,
    )
    annotation = dataclasses.replace(annotation, earlier_secrets=check_keys.fingerprints(desired))
    revision_files.remember(desired)
    options = desired.options
    carried = earlier is not None and earlier.carries_files_of(desired.task)
    return Submission(
        desired.task,
        annotation,
        content,
        () if options.wait else options.checks,
        options.settle_seconds,
        options.max_unavailable,
        files_inside=carried or (desired.files_inside and desired.files_at_hand),
        earlier=earlier,
        other_secrets=frozenset(desired.secret_values),
    )


def create(ctx: Context, controller: Controller, name: str, sent: Submission) -> Snapshot:
    """Create a service, and return its first snapshot."""
    kind = sent.task.kind
    sent = dataclasses.replace(sent, annotation=backends.recording(ctx, sent.annotation))
    sent = _validated(ctx, controller, sent)
    _once(ctx, controller, name, sent, lambda: controller.create(name, sent))
    seen = watching.Watch(ctx, controller, name, kind).once()
    if seen is None or seen.stored.annotation.submission != sent.annotation.submission:
        raise RolloutError(f"The {kind} {name!r} was removed or replaced as soon as it was made.")
    if is_behind_firewall(controller, seen):
        ctx.report.warn(
            f"The endpoint has port {seen.port}, but SkyPilot opens none past "
            f"{controller.capabilities.last_open_port} in the controller's firewall. Open it "
            "yourself, or run fewer services there."
        )
    if seen.stored.altered:
        ctx.report.info(f"the server's policy has changed {', '.join(seen.stored.altered)}")
    if seen.stored.annotation_lost:
        ctx.report.warn(
            "The server's admin policy builds each task anew, which drops the ownership "
            "annotation. "
            "What an interrupted update leaves will count as drift, which only `--refresh` "
            "repairs. Ask for a policy that changes the task that it is given."
        )
    return seen


def is_behind_firewall(controller: Controller, seen: Snapshot) -> bool:
    last_open = controller.capabilities.last_open_port
    return bool(last_open and seen.port and seen.port > last_open)


def validate(ctx: Context, controller: Controller, desired: Desired) -> None:
    """Raise if the controller can tell that this new service would fail to launch."""
    annotation = Annotation(desired.owner, hidden=desired.hidden, workspace=desired.workspace)
    _validated(ctx, controller, Submission(desired.task, annotation))


def update(
    ctx: Context,
    controller: Controller,
    live: Snapshot,
    sent: Submission,
    mode: Mode,
    is_rollback: bool = False,
) -> int:
    """Make a new version, and return its number."""
    current, was = live.stored.annotation, live.stored.task
    if was:
        decision.refuse_autoscaler_change(was, Desired(live.name, controller.address, sent.task))
    dropped = live.stored.secret_values - sent.secret_values
    earlier = earlier_secrets.remember(current.earlier_secrets, dropped, live.hash)
    earlier = earlier_secrets.joined(sent.annotation.earlier_secrets, earlier)
    workspace = current.workspace or sent.annotation.workspace
    annotation = dataclasses.replace(sent.annotation, earlier_secrets=earlier, workspace=workspace)
    sent = dataclasses.replace(sent, annotation=backends.recording(ctx, annotation, current))
    # Skip validation for a rollback or a change of count, so that it can't block them.
    if not is_rollback and not (was and effects.same_replicas(was, sent.task)):
        with _nothing_sent():
            controller.validate(sent)
    if live.version == 1 and controller.forgets_versions():
        ctx.warn_once(_FORGETS_VERSIONS)
    return _once(ctx, controller, live.name, sent, lambda: controller.update(live, sent, mode))


def _validated(ctx: Context, controller: Controller, sent: Submission) -> Submission:
    """Choose a new service's workspace, and have the server validate its first version."""
    with _nothing_sent():
        inherited = ctx.run.workspaces.get((sent.annotation.owner, controller.address))
        workspace = sent.annotation.workspace or inherited or controller.default_workspace()
        sent = dataclasses.replace(
            sent, annotation=dataclasses.replace(sent.annotation, workspace=workspace)
        )
        controller.validate(sent)
    return sent


@contextlib.contextmanager
def _nothing_sent() -> Iterator[None]:
    try:
        yield
    except ControllerError as error:
        raise RefusedError(f"{error}\nNothing was sent.") from None


def _once(
    ctx: Context,
    controller: Controller,
    name: str,
    sent: Submission,
    call: Callable[[], int | None],
) -> int:
    """Return the version that the call made. If its reply is lost, find it in the status."""
    ctx.check_cancelled()
    try:
        return call() or 1
    except (RefusedError, HalfAppliedError):
        raise
    except ControllerError:
        deadline = ctx.now() + controller.capabilities.lag_seconds
        with contextlib.suppress(ControllerError, CancelledError):
            for seen in watching.Watch(ctx, controller, name, sent.task.kind).until(deadline):
                if (
                    seen
                    and seen.stored.task
                    and seen.stored.annotation.submission == sent.annotation.submission
                ):
                    return seen.version
        raise
