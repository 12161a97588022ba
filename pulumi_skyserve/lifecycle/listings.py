"""One listing of each controller's services or pools, which a whole run shares.

A listing goes stale. It may be used to show that a service is unchanged, or for a plan or a
warning. Code that writes, deletes or forgets a service must fetch its status again.
"""

import contextlib
import threading
import time
from collections.abc import Callable
from concurrent import futures

from pulumi_skyserve import background
from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import connect
from pulumi_skyserve.client.errors import UnreachableError
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.model.snapshot import Snapshot

Listing = dict[str, Snapshot]
Connect = Callable[[Address], Controller]

#: The total time that all `quick_status` calls of one run may wait.
QUICK_STATUS_SECONDS = 2.0
#: A listing that arrives too late for one `quick_status` call can still serve a later one.
_REQUEST_SECONDS = 20.0


class Listings:
    def __init__(self) -> None:
        self._lock, self._waiting = threading.Lock(), threading.Lock()
        self._taken: dict[tuple[Address, tasks.Kind], futures.Future[Listing]] = {}
        self._quick: dict[tuple[Address, tasks.Kind], futures.Future[Listing]] = {}
        self._seconds_left = QUICK_STATUS_SECONDS

    def take(self, controller: Controller, where: Address, kind: tasks.Kind) -> Listing:
        """Wait for the listing as for any other call. If it failed, every caller gets the error."""
        mine: futures.Future[Listing] = futures.Future()
        with self._lock:
            listing = self._taken.setdefault((where, kind), mine)
        if listing is mine:
            background.fill(mine, lambda: _by_name(controller.status(kind)))
        return listing.result()

    def quick_status(
        self, reach: Connect, where: Address, kind: tasks.Kind, *, patient: bool = False
    ) -> Listing:
        """Return the listing if it comes soon, or else raise. This starts no controller.

        A `patient` caller waits for as long as the request may take.
        """
        with self._lock:
            listing = self._taken.get((where, kind)) or self._quick.get((where, kind))
            if listing is None:
                listing = self._quick[where, kind] = futures.Future()
                call = (listing, lambda: _by_name(_status(reach, where, kind)))
                threading.Thread(target=background.fill, args=call, daemon=True).start()
        if patient:
            futures.wait([listing], _REQUEST_SECONDS)
        elif not listing.done():
            with self._waiting:  # Callers wait in turn, so each second is counted once.
                started = time.monotonic()
                futures.wait([listing], max(0, self._seconds_left))
                self._seconds_left -= time.monotonic() - started
        if not listing.done():
            raise UnreachableError(f"{where} did not answer within {QUICK_STATUS_SECONDS:g} s.")
        return listing.result()


def _status(reach: Connect, where: Address, kind: tasks.Kind) -> list[Snapshot]:
    if where.scheme != "local":
        return reach(where).status(kind, timeout=_REQUEST_SECONDS)
    with contextlib.closing(connect.connect(where, start=False)) as controller:
        return controller.status(kind, timeout=QUICK_STATUS_SECONDS)


def _by_name(found: list[Snapshot]) -> Listing:
    return {seen.name: seen for seen in found}
