"""The daemon's side of a service's endpoint: it sends the load balancer the service's route."""

import socket
from collections.abc import Callable, Iterable

from pulumi_skyserve.controller.process.balancer import Balancer
from pulumi_skyserve.controller.store.folder import ServiceFolder
from pulumi_skyserve.controller.store.stored_version import Version
from pulumi_skyserve.task import Task
from pulumi_skyserve.traffic import messages


class Endpoint:
    def __init__(
        self,
        balancer: Balancer,
        listener: socket.socket,
        files: ServiceFolder,
        on_report: Callable[[messages.Report], None],
    ) -> None:
        self.port: int = listener.getsockname()[1]
        self._balancer, self._files = balancer, files
        self._closed = False
        balancer.serve(listener, on_report)

    def route(
        self,
        version: Version,
        targets: Iterable[messages.Target],
        secrets: Iterable[str],
    ) -> None:
        task, scaling = version.task, version.scaling
        can_be_zero = scaling.min_replicas == 0 < scaling.max_replicas
        route = messages.Route(
            port=self.port,
            least_load=task.load_balancing_policy != "round_robin",
            stream_timeout_seconds=task.stream_timeout_seconds,
            tls=tls_files(task, self._files),
            log=str(self._files.log("load_balancer")),
            secrets=sorted(secrets),
            targets=list(targets),
            scales_from_zero=can_be_zero and not version.blocked_reason,
        )
        if not self._closed:  # The port may be another service's by now.
            self._balancer.route(route)

    async def drained(self, replica_id: int, seconds: float) -> None:
        if not self._closed:
            await self._balancer.drained(self.port, replica_id, seconds)

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            await self._balancer.close(self.port)


def tls_files(task: Task, files: ServiceFolder) -> tuple[str, str] | None:
    if task.tls is None:
        return None
    return str(files.content(task.tls.certfile)), str(files.content(task.tls.keyfile))
