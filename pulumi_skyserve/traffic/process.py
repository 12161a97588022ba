"""The load balancer's process: its start, the daemon's commands, and its shutdown."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
import time
from collections.abc import Awaitable

import uvloop

from pulumi_skyserve import about, events, processes
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.home import Home
from pulumi_skyserve.traffic import daemon_restart, messages, tls
from pulumi_skyserve.traffic.capacity import Capacity
from pulumi_skyserve.traffic.endpoint import Endpoint
from pulumi_skyserve.traffic.link import Link
from pulumi_skyserve.traffic.routing import Routing

#: How long requests in flight may take when a service is removed, or the load balancer stops.
CLOSE_SECONDS = 5
#: After `Retire`, an idle client gets this long to send a last request, whose reply closes it.
_RETIRED_IDLE_SECONDS = 5
#: A load balancer exits if no daemon has attached to it within this time.
_UNCLAIMED_SECONDS = 10
#: How long to wait for an earlier load balancer to give up its lock.
_HANDOVER_SECONDS = 10
_CLOSED_AT_ONCE = 64

log = logging.getLogger("balancer")


def main(home: Home) -> int:
    os.umask(0o077)
    logging.basicConfig(format="%(asctime)s load balancer: %(message)s", level="INFO")
    logging.raiseExceptions = False
    capacity = Capacity(processes.raise_file_limit())
    busy = f"another one holds {home.balancer_lock} and does not answer."
    try:
        with contextlib.ExitStack() as exclusive:
            exclusive.enter_context(processes.locked(home.balancer_lock, _HANDOVER_SECONDS, busy))
            uvloop.run(Balancer(home, capacity, exclusive).run())
    except (SkyServeError, OSError) as error:
        processes.report_started(str(error))
        return 1
    return 0


class Balancer:
    def __init__(self, home: Home, capacity: Capacity, exclusive: contextlib.ExitStack) -> None:
        """`exclusive` has the lock and the control socket. Closing it lets a successor start."""
        self._home, self._capacity, self._exclusive = home, capacity, exclusive
        self._endpoints: dict[int, Endpoint] = {}
        self._daemon: Link | None = None
        self._stopping = asyncio.Event()
        self._retired = False

    async def run(self) -> None:
        loop, started = asyncio.get_running_loop(), time.monotonic()
        self._home.balancer_socket.unlink(missing_ok=True)
        control = self._exclusive.enter_context(socket.socket(socket.AF_UNIX))
        control.bind(str(self._home.balancer_socket))
        control.listen()
        control.setblocking(False)
        loop.add_reader(control.fileno(), self._accept_daemon, control)
        self._exclusive.callback(loop.remove_reader, control.fileno())
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._stopping.set)
        log.info("serving, as pid %d", os.getpid())
        processes.report_started()

        while not self._stopping.is_set():
            await events.wait(self._stopping, 1)
            for endpoint in self._endpoints.values():
                endpoint.routing.expire(time.monotonic())
                endpoint.routing.report_demand()
            if not self._daemon and time.monotonic() - started > _UNCLAIMED_SECONDS:
                break
        await asyncio.gather(*(each.close(CLOSE_SECONDS) for each in self._endpoints.values()))

    def _accept_daemon(self, control: socket.socket) -> None:
        with contextlib.suppress(OSError):
            Link(control.accept()[0], self._on_command)

    def _on_command(self, link: Link, command: messages.Message) -> None:
        match command:
            case messages.Attach():
                self._attach(link)
                link.send(messages.Attached(os.getpid(), about.VERSION, call=command.call))
            case messages.Route():
                self._route(link, command)
            case messages.Sync():
                link.send(messages.Done(call=command.call))
            case messages.Measure():
                counts = {port: each.routing.counts for port, each in self._endpoints.items()}
                link.send(messages.Measured(counts, call=command.call))
            case messages.Drain() | messages.Flush() | messages.Close():
                events.spawn(self._answer(link, command, self._start_command(command)))
            case messages.Retire():
                self._retire(link)
                link.send(messages.Done(call=command.call))
            case messages.Stop():
                self._stopping.set()
                link.send(messages.Attached(os.getpid(), about.VERSION, call=command.call))

    def _attach(self, link: Link) -> None:
        self._daemon = link
        for endpoint in self._endpoints.values():
            if not endpoint.routing.closing:
                link.share(endpoint.listener)
        events.spawn(self._watch_daemon(link))

    async def _watch_daemon(self, link: Link) -> None:
        """Restart the daemon when it dies. If its files are gone, shut down too."""
        await link.closed.wait()

        def wanted() -> bool:
            return self._daemon is link and not self._stopping.is_set() and not self._retired

        if not await daemon_restart.restart_daemon(self._home, wanted):
            self._stopping.set()

    def _route(self, link: Link, route: messages.Route) -> None:
        listener = link.listeners.pop(route.port, None)
        endpoint = self._endpoints.get(route.port)
        if endpoint and (self._retired or not endpoint.routing.closing):
            endpoint.routing.set_route(route)
            if listener:  # A new daemon has sent the socket that we already have.
                listener.close()
                endpoint.routing.report_demand(always=True)
        elif listener:
            routing = Routing(route, self._capacity, self._report)
            endpoint = Endpoint(listener, routing, self._capacity, self._make_room)
            self._endpoints[route.port] = endpoint
            events.spawn(self._open(endpoint, route))

    async def _open(self, endpoint: Endpoint, route: messages.Route) -> None:
        try:
            endpoint.open(await asyncio.to_thread(tls.context, *route.tls) if route.tls else None)
            endpoint.routing.log.write(f"listening on port {route.port}")
        except tls.CertificateError as error:
            endpoint.stop_listening()
            self._report(messages.Broken(route.port, str(error)))

    def _start_command(
        self, command: messages.Drain | messages.Flush | messages.Close
    ) -> Awaitable[None] | None:
        if not (endpoint := self._endpoints.get(command.port)):
            return None
        if isinstance(command, messages.Drain):
            return endpoint.routing.drained(command.replica_id)
        if isinstance(command, messages.Flush):
            return endpoint.routing.log.flush()
        self._endpoints.pop(command.port).stop_listening()
        return endpoint.close(CLOSE_SECONDS)

    async def _answer(
        self, link: Link, command: messages.Command, work: Awaitable[None] | None
    ) -> None:
        if work:
            await work
        link.send(messages.Done(call=command.call))

    def _retire(self, link: Link) -> None:
        self._retired = True
        self._exclusive.close()
        endpoints = list(self._endpoints.values())
        for endpoint in endpoints:
            endpoint.stop_listening()

        async def finish() -> None:
            # We also stop if the link closes, since no daemon could then update or stop us.
            while any(each.client_count for each in endpoints) and not link.closed.is_set():
                for endpoint in endpoints:
                    endpoint.close_idle(endpoint.client_count, _RETIRED_IDLE_SECONDS)
                await events.wait(link.closed, 0.2)
            self._stopping.set()

        events.spawn(finish())

    def _make_room(self, crowded: Endpoint) -> None:
        """Close idle clients of a service that is over its share, or else of the largest one."""
        if self._capacity.free <= 0:
            crowded = max(self._endpoints.values(), key=lambda each: each.client_count)
        crowded.close_idle(_CLOSED_AT_ONCE)

    def _report(self, report: messages.Report) -> None:
        if self._daemon:
            self._daemon.send(report)
