"""Removing a service or pool, and waiting until it is gone."""

import contextlib
from collections.abc import Iterable

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.errors import (
    ControllerError,
    NeverStartedError,
    NotDeliveredError,
    RefusedError,
    TransientError,
)
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import conditions, watching
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model import names, statuses
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot

#: A service that has not begun to shut down by then is asked again.
_START_SECONDS = 60
_ASKS = 3
#: A short `timeout_seconds`, meant to fail rollouts early, still leaves a teardown this long.
_LEAST_SECONDS = 30


def remove(
    ctx: Context, controller: Controller, live: Snapshot, purge: bool, timeout: float | None = None
) -> None:
    """Return once the service is seen to be gone. `purge` is used only where nothing else works."""
    _refuse_lookalikes(controller, live)
    limit = max(timeout, _LEAST_SECONDS) if timeout else controller.capabilities.teardown_seconds
    message, stuck = "", live
    for _ in range(_ASKS):
        beyond_help = (
            stuck.status in statuses.SERVICE_BROKEN and not controller.capabilities.removes_broken
        )
        if not beyond_help and stuck.status != statuses.SHUTTING_DOWN:
            ctx.check_cancelled()
            message = _ask(controller, live, purge)
        if not beyond_help:
            left = _await_gone(ctx, controller, live, limit)
            if left is None:
                _warn_of_unrecorded_launches(ctx, controller, stuck)
                return
            stuck = left
        if _is_ending(stuck):
            break
    if purge and _is_ending(stuck):
        ctx.check_cancelled()
        message = controller.terminate(live.name, live.kind, purge=True)
        ctx.report.warn(
            f"Purged {live.name!r}, which was {stuck.status}. That erases records and stops "
            "nothing, so its machines may still run, and bill"
            f"{_clusters(stuck.name, stuck.replicas)}. {message}"
        )
        left = _await_gone(ctx, controller, live, _LEAST_SECONDS, through_failure=True)
        if left is None:
            return
        stuck = left
    said = f" The controller said: {message.strip()}" if message.strip() else ""
    waited_in_full = limit >= controller.capabilities.teardown_seconds
    if not _is_ending(stuck):
        said += " Its teardown has not begun. Run this again."
    elif stuck.status == statuses.SHUTTING_DOWN and not waited_in_full:
        said += " Its teardown goes on. Run this again, or raise `timeout_seconds`."
    elif not purge:
        said += (
            " To erase its records, set `purge=True` and run `pulumi up` first, or run "
            f"`pulumi-skyserve down {live.name} --purge`; then look for machines that it left."
        )
    raise SkyServeError(
        f"The {live.kind} {live.name!r} is still on {controller.address}, as {stuck.status}, with "
        f"{len(stuck.replicas)} {conditions.noun(stuck)} rows.{said}"
    )


def neighbours(controller: Controller, kind: tasks.Kind) -> list[Snapshot]:
    """List the services and pools whose names could be confused with one of this kind.

    The other kind matters only on the same machine, where it answers whenever this kind does.
    """
    found: list[Snapshot] = []
    if controller.capabilities.exact_names:
        return found
    with contextlib.suppress(NeverStartedError):
        found += controller.status(kind)
    try:
        found += controller.status("pool" if kind == "service" else "service")
    except (TransientError, RefusedError):
        # These errors concern the whole address, not just the other kind's machine.
        raise
    except ControllerError:
        pass
    return found


def _is_ending(seen: Snapshot) -> bool:
    """Whether a plain teardown has nothing more to do here. Only then can `purge` help."""
    return seen.status in statuses.PAST_SERVING


def _refuse_lookalikes(controller: Controller, live: Snapshot) -> None:
    for other in neighbours(controller, live.kind):
        if other.name != live.name and names.down_matches(live.name, other.name):
            raise SkyServeError(
                f"SkyPilot's teardown of {live.name!r} would also take {other.name!r}: it ignores "
                f"case, and reads `_` as any character. Nothing was removed. Remove {other.name!r} "
                "first, or move it to another name."
            )


def _ask(controller: Controller, live: Snapshot, purge: bool) -> str:
    try:
        return controller.terminate(live.name, live.kind)
    except RefusedError:
        if not purge:
            raise
        return controller.terminate(live.name, live.kind, purge=True)
    except NotDeliveredError:
        raise
    except ControllerError as error:  # It may have worked, and a lagging status can't show that.
        seen = controller.find(live.name, live.kind)
        if (
            seen
            and seen.status != statuses.SHUTTING_DOWN
            and not controller.capabilities.lag_seconds
        ):
            raise
        return str(error)


def _await_gone(
    ctx: Context,
    controller: Controller,
    live: Snapshot,
    limit: float,
    through_failure: bool = False,
) -> Snapshot | None:
    """Return None once the service is gone, or its last snapshot if waiting can't help."""
    started, seen = ctx.now(), None
    for seen in watching.Watch(ctx, controller, live.name, live.kind).until(started + limit):
        if seen is None or seen.hash != live.hash:
            ctx.report.progress("gone")
            return None
        if seen.status in statuses.SERVICE_BROKEN and not through_failure:
            break
        if seen.status != statuses.SHUTTING_DOWN and ctx.now() - started > _START_SECONDS:
            break
        left = len(seen.replicas)
        ctx.report.progress(
            f"shutting down: {left} {conditions.noun(seen)}{'s' * (left != 1)} left"
        )
    return seen


def _warn_of_unrecorded_launches(ctx: Context, controller: Controller, last: Snapshot) -> None:
    """Warn of launches in progress. SkyPilot's teardown ends only clusters it has recorded."""
    rows = [r for r in last.replicas if r.status == statuses.PROVISIONING and not r.launched_at]
    if rows and controller.capabilities.provisions:
        ctx.report.warn(
            f"{last.name!r} was removed just as a launch began, which SkyPilot doesn't cancel. "
            f"Its machines may still start, and bill{_clusters(last.name, rows)}."
        )


def _clusters(name: str, rows: Iterable[ReplicaRow]) -> str:
    clusters = ", ".join(f"{name}-{row.replica_id}" for row in rows)
    return f": look for the clusters {clusters}" if clusters else ""
