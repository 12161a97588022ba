"""What an operation is handed: where to report, how to connect, and the time."""

import dataclasses
import threading
import time
from collections.abc import Callable
from typing import Protocol

from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.lifecycle.errors import CancelledError
from pulumi_skyserve.model.address import Address


class Reporter(Protocol):
    def progress(self, text: str) -> None:
        """A line that the next one replaces."""

    def info(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...


def _shared(address: Address) -> Controller:
    from pulumi_skyserve.client import connect

    return connect.shared(address)


@dataclasses.dataclass(frozen=True)
class Context:
    report: Reporter
    connect: Callable[[Address], Controller] = _shared
    now: Callable[[], float] = time.monotonic
    sleep: Callable[[float], None] = time.sleep
    #: Set to interrupt any wait.
    cancelled: threading.Event = dataclasses.field(default_factory=threading.Event)

    def check_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise CancelledError
