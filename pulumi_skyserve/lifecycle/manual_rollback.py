"""The `rollback` command: an earlier revision, with today's secrets and counts."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.home import Home
from pulumi_skyserve.lifecycle import manual_changes
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.revisions import content, files, history, masking, targets
from pulumi_skyserve.lifecycle.revisions.history import Revisions
from pulumi_skyserve.lifecycle.rollout import prepare
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.model.options import ServiceOptions
from pulumi_skyserve.model.revision import Revision
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.pricing.prices import Prices
from pulumi_skyserve.task.document import copied, digest
from pulumi_skyserve.task.errors import spell


@dataclasses.dataclass(frozen=True)
class Request:
    controller: Address
    #: The revision's version or id. Without one, the last that was never rolled back from.
    to: str | None = None
    #: Values for secrets, in place of the live ones.
    secrets: Mapping[str, str] = dataclasses.field(default_factory=dict, repr=False)
    options: ServiceOptions = dataclasses.field(default_factory=ServiceOptions)


def roll_back(
    ctx: Context, live: Snapshot, request: Request, prices: Prices | None = None
) -> Snapshot:
    controller, today = ctx.connect(request.controller), manual_changes.task_of(live)
    can = controller.capabilities
    revisions = history.read(live, None, can)
    newest = revisions.pending or revisions.stable
    is_unseen = not (newest and newest.seen) if can.rewrites_annotation else _note(live).exists()
    target = targets.choose(live, revisions, request.to, may_be_interrupted=is_unseen)
    ctx.report.info(f"rolling {live.name!r} back to {targets.label(target)}")

    task = _task(ctx, live, today, revisions, target, request.secrets)
    hidden = tuple(dict.fromkeys([*target.hidden, *live.stored.annotation.hidden]))
    wanted = Desired(live.name, request.controller, task, hidden=hidden, options=request.options)
    try:
        desired = files.find(ctx, live, target, wanted)
    except files.MissingFilesError as error:
        raise SkyServeError(
            f"{error}\nRun this in a checkout of the program, or choose another revision with "
            "--to. Nothing was changed."
        ) from None
    rollout = prepare.update(ctx, controller, live, desired, revisions)
    assert rollout.history.newest is not None
    carried = targets.history_after(live, revisions, target, rollout.history)
    with _noted_until_done(live):
        return manual_changes.run(dataclasses.replace(rollout, history=carried), prices)


def _task(
    ctx: Context,
    live: Snapshot,
    today: tasks.Task,
    revisions: Revisions,
    target: Revision,
    given: Mapping[str, str],
) -> tasks.Task:
    """The target's task, with the secrets and counts that serve today."""
    if target.task is None:
        raise SkyServeError(
            f"The task of {targets.label(target)} was too large to be kept with the service. "
            "`apply` it from its file."
        )
    stable, settings = revisions.stable, today.document
    secrets = masking.secrets_of(today.document, live.stored.annotation.hidden)
    # A value that was secret then may be a plain one now.
    secrets |= {k: v for k, _ in target.secrets if (v := tasks.value_at(settings, k)) is not None}
    if revisions.pending and stable and stable.task:  # An unfinished update changed nothing yet.
        settings = content.with_fixed_of(stable.task, settings)
        served = {key for key, _ in (*stable.secrets, *target.secrets)}
        secrets = {key: value for key, value in secrets.items() if key in served}
    for name, value in given.items():
        is_plain = ("envs", name) in dict(target.secrets)
        secrets = _with_secret(secrets, ("envs" if is_plain else "secrets", name), value)

    document = target.task
    for key in (key for key, _ in target.secrets if key not in secrets):
        if key[0] in ("secrets", "envs") or not content.is_variable(key):
            fix = (
                f"Pass it with `--secret {key[1]}`." if content.is_variable(key) else "Use `apply`."
            )
            raise SkyServeError(
                f"{spell(key)}: {targets.label(target)} needs this secret, and the live task no "
                f"longer has it. {fix} Nothing was changed."
            )
        document = copied(document, {}, key)  # The probe goes without a header that is gone.
    task = tasks.Task(
        content.with_settings_of(
            content.with_variables(masking.unmasked(document, secrets), secrets), settings
        )
    )
    _warn_of_secrets(ctx, task, revisions, target, given)
    return task


def _with_secret(secrets: masking.Secrets, key: tasks.Key, value: str) -> dict[tasks.Key, object]:
    """Set a secret. A header that has its old value, as a bearer token, gets the new one."""
    old = str(secrets.get(key, ""))
    renewed = {
        k: f"{str(v).removesuffix(old)}{value}"
        for k, v in secrets.items()
        if k[0] == "service" and old and str(v).endswith(old)
    }
    return {**secrets, **renewed, key: value}


def _warn_of_secrets(
    ctx: Context, task: tasks.Task, revisions: Revisions, target: Revision, given: Mapping[str, str]
) -> None:
    same = masking.served_with(target, [task])
    if kept := [k for k, _ in target.secrets if k not in same and not content.is_variable(k)]:
        ctx.report.warn(f"{', '.join(map(spell, kept))}: this is secret, so today's value stays")
    if revisions.pending and (stable := revisions.stable):
        same = masking.served_with(stable, [task])
        keys = [k for k, _ in stable.secrets if k not in same and k[0] == "secrets"]
        if names := [key[1] for key in keys if key[1] not in given and key[1] in task.secrets]:
            ctx.report.warn(
                f"the unfinished update changed {', '.join(names)}, and only its value is on the "
                "controller, so that goes out. `--secret` gives another"
            )


def _note(live: Snapshot) -> Path:
    return Home.current().root / "rollbacks" / digest([live.name, live.hash])


@contextlib.contextmanager
def _noted_until_done(live: Snapshot) -> Iterator[None]:
    """An API server can't record that a rollback was seen through, so this machine does."""
    with contextlib.suppress(OSError):
        _note(live).parent.mkdir(parents=True, exist_ok=True)
        _note(live).touch()
    yield
    with contextlib.suppress(OSError):
        _note(live).unlink()
