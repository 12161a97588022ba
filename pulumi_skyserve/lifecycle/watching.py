"""Looking at a service again and again, until a caller has seen enough."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import retrying
from pulumi_skyserve.client.errors import ControllerError, RefusedError
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot

Operation = TypeVar("Operation", bound=Callable[..., Any])

#: How long an operation waits out a blip, unless its `timeout_seconds` is less.
_PATIENCE_SECONDS = 600.0
#: How long a controller may give errors of any other kind before a wait gives up on it.
_SILENCE_SECONDS = 120
_LOG_LINES = 20
_LOG_LINE_LENGTH = 400


def patiently(
    ctx: Context, timeout: float | None = None
) -> contextlib.AbstractContextManager[None]:
    """Have every call within wait out a blip, and show that as progress."""
    seconds = min(timeout or _PATIENCE_SECONDS, _PATIENCE_SECONDS)
    return retrying.patiently(
        retrying.Patience(seconds, ctx.report.progress, ctx.check_cancelled, ctx.now, ctx.sleep)
    )


def patient(
    timeout_of: Callable[[Any], float | None] = lambda subject: None,
) -> Callable[[Operation], Operation]:
    """Run an operation `patiently`. Its last argument gives its `timeout_seconds`, if any."""

    def decorate(operation: Operation) -> Operation:
        @functools.wraps(operation)
        def run(ctx: Context, *args: Any, **kwargs: Any) -> Any:
            with patiently(ctx, timeout_of(args[-1])):
                return operation(ctx, *args, **kwargs)

        return cast(Operation, run)

    return decorate


@dataclasses.dataclass(frozen=True)
class Watch:
    ctx: Context
    controller: Controller
    name: str
    kind: tasks.Kind

    def until(self, deadline: float) -> Iterator[Snapshot | None]:
        """Yield the service at once, then on each change. The last look is past the deadline."""
        while True:
            seen, looked = self.look(deadline), self.ctx.now()
            yield seen
            if looked >= deadline:
                return
            self.pause(seen, deadline)

    def look(self, deadline: float) -> Snapshot | None:
        """Return the service, or None if it is gone. A short spell of errors is sat out."""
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
        """A look that is refused, as with a 401, must not pass for a refusal of the change."""
        try:
            return self.controller.find(self.name, self.kind)
        except RefusedError as error:
            raise ControllerError(str(error)) from None

    def pause(self, seen: Snapshot | None, latest: float) -> None:
        """Wait for a change, but for a second at most, so that a cancellation is noticed."""
        seconds = max(0, min(1, latest - self.ctx.now()))
        if seen is None:
            self.ctx.sleep(seconds)
            return
        with contextlib.suppress(ControllerError):  # The next look will tell.
            self.controller.wait_for_change(seen, seconds)


def log_tail(
    ctx: Context, controller: Controller, seen: Snapshot | None, row: ReplicaRow | None
) -> str:
    """The end of a replica's log, as a paragraph to add to an error."""
    if seen is None or row is None:
        return ""
    try:
        text = "".join(controller.logs(seen, "replica", row.replica_id, tail=_LOG_LINES))
    except ControllerError as error:
        return f"\nIts log could not be read: {error}"
    lines = [line[:_LOG_LINE_LENGTH] for line in ctx.redact(text).splitlines()[-_LOG_LINES:]]
    if not lines:
        return "\nIts log is empty."
    return f"\nThe log of replica {row.replica_id} ends:" + "".join(f"\n  | {x}" for x in lines)
