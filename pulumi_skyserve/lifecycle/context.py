"""The context of an operation: its reporter, connections, clock and shared run state."""

import contextlib
import dataclasses
import threading
import time
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Protocol

from pulumi_skyserve.client import connect
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.errors import CancelledError
from pulumi_skyserve.lifecycle.gateway_calls import SharedContents
from pulumi_skyserve.lifecycle.listings import Listings
from pulumi_skyserve.lifecycle.stack import Siblings, Stack
from pulumi_skyserve.lifecycle.state import Predecessor
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.pins.lookups import Lookups
from pulumi_skyserve.redaction.redactor import Redactor


class Reporter(Protocol):
    def progress(self, text: str) -> None:
        """Show a line that the next one replaces."""

    def info(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...


@dataclasses.dataclass(frozen=True)
class Run:
    """What the operations of one `pulumi` command share."""

    #: Setting it interrupts every wait, and stops every further write.
    cancelled: threading.Event = dataclasses.field(default_factory=threading.Event)
    #: Set once the run is known to be an `up`. Only a program can tell us; the engine doesn't.
    deploys: threading.Event = dataclasses.field(default_factory=threading.Event)
    #: The token of the resource that took over each service in this run, by the service's hash. It
    #: prevents the final delete of `up --replace`, even if no token reached the controller.
    taken_over: dict[str, str] = dataclasses.field(default_factory=dict)
    #: The URNs that were refreshed and not checked since. Their diff is against the old program.
    refreshed: set[str] = dataclasses.field(default_factory=set)
    #: The last plan printed for each resource, as the engine can ask for one diff twice.
    announced: dict[str, object] = dataclasses.field(default_factory=dict)
    #: The workspace of each service that is being replaced, by its owner and its controller.
    #: The create is told nothing of the old service, and must not take this machine's default.
    workspaces: dict[tuple[str, Address], str] = dataclasses.field(default_factory=dict)
    #: The service that each resource replaces, by its owner, from the plan until the create.
    predecessors: dict[str, Predecessor] = dataclasses.field(default_factory=dict)
    #: The input `pins` of each resource, by its URN, as a replacement's `check` has no old inputs.
    pins: dict[str, str] = dataclasses.field(default_factory=dict)
    lookups: Lookups = dataclasses.field(default_factory=Lookups)
    gateways: SharedContents = dataclasses.field(default_factory=SharedContents)
    listings: Listings = dataclasses.field(default_factory=Listings)
    siblings: Siblings = dataclasses.field(default_factory=Siblings)
    _firsts: dict[Hashable, object] = dataclasses.field(default_factory=dict)

    def is_first(self, occasion: Hashable) -> bool:
        """Return True only to the first caller that passes this key."""
        caller = object()
        return self._firsts.setdefault(occasion, caller) is caller


@dataclasses.dataclass(frozen=True)
class Context:
    report: Reporter
    connect: Callable[[Address], Controller] = connect.shared
    now: Callable[[], float] = time.monotonic
    sleep: Callable[[float], None] = time.sleep
    run: Run = dataclasses.field(default_factory=Run)
    #: None for a manual change, which has no stack.
    stack: Stack | None = None
    #: Redacts external output and replies. Apply it before such text is truncated or reported.
    redact: Callable[[str], str] = str

    def warn_once(self, text: str, about: str = "") -> None:
        if self.run.is_first((text, about)):
            self.report.warn(text)

    def check_cancelled(self) -> None:
        if self.run.cancelled.is_set():
            raise CancelledError

    @contextlib.contextmanager
    def redacting(self, secrets: Iterable[str]) -> Iterator["Context"]:
        """Redact these values from everything that is reported or raised inside the block."""
        redactor = Redactor(secrets)
        try:
            yield dataclasses.replace(
                self,
                report=_Redacted(self.report, redactor.prose),
                redact=lambda text: self.redact(redactor.text(text)),
            )
        except SkyServeError as error:
            error.args = (redactor.prose(str(error)),)
            raise error from None
        except Exception:
            report = redactor.text(traceback.format_exc())
            raise SkyServeError(f"This is a bug in pulumi-skyserve.\n{report}") from None


@dataclasses.dataclass
class _Redacted:
    inner: Reporter
    redact: Callable[[str], str]
    last_progress: str = ""

    def progress(self, text: str) -> None:
        if text != self.last_progress:
            self.last_progress = text
            self.inner.progress(self.redact(text))

    def info(self, text: str) -> None:
        self.inner.info(self.redact(text))

    def warn(self, text: str) -> None:
        self.inner.warn(self.redact(text))
