"""The agent's task that keeps the usage records. Trouble with them never stops the routing."""

import asyncio
import collections
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from concurrent import futures

from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway.agent import machines
from pulumi_skyserve.gateway.agent.routing import Routing
from pulumi_skyserve.gateway.folder import Folder
from pulumi_skyserve.gateway.records import Stored
from pulumi_skyserve.gateway.usage import ingest, store

_TICK_SECONDS, _RETRY_SECONDS = 1, 10
#: How often the controllers are asked, unless the routes or their replicas change.
_STATUS_SECONDS = 20


async def run(routing: Routing) -> None:
    await asyncio.gather(_keep(_record_requests, routing), _keep(_record_replicas, routing))


async def _keep(
    work: Callable[[Routing, store.Store, futures.Executor], Awaitable[None]], routing: Routing
) -> None:
    thread, logged = futures.ThreadPoolExecutor(1), ""
    while True:
        try:
            with store.opened(routing.folder.usage) as records:
                await work(routing, records, thread)
        except Exception as error:
            if str(error) != logged:
                logged = str(error)
                logging.error("%s", logged, exc_info=not isinstance(error, SkyServeError))
        await asyncio.sleep(_RETRY_SECONDS)


async def _record_requests(
    routing: Routing, records: store.Store, thread: futures.Executor
) -> None:
    while True:
        work = thread.submit(_read_log, routing.folder, records)
        has_more, needs_log = await asyncio.wrap_future(work)
        if needs_log:
            with contextlib.suppress(ControllerError):  # The next Envoy makes one as it starts.
                await routing.admin.reopen_logs()
        await asyncio.sleep(0 if has_more else _TICK_SECONDS)


def _read_log(folder: Folder, records: store.Store) -> tuple[bool, bool]:
    has_more = ingest.step(records, folder.access_log)
    with records.transaction():
        records.prune(int(time.time()))
    return has_more, ingest.rotate(records, folder.access_log)


async def _record_replicas(
    routing: Routing, records: store.Store, thread: futures.Executor
) -> None:
    readers: dict[str, machines.Reader] = {}
    asked_at, asked_about = 0.0, None
    try:
        while True:
            services = dict(routing.services)
            if services != asked_about or time.monotonic() > asked_at + _STATUS_SECONDS:
                asked_at, asked_about = time.monotonic(), services
                await asyncio.wrap_future(thread.submit(_ask, routing.stored, readers, records))
            await asyncio.sleep(_TICK_SECONDS)
    finally:
        for reader in readers.values():
            thread.submit(reader.close)


def _ask(stored: Stored, readers: dict[str, machines.Reader], records: store.Store) -> None:
    by_controller = collections.defaultdict(list)
    for entry in stored.routes.values():
        by_controller[entry.route.controller].append(entry.route)
    for controller in readers.keys() - by_controller.keys():
        readers.pop(controller).close()
    with records.transaction():
        records.follow_only({entry.route.service_id for entry in stored.routes.values()})
    for controller, routes in by_controller.items():
        reader = readers.setdefault(controller, machines.Reader(controller))
        found = reader.running(routes, stored.settings.credentials.get(controller, ""))
        with records.transaction():
            for service_id, running in found.items():
                records.add_running(service_id, running, int(time.time()))
