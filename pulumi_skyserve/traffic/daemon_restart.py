"""Starting the daemon again after it has died."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Callable

from pulumi_skyserve import processes
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.home import Home

_POLL_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 60

log = logging.getLogger("balancer")


async def restart_daemon(home: Home, wanted: Callable[[], bool]) -> bool:
    """Restart the daemon for as long as `wanted()`. Return False if the home is deleted."""
    pause, due = 1, 0.0
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        if not wanted():
            return True
        if await asyncio.to_thread(home.deleted):
            return False
        if time.monotonic() < due:
            continue
        try:
            await asyncio.to_thread(_start, home, wanted)
        except processes.StartError as error:
            log.error("the controller did not start again: %s", error)
            due, pause = time.monotonic() + pause, min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _start(home: Home, wanted: Callable[[], bool]) -> None:
    with contextlib.ExitStack() as lock:
        try:
            lock.enter_context(processes.locked(home.start_lock, 0))
        except SkyServeError:
            return  # A client is starting, replacing or stopping it.
        if not wanted() or processes.listening(home.socket):
            return
        if not home.database.exists():  # A new daemon would know no service, and close them all.
            raise processes.StartError(f"{home.database} is missing.")
        log.info("the controller has died; starting it again")
        processes.start_daemon("pulumi_skyserve.controller", [str(home.root)], home.log, os.environ)
