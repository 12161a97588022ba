"""Looking at a service again and again, until a caller has seen enough."""

import contextlib
import dataclasses
from collections.abc import Iterator

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot
from pulumi_skyserve.redaction.redactor import Redactor

#: How long a controller may fail to answer before a wait gives up on it.
_SILENCE_SECONDS = 120
_LOG_LINES = 20
_LOG_LINE_LENGTH = 400


@dataclasses.dataclass
class Watch:
    """Yields the service, or None if it is gone: at once, then on each change, until `deadline`.

    The loop's body may move the deadline. The last look is taken at or after it.
    """

    ctx: Context
    controller: Controller
    name: str
    kind: tasks.Kind
    deadline: float
    #: Look again by this time, even if nothing changes.
    alarm: float | None = None

    def __iter__(self) -> Iterator[Snapshot | None]:
        heard = self.ctx.now()
        while True:
            self.ctx.check_cancelled()
            try:
                seen = self.controller.find(self.name, self.kind)
            except ControllerError as error:
                if self.ctx.now() >= min(self.deadline, heard + _SILENCE_SECONDS):
                    raise
                self.ctx.report.progress(f"still waiting: {error}")
                self.ctx.sleep(1)
                continue
            heard = self.ctx.now()
            yield seen
            if heard >= self.deadline:
                return
            self._pause(seen)

    def _pause(self, seen: Snapshot | None) -> None:
        now = self.ctx.now()
        # At most a second, so that a cancellation is noticed.
        seconds = max(0, min(1, self.deadline - now, (self.alarm or self.deadline) - now))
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
    text = Redactor(seen.stored.secret_values).text(text)  # Before a cut could split one.
    lines = [line[:_LOG_LINE_LENGTH] for line in text.splitlines()[-_LOG_LINES:]]
    if not lines:
        return "\nIts log is empty."
    return f"\nThe log of replica {row.replica_id} ends:" + "".join(f"\n  | {x}" for x in lines)
