"""Watching a service's status until the caller stops."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import retrying
from pulumi_skyserve.client.errors import ControllerError, RefusedError
from pulumi_skyserve.client.interface import Controller, Polled
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot

Operation = TypeVar("Operation", bound=Callable[..., Any])

#: How long an operation retries transient errors, unless its `timeout_seconds` is less.
_RETRY_SECONDS = 600.0
#: How long a controller may give errors of any other kind before a wait gives up on it.
_SILENCE_SECONDS = 120
#: A controller that can't push changes is polled again after half of the time for which nothing has
#: changed, within these bounds.
_POLL_SECONDS = (1.0, 10.0)
_LOG_LINES = 20
#: A failed launch's log goes on with tracebacks and the teardown, so its cause is further back.
_LAUNCH_LOG_LINES = 1000
_RAISED = re.compile(r"\b\w+(Error|Exception|ByPolicy)\]?:? \S.*")
_LOG_LINE_LENGTH = 400


def with_retries(
    ctx: Context, timeout: float | None = None
) -> contextlib.AbstractContextManager[None]:
    """Make every call in the block retry transient errors, and report that as progress."""
    seconds = min(timeout or _RETRY_SECONDS, _RETRY_SECONDS)
    return retrying.with_retries(
        retrying.RetryPolicy(seconds, ctx.report.progress, ctx.check_cancelled, ctx.now, ctx.sleep)
    )


def retried(
    timeout_of: Callable[[Any], float | None] = lambda subject: None,
) -> Callable[[Operation], Operation]:
    """Run an operation under `with_retries`. `timeout_of` is given its last argument."""

    def decorate(operation: Operation) -> Operation:
        @functools.wraps(operation)
        def run(ctx: Context, *args: Any, **kwargs: Any) -> Any:
            with with_retries(ctx, timeout_of(args[-1])):
                return operation(ctx, *args, **kwargs)

        return cast(Operation, run)

    return decorate


def poll_seconds(unchanged_seconds: float) -> float:
    least, most = _POLL_SECONDS
    return max(least, min(most, unchanged_seconds / 2))


@dataclasses.dataclass
class Watch:
    ctx: Context
    controller: Controller
    name: str
    kind: tasks.Kind
    #: The next poll may wait this long to share a request with another watcher.
    _within: float = 0
    #: How the service was at the last pause, and since when.
    _unchanged: tuple[Snapshot | None, float] | None = None

    def until(self, deadline: float) -> Iterator[Snapshot | None]:
        """Yield the service now, then on each change. The last read is after the deadline."""
        while True:
            seen, looked = self.look(deadline), self.ctx.now()
            yield seen
            if looked >= deadline:
                return
            self.pause(seen, deadline)

    def look(self, deadline: float) -> Snapshot | None:
        """Return the service, or None if it is gone. Errors are retried for a short time."""
        give_up = min(deadline, self.ctx.now() + _SILENCE_SECONDS)
        while True:
            self.ctx.check_cancelled()
            try:
                return self.once()
            except ControllerError as error:
                if self.ctx.now() >= give_up:
                    raise
                self.ctx.report.progress(f"still waiting: {error}")
                self.ctx.sleep(1)

    def once(self) -> Snapshot | None:
        """Read once. A refused read, such as a 401, must not look like a refused change."""
        within, self._within = self._within, 0
        try:
            if within and isinstance(self.controller, Polled):
                return self.controller.poll(self.name, self.kind, within)
            return self.controller.find(self.name, self.kind)
        except RefusedError as error:
            raise ControllerError(str(error)) from None

    def pause(self, seen: Snapshot | None, latest: float) -> None:
        """Delay the next read until there may be a change, but not past `latest`."""
        now = self.ctx.now()
        if isinstance(self.controller, Polled):
            if self._unchanged is None or self._unchanged[0] != seen:
                self._unchanged = (seen, now)
            self._within = max(0, min(poll_seconds(now - self._unchanged[1]), latest - now))
            return
        seconds = max(0, min(1, latest - now))  # No longer, so that a cancellation is noticed.
        if seen is None:
            self.ctx.sleep(seconds)
            return
        with contextlib.suppress(ControllerError):  # The next read will show the error.
            self.controller.wait_for_change(seen, seconds)


def log_tail(
    ctx: Context, controller: Controller, seen: Snapshot | None, row: ReplicaRow | None
) -> str:
    """The end of a replica's log, as a paragraph to add to an error."""
    if seen is None or row is None:
        return ""
    never_launched = row.status == statuses.FAILED_PROVISION
    try:
        tail = _LAUNCH_LOG_LINES if never_launched else _LOG_LINES
        text = "".join(controller.logs(seen, "replica", row.replica_id, tail=tail))
    except ControllerError as error:
        return f"\nIts log could not be read: {error}"
    lines = [line[:_LOG_LINE_LENGTH] for line in ctx.redact(text).splitlines()]
    if not lines:
        return "\nIts log is empty."
    raised = next(filter(None, map(_RAISED.search, lines)), None) if never_launched else None
    cause = f"\nSkyPilot says: {raised[0]}" if raised else ""
    ending = "".join(f"\n  | {line}" for line in lines[-_LOG_LINES:])
    return f"{cause}\nThe log of replica {row.replica_id} ends:{ending}"
