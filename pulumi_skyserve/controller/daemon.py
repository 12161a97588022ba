"""The daemon's start, its once-a-second heartbeat, and its shutdown."""

import asyncio
import contextlib
import logging
import logging.handlers
import os
import signal
import time
import urllib.parse
from collections.abc import Callable

import grpc

from pulumi_skyserve import events, log_writer, processes
from pulumi_skyserve.about import VERSION
from pulumi_skyserve.controller.api import grpc_handler
from pulumi_skyserve.controller.api.jobs_api import JobsApi
from pulumi_skyserve.controller.api.local_api import LocalApi
from pulumi_skyserve.controller.api.serve_api import ServeApi
from pulumi_skyserve.controller.reconcile.runtime import Runtime, log
from pulumi_skyserve.controller.reconcile.service_table import ServiceTable
from pulumi_skyserve.controller.store import folder
from pulumi_skyserve.controller.store.database import Store
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.home import Home
from pulumi_skyserve.wire import jobs_pb2, local_pb2, serve_pb2

_HEARTBEAT_SECONDS = 1
#: How long to wait for an earlier daemon that has closed its socket but not yet exited.
_HANDOVER_SECONDS = 30
_ABANDONED_UPLOAD_SECONDS = 3600


def main(home: Home) -> int:
    os.umask(0o077)
    processes.raise_file_limit()
    try:
        home.prepare()
        handler = logging.handlers.RotatingFileHandler(home.log, "a", log_writer.LIMIT_BYTES, 1)
        logging.basicConfig(format="%(asctime)s %(message)s", level="INFO", handlers=[handler])
        logging.raiseExceptions = False
        busy = (
            f"another one holds {home.daemon_lock} and does not answer. "
            f"Its pid is in {home.log}; end it, and try again."
        )
        with processes.locked(home.daemon_lock, _HANDOVER_SECONDS, busy):
            asyncio.run(Daemon(home).run())
    except (SkyServeError, OSError) as error:
        log.error("%s", error)
        processes.report_started(str(error))
        return 1
    return 0


class Daemon:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._stopping = asyncio.Event()
        self._how = local_pb2.ShutdownRequest()
        #: The names of the actions that failed at the last heartbeat.
        self._failing: set[str] = set()

    async def run(self) -> None:
        lock_file = os.open(self._home.daemon_lock, os.O_RDONLY)
        runtime = Runtime(self._home, Store(self._home.database))
        table = ServiceTable(runtime)
        await table.resume()
        balancer_task = events.spawn(runtime.balancer.keep_running())
        local = LocalApi(table, self.stop)
        server = grpc.aio.server(options=[("grpc.max_receive_message_length", 64 << 20)])
        apis = {serve_pb2: ServeApi(table), jobs_pb2: JobsApi(table), local_pb2: local}
        for proto, api in apis.items():
            handler = grpc_handler.handler(proto.DESCRIPTOR, api, runtime)
            server.add_generic_rpc_handlers([handler])
        server.add_insecure_port(f"unix:{urllib.parse.quote(str(self._home.socket))}")
        await server.start()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self.stop, self._how)
        log.info("pulumi-skyserve %s is serving, as pid %d", VERSION, os.getpid())
        processes.report_started()
        events.spawn(asyncio.to_thread(self._remove_abandoned_uploads))

        while not self._stopping.is_set():
            due = time.monotonic() + _HEARTBEAT_SECONDS
            await events.wait(self._stopping, _HEARTBEAT_SECONDS)
            runtime.metrics.lag_seconds.observe(max(0, time.monotonic() - due))
            self._attempt("checking the home", lambda: self._check_home(lock_file))
            self._attempt("sampling", local.sample)
            self._attempt("writing", runtime.persist)  # A full disk may have deferred some writes.
            for service in list(table.services.values()):
                self._attempt(f"the tick of {service.name}", service.tick)

        await server.stop(0.5)
        runtime.stopping = True
        balancer_task.cancel()
        if not self._how.keep_traffic:
            await runtime.balancer.stop()
        await table.close(self._how.stop_replicas)
        await runtime.prober.close()
        if self._how.stop_replicas:
            self._home.unlink()
        log.info("stopped")

    def stop(self, how: local_pb2.ShutdownRequest) -> None:
        self._how = how
        self._stopping.set()

    def _attempt(self, name: str, action: Callable[[], None]) -> None:
        """Run one action of the heartbeat. A failure is logged once, and stops no other action."""
        try:
            action()
            self._failing.discard(name)
        except Exception:
            if name not in self._failing:
                log.exception("A heartbeat failed at %s", name)
            self._failing.add(name)

    def _check_home(self, lock_file: int) -> None:
        if os.fstat(lock_file).st_nlink == 0 and not self._home.database.exists():
            # With our folder deleted, nobody else could stop the replicas.
            self.stop(local_pb2.ShutdownRequest(stop_replicas=True))
        else:
            self._home.link()

    def _remove_abandoned_uploads(self) -> None:
        """Remove the uploads of clients that were killed while they staged files."""
        cutoff = time.time() - _ABANDONED_UPLOAD_SECONDS
        with contextlib.suppress(OSError):
            folder.delete(*(p for p in self._home.incoming.iterdir() if p.stat().st_mtime < cutoff))
