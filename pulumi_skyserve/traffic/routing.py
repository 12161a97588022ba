"""One service's replicas, and connecting a request to one of them."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path

from pulumi_skyserve import events, log_writer
from pulumi_skyserve.redaction.redactor import Redactor
from pulumi_skyserve.traffic import backends, counts, messages
from pulumi_skyserve.traffic.backends import Backend, Upstream
from pulumi_skyserve.traffic.capacity import Capacity
from pulumi_skyserve.traffic.http import heads

_ATTEMPTS = 3
#: A request waits this long for the daemon to sort out who listens on a replica's port.
_PORT_TAKEN_SECONDS = 10
_PAUSE_SECONDS = 0.05


class Routing:
    def __init__(
        self, route: messages.Route, capacity: Capacity, report: Callable[[messages.Report], None]
    ) -> None:
        self.rotation = backends.Rotation(route.least_load)
        self.stream_timeout_seconds = route.stream_timeout_seconds
        self.requests = counts.RequestWindow()
        self.counts = counts.Counts()
        self.log = log_writer.Writer(Path(route.log), self._redact)
        #: True once the service is closing, after which no client's connection is kept alive.
        self.closing = False
        self._route, self._capacity, self._report = route, capacity, report
        self._redactor, self._redactor_secrets = Redactor(()), list[str]()
        #: The backends by replica id: those in the rotation, and those that are still draining.
        self._backends: dict[int, Backend] = {}
        self._changed = asyncio.Event()
        #: The number of requests that are waiting for a first replica.
        self._waiting = 0
        self._demand: messages.Demand | None = None
        self.set_route(route)

    def set_route(self, route: messages.Route) -> None:
        self._route = route
        for target in route.targets:
            backend = self._backends.setdefault(target.replica_id, Backend(target, self._capacity))
            if not target.sockets and target.port == backend.target.port:
                target.sockets = backend.target.sockets  # A new daemon has not looked these up yet.
            backend.target = target
        self.rotation.backends = [self._backends[target.replica_id] for target in route.targets]
        self._changed.set()
        self._changed = asyncio.Event()

    async def drained(self, replica_id: int) -> None:
        backend = self._backends.get(replica_id)
        while backend and backend.active:
            await asyncio.sleep(_PAUSE_SECONDS)

    def record(
        self, request: heads.Request, status: int, seconds: float, backend: Backend | None
    ) -> None:
        self.counts.add_request(request.method, status, seconds)
        if backend:
            backend.is_failing = status >= 500
        where = f"replica {backend.target.replica_id}" if backend else "no replica"
        path = heads.printable(request.path)
        self.log.write(f"{request.method} {path} {status} {seconds:.3f}s {where}")

    def report_demand(self, always: bool = False) -> None:
        is_open = any(backend.active for backend in self._backends.values())
        requests = self.requests.count(time.monotonic()) or int(is_open)  # A long stream is load.
        demand = messages.Demand(self._route.port, requests, self._waiting > 0)
        if always or demand != self._demand:
            self._demand = demand
            self._report(demand)

    def expire(self, now: float) -> None:
        for replica_id, backend in list(self._backends.items()):
            left = not backend.active and backend not in self.rotation.backends
            backend.expire(float("inf") if left else now)
            if left:
                del self._backends[replica_id]

    async def connect(self, backend: Backend | None) -> Upstream | None:
        """Connect to `backend`, or else to another. The connection is counted as active."""
        if backend not in self.rotation.backends:
            await self._wait_for_replica()
            backend = self.rotation.choose()
        deadline = time.monotonic() + _PORT_TAKEN_SECONDS
        while True:
            tried: list[Backend] = []
            port_taken = False
            while backend and len(tried) < _ATTEMPTS:
                backend.active += 1
                upstream = None
                try:
                    upstream = await backend.connect()
                    return upstream
                except (OSError, asyncio.TimeoutError) as error:
                    port_taken |= isinstance(error, backends.PortTakenError)
                    self._report_suspect(backend)
                finally:
                    if not upstream:
                        backend.active -= 1
                tried.append(backend)
                backend = self.rotation.choose(tried)
            if not port_taken or time.monotonic() > deadline:
                return None
            await asyncio.sleep(_PAUSE_SECONDS)
            backend = self.rotation.choose()

    async def _wait_for_replica(self) -> None:
        """If the service scales from zero, wait for a replica, up to the stream timeout."""
        deadline = time.monotonic() + self.stream_timeout_seconds
        if not self._awaits_replica():
            return
        self._waiting += 1
        try:
            self.report_demand()
            while self._awaits_replica() and time.monotonic() < deadline:
                await events.wait(self._changed, deadline - time.monotonic())
        finally:
            self._waiting -= 1

    def _awaits_replica(self) -> bool:
        return self._route.scales_from_zero and not self.rotation.backends

    def _redact(self, text: str) -> str:
        """Redact log text. This runs in the log's thread, since a redactor can be slow to build."""
        if (secrets := self._route.secrets) != self._redactor_secrets:
            self._redactor, self._redactor_secrets = Redactor(secrets), secrets
        return self._redactor.text(text)

    def _report_suspect(self, backend: Backend) -> None:
        if time.monotonic() - backend.suspected_at > _PAUSE_SECONDS:
            backend.suspected_at = time.monotonic()
            self._report(messages.Suspect(self._route.port, backend.target.replica_id))
