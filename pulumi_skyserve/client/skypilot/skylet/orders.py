"""An order is one piece of work for `remote.py`, which runs on a controller's machine."""

import abc
import inspect
import json
from collections.abc import Generator, Iterable
from typing import IO, Any

from pulumi_skyserve.client import errors
from pulumi_skyserve.client.skypilot import remote

Order = dict[str, Any]


class OrderExecutor(abc.ABC):
    @abc.abstractmethod
    def upload(self, stage: str, archive: IO[bytes]) -> Order:
        """Upload an archive. Return the fields to add to the order that will unpack it."""

    @abc.abstractmethod
    def run(self, order: Order) -> None:
        """Carry out an order that prints nothing, and wait for its end."""

    @abc.abstractmethod
    def stream(self, order: Order, secrets: Iterable[str]) -> Generator[str, None, None]:
        """Yield an order's output in pieces of any size. Closing the generator ends the order."""


def program(order: Order) -> str:
    """Python source that carries out the order. Its values travel as JSON, never as code."""
    return f"{inspect.getsource(remote)}\nmain(json.loads({json.dumps(order)!r}))\n"


def failure(label: str, output: str) -> errors.ControllerError:
    """The error for a program that did not succeed, from what it printed."""
    if remote.REFUSED in output:
        reason = output.rpartition(remote.REFUSED)[2].partition("\n")[0]
        return errors.RefusedError(f"The controller at {label} changed nothing: {reason}")
    reason = output.rpartition(remote.GREETING)[2].rpartition(remote.FAILED)[2].strip()
    return errors.ControllerError(f"A command failed on the controller at {label}: {reason}")
