"""Looking at a service again and again, until a caller has seen enough."""

import contextlib
import dataclasses
from collections.abc import Iterator

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot

#: How long a controller may fail to answer before a wait gives up on it.
_SILENCE_SECONDS = 120
_LOG_LINES = 20
_LOG_LINE_LENGTH = 400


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
        """Return the service, or None if it is gone. A short silence is sat out."""
        give_up = min(deadline, self.ctx.now() + _SILENCE_SECONDS)
        while True:
            self.ctx.check_cancelled()
            try:
                return self.controller.find(self.name, self.kind)
            except ControllerError as error:
                if self.ctx.now() >= give_up:
                    raise
                self.ctx.report.progress(f"still waiting: {error}")
                self.ctx.sleep(1)

    def pause(self, seen: Snapshot | None, latest: float) -> None:
        """Wait for a change, but for a second at most, so that a cancellation is noticed."""
        seconds = max(0, min(1, latest - self.ctx.now()))
        if seen is None:
            self.ctx.sleep(seconds)
            return
        with contextlib.suppress(ControllerError):  # The next look will tell.
            self.controller.wait_for_change(seen, seconds)


def log_tail(controller: Controller, seen: Snapshot | None, row: ReplicaRow | None) -> str:
    """The end of a replica's log, as a paragraph to add to an error."""
    if seen is None or row is None:
        return ""
    try:
        text = "".join(controller.logs(seen, "replica", row.replica_id, tail=_LOG_LINES))
    except ControllerError as error:
        return f"\nIts log could not be read: {error}"
    lines = [line[:_LOG_LINE_LENGTH] for line in text.splitlines()[-_LOG_LINES:]]
    if not lines:
        return "\nIts log is empty."
    return f"\nThe log of replica {row.replica_id} ends:" + "".join(f"\n  | {x}" for x in lines)
