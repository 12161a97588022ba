"""The exporter's HTTP server."""

import asyncio
import contextlib
import dataclasses
import errno
import functools
import logging
import os
import signal
from collections.abc import Callable
from concurrent import futures

from aiohttp import http_exceptions, web
from prometheus_client.metrics_core import Metric

from pulumi_skyserve import events, exposition, processes
from pulumi_skyserve.client import connect
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.metrics import polling
from pulumi_skyserve.metrics.collector import Collector
from pulumi_skyserve.metrics.discovery import Discovery
from pulumi_skyserve.metrics.federation import Federation
from pulumi_skyserve.metrics.settings import GPU_PATH, PATH, TARGETS_PATH, Settings
from pulumi_skyserve.pricing.prices import Prices

Collect = Callable[[float], list[Metric]]

_TIMEOUT_HEADER = "X-Prometheus-Scrape-Timeout-Seconds"
_REFRESH_HEADER = "X-Prometheus-Refresh-Interval-Seconds"
_SCRAPES_AT_ONCE = 32


def serve(settings: Settings, wanted: Callable[[], bool] = lambda: True) -> None:
    """Serve until SIGTERM or SIGINT, or until `wanted` turns false. Logs to stderr."""
    # Only our own logger says more than warnings: httpx would log each source's URL.
    logging.basicConfig(format="%(asctime)s %(message)s")
    polling.log.setLevel(logging.INFO)
    logging.getLogger("aiohttp.server").addFilter(_is_safe_to_log)
    with contextlib.closing(connect.connect(settings.controller, start=False)) as controller:
        federation = Federation(settings.gpu_sources)
        prices = Prices.read(settings.prices)
        collector = Collector(controller, settings.services, prices, settings.gateways)
        discovery = Discovery(controller, settings.services)
        app = web.Application()
        app.router.add_get("/", _index)
        app.router.add_get(PATH, functools.partial(_scrape, collector.collect))
        app.router.add_get(GPU_PATH, functools.partial(_scrape, federation.collect))
        app.router.add_get(TARGETS_PATH, functools.partial(_targets, discovery))
        asyncio.run(_run(app, settings, wanted))


def _is_safe_to_log(record: logging.LogRecord) -> bool:
    """aiohttp would quote a malformed request in full, keys included."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, http_exceptions.HttpProcessingError)


async def _run(app: web.Application, settings: Settings, wanted: Callable[[], bool]) -> None:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    loop.set_default_executor(futures.ThreadPoolExecutor(_SCRAPES_AT_ONCE))
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await _listen(runner, settings)
        bound = dataclasses.replace(settings, port=runner.addresses[0][1])
        polling.log.info("Serving %s for %s, as pid %d.", bound.url, bound.controller, os.getpid())
        processes.report_started()
        while wanted() and not stopping.is_set():
            await events.wait(stopping, 1)
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, settings: Settings) -> None:
    try:
        await web.TCPSite(runner, settings.host, settings.port).start()
    except (OSError, UnicodeError) as error:
        code = getattr(error, "errno", None)
        if code == errno.EADDRINUSE:
            cause = "the port is already in use. Choose another port, or stop what holds it"
        elif code == errno.EACCES:
            cause = "permission was denied. Choose a port above 1023"
        else:
            cause = f"{error}. The host must be an address of this machine"
        raise SkyServeError(f"Can't listen on {settings.listen}: {cause}.") from None


async def _index(_: web.Request) -> web.Response:
    paths = f"{PATH}, {GPU_PATH} and {TARGETS_PATH}"
    return web.Response(text=f"The pulumi-skyserve exporter serves {paths}.\n")


async def _targets(discovery: Discovery, request: web.Request) -> web.Response:
    seconds = _deadline(request.headers.get(_REFRESH_HEADER, ""))
    groups = await asyncio.to_thread(discovery.groups, seconds)
    if groups is None:  # On an error, Prometheus keeps the list that it has.
        return web.Response(status=503, text="The controller has not answered yet.\n")
    return web.json_response(groups)


async def _scrape(collect: Collect, request: web.Request) -> web.Response:
    seconds = _deadline(request.headers.get(_TIMEOUT_HEADER, ""))
    body = await asyncio.to_thread(lambda: exposition.encode(collect(seconds)))
    response = web.Response(body=body, headers={"Content-Type": exposition.CONTENT_TYPE})
    response.enable_compression()
    return response


def _deadline(timeout: str) -> float:
    """Give up before Prometheus does, so that it hears what failed."""
    with contextlib.suppress(ValueError):
        if float(timeout) > 0:
            return min(polling.DEADLINE_SECONDS, 0.8 * float(timeout))
    return polling.DEADLINE_SECONDS
