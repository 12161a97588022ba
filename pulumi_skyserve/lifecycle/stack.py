"""What a run knows of its stack, and of the other resources in it."""

import threading
from collections.abc import Callable
from typing import Protocol


class Stack(Protocol):
    """The stack that a resource is in."""

    @property
    def label(self) -> str:
        """The stack's name as it appears in the owner of each of its resources."""

    @property
    def backend(self) -> str:
        """Where its state is kept, or "" if that is unknown. Finding out takes time."""

    def recorded(self) -> set[str] | None:
        """The names of the services and pools in its state, or None if that can't be read."""

    def holds(self, word: str) -> bool:
        """Whether a service or pool in its state has this token or hash."""

    def times_interrupted(self, owner: str) -> int:
        """How many of this resource's creates in earlier runs Pulumi never saw the end of."""

    def deletes_unreachable(self) -> bool:
        """The config `skyserve:delete_unreachable`."""


class Siblings:
    """The names of the services that this run's resources have, or are about to make."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._grown = threading.Condition()
        #: How many services and pools the program declares, if known, and the owners seen so far.
        self.declared = 0
        self._arrived: set[str] = set()
        self._deferred: list[tuple[set[str], Callable[[], None]]] = []

    def defer(self, suspects: set[str], verdict: Callable[[], None]) -> None:
        with self._grown:
            self._deferred.append((suspects, verdict))

    def arrive(self, owner: str) -> None:
        """Count a resource, and run the deferred orphan checks that need wait no longer."""
        with self._grown:
            self._arrived.add(owner)
            to_come = max(0, self.declared - len(self._arrived))
            due = [each for each in self._deferred if len(each[0] - self._names) > to_come]
            self._deferred = [each for each in self._deferred if each not in due]
        for _, verdict in due:
            verdict()

    def add(self, name: str) -> None:
        with self._grown:
            self._names.add(name)
            self._grown.notify_all()

    def lacks(self, names: set[str], wait_seconds: float = 0) -> set[str]:
        """Return the `names` that are still unseen once none is added for `wait_seconds`."""
        with self._grown:
            while (unmet := names - self._names) and self._grown.wait(wait_seconds):
                pass
            return unmet
