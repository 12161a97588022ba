"""The load balancer's process, seen from the daemon, which starts it and keeps it running."""

import asyncio
import contextlib
import logging
import os
import socket
from collections.abc import Callable

import psutil

from pulumi_skyserve import about, events, processes
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.home import Home
from pulumi_skyserve.traffic import messages
from pulumi_skyserve.traffic.counts import Counts
from pulumi_skyserve.traffic.link import Link

_ANSWER_SECONDS = 20
#: A call to the daemon waits no longer than this for a load balancer that is stuck.
_BRIEF_SECONDS = 2
_START_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 10

log = logging.getLogger("controller")


class Balancer:
    """Starts the load balancer, sends it routes, and restarts it when it dies.

    The daemon keeps a copy of each endpoint's listening socket. So during a restart, clients wait
    in the kernel's queue, and no other program can take the port.
    """

    def __init__(self, home: Home) -> None:
        self.listeners: dict[int, socket.socket] = {}
        #: Why the last attempt to start the load balancer failed; empty if it succeeded.
        self.problem = ""
        self._home = home
        self._link: Link | None = None
        self._outdated = self._stopped = False
        #: The process behind each link: the current one, and any old one that is still draining.
        self._processes: dict[Link, psutil.Process] = {}
        self._routes: dict[int, messages.Route] = {}
        self._on_report: dict[int, Callable[[messages.Report], None]] = {}
        #: How many routes were sent, and how many of them are known to be in effect.
        self._sent = self._synced = 0
        self._needed = asyncio.Event()
        self._starting = asyncio.Lock()
        #: This is clear from when the load balancer is found missing until a start has been tried.
        self._tried = asyncio.Event()

    @property
    def pids(self) -> list[int]:
        """The pids of the running load balancers, with the current one last."""
        return [self._processes[link].pid for link in self._links()]

    async def find(self) -> None:
        """Attach to a load balancer that is already running, if any, and get its sockets."""
        connection = socket.socket(socket.AF_UNIX)
        if connection.connect_ex(str(self._home.balancer_socket)):
            connection.close()
            return
        link = Link(connection, self._on_message)
        reply = await link.call(messages.Attach(), _ANSWER_SECONDS)
        if not reply and not link.closed.is_set():
            link.close()
            raise SkyServeError(
                f"the load balancer does not answer. Its pid is in {self._home.log}; "
                "end it, and try again."
            )
        with contextlib.suppress(psutil.NoSuchProcess):
            if isinstance(reply, messages.Attached):
                self._processes = {each: self._processes[each] for each in self._links()}
                self._processes[link] = psutil.Process(reply.pid)
                self._link, self._outdated = link, reply.version != about.VERSION
                self.problem = ""
                self._needed.set()
                self._tried.set()
                while link.listeners:
                    port, listener = link.listeners.popitem()
                    if self.listeners.setdefault(port, listener) is not listener:
                        listener.close()
                for route in self._routes.values():
                    link.share(self.listeners[route.port])
                    link.send(route)

    async def keep_running(self) -> None:
        """Once there is a service, replace a load balancer that dies or is of another version."""
        await self._needed.wait()
        pause = 0.1
        while True:
            if self._link and self._outdated:
                await self._link.call(messages.Retire(), _ANSWER_SECONDS)
            elif self._link:
                pause = 0.1
                await self._link.closed.wait()
            self._link = None
            self._tried.clear()
            for port in self.listeners.keys() - self._on_report.keys():
                self.listeners.pop(port).close()  # Its service is damaged, so nobody would answer.
            try:
                await asyncio.shield(self._start())
            except Exception as error:  # This loop must go on, as nothing else starts one.
                self.problem = f"the load balancer did not start: {str(error).rstrip('.')}"
                log.error("%s", self.problem)
            self._tried.set()
            if not self._link:
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def serve(self, listener: socket.socket, on_report: Callable[[messages.Report], None]) -> None:
        """Register a service's socket. Its clients are accepted once `route` is called."""
        port = listener.getsockname()[1]
        self.listeners[port], self._on_report[port] = listener, on_report
        self._needed.set()

    def route(self, route: messages.Route) -> None:
        before = self._routes.get(route.port)
        if route == before or route.port not in self.listeners:
            return
        self._routes[route.port] = route
        self._sent += 1
        if self._link and not before:
            self._link.share(self.listeners[route.port])
        for link in self._links():
            link.send(route)

    async def sync(self) -> None:
        """Return when every route so far is in effect."""
        if (sent := self._sent) > self._synced:
            await events.wait(self._tried, _START_SECONDS)
            await self._ask(messages.Sync(), _BRIEF_SECONDS)
            self._synced = max(self._synced, sent)

    async def drained(self, port: int, replica_id: int, seconds: float) -> None:
        await self._ask(messages.Drain(port, replica_id), seconds)

    async def flush_log(self, port: int) -> None:
        await self._ask(messages.Flush(port), _BRIEF_SECONDS)

    async def measure(self) -> dict[int, Counts]:
        reply = await self._link.call(messages.Measure(), _BRIEF_SECONDS) if self._link else None
        return reply.counts if isinstance(reply, messages.Measured) else {}

    async def close(self, port: int) -> None:
        """Stop listening on a port, and give the requests in flight a few seconds to finish."""
        self._forget(port)
        await self._ask(messages.Close(port), _ANSWER_SECONDS)

    async def close_unclaimed(self, port: int) -> None:
        """Close a port, unless it belongs to a service that the daemon runs."""
        if port not in self._on_report:
            await self.close(port)

    async def stop(self) -> None:
        """Stop every load balancer, and wait for it. Cancel `keep_running` before calling this."""
        self._stopped = True
        async with self._starting:
            for port in list(self.listeners):
                self._forget(port)
            for link in self._links():
                link.send(messages.Stop())
            for link, process in self._processes.items():
                await events.wait(link.closed, _ANSWER_SECONDS)
                with contextlib.suppress(psutil.Error):
                    process.kill()  # It has nothing left to do, or it is stuck.
                while processes.running(process):
                    await asyncio.sleep(0.005)

    async def _start(self) -> None:
        async with self._starting:
            if self._stopped:
                return
            await self.find()
            if not self._link and not self._home.deleted():
                # The thread gets a copy, since `report_started` changes the environment.
                home, env = self._home, dict(os.environ)
                arguments = ("pulumi_skyserve.traffic", [str(home.root)], home.log, env)
                await asyncio.to_thread(processes.start_daemon, *arguments)
                await self.find()
                self._outdated = False  # The installed package may be newer than this daemon.

    def _links(self) -> list[Link]:
        return [link for link in self._processes if not link.closed.is_set()]

    async def _ask(self, command: messages.Command, seconds: float) -> None:
        await asyncio.gather(*(link.call(command, seconds) for link in self._links()))

    def _on_message(self, link: Link, report: messages.Message) -> None:
        if link is not self._link or not isinstance(report, messages.Report):
            return
        if on_report := self._on_report.get(report.port):
            on_report(report)

    def _forget(self, port: int) -> None:
        self._routes.pop(port, None)
        self._on_report.pop(port, None)
        if listener := self.listeners.pop(port, None):
            listener.close()
