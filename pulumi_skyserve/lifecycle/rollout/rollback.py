"""Going back after a failed update. SkyServe has no rollback, so the old task is a new version."""

import dataclasses

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import CancelledError, RolloutError
from pulumi_skyserve.lifecycle.plan import decision
from pulumi_skyserve.lifecycle.rollout import run
from pulumi_skyserve.model.submission import Mode, Submission

_STILL_LIVE = (
    "The controller keeps the new version, and Pulumi's state the old one. "
    "Fix or revert the program, then run `pulumi up --refresh`."
)


def recover(
    ctx: Context,
    controller: Controller,
    failure: RolloutError,
    *,
    new: Desired,
    failed: run.Attempt,
    old: Desired | None,
    mode: Mode,
) -> RolloutError:
    """Roll back to `old` if that is wanted and possible. Return the error that fails the run."""
    if not failure.reversible:
        return RolloutError(f"{failure}\nRun `pulumi up --refresh` to go on from what is live.")
    if new.rollout.on_failure == "keep":
        return RolloutError(
            f"{failure}\nThere was no rollback: on_failure is 'keep'. {_STILL_LIVE}"
        )
    if old is None or not decision.can_roll_back(old.task, controller.abilities):
        cause = "the earlier version's files are gone" if old else "no earlier task is known"
        return RolloutError(f"{failure}\nThere was no rollback: {cause}. {_STILL_LIVE}")
    ctx.report.progress("rolling back")
    try:
        version = _restore(ctx, controller, new, failed, old, mode)
    except CancelledError:
        return RolloutError(f"{failure}\nThe rollback was interrupted. Run `pulumi up --refresh`.")
    except SkyServeError as error:
        return RolloutError(
            f"{failure}\nThe rollback failed too: {error}\n"
            "Look at `pulumi-skyserve status`, then run `pulumi up --refresh`."
        )
    if older := _older_secrets(old, new):
        ctx.report.warn(f"The rollback restored the older value of {', '.join(older)}.")
    return RolloutError(
        f"{failure}\nRolled back: the earlier task serves again, as version {version}. "
        "The change is still pending."
    )


def _restore(
    ctx: Context,
    controller: Controller,
    new: Desired,
    failed: run.Attempt,
    old: Desired,
    mode: Mode,
) -> int:
    live = controller.find(new.name, new.kind)
    if live is None or (live.hash, live.version) != (failed.goal.hash, failed.goal.version):
        raise RolloutError("someone else changed the service meanwhile.")
    # The certificate can't have changed, so it is the one thing that the checkout still has.
    tls = {key: source for key, source in new.sources.items() if key[0] == "service"}
    content = run.submission(dataclasses.replace(new, sources=tls), "", "").content
    held = live.stored.mark
    sent = Submission(old.task, run.mark(old, held.owner, held.token), content)
    # Its own deadline: the one that just ran out may have been set short for a quick failure.
    options = dataclasses.replace(old.rollout, checks=(), settle_seconds=0, timeout_seconds=None)
    target = dataclasses.replace(old, rollout=options, sources=tls)
    attempt = run.advance(ctx, controller, live, sent, mode)
    run.finish(ctx, controller, target, attempt)
    return attempt.goal.version


def _older_secrets(old: Desired, new: Desired) -> list[str]:
    before, after = old.task.document, new.task.document
    keys = [*tasks.secret_keys(before), *old.hidden]
    differing = [k for k in keys if tasks.value_at(before, k) != tasks.value_at(after, k)]
    return list(dict.fromkeys(".".join(key) for key in differing))
