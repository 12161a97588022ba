"""Finding a gateway's processes. Each holds a lock on its pid file for as long as it lives."""

import contextlib
import fcntl
import os
from pathlib import Path

import psutil

from pulumi_skyserve import home, processes
from pulumi_skyserve.errors import SkyServeError

_STOP_SECONDS = 15


def lock(path: Path) -> int:
    """Wait for the file's lock, and return the descriptor that holds it. The file is emptied."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    os.ftruncate(descriptor, 0)
    return descriptor


def take(path: Path) -> int:
    """Make this process the file's holder, once the present one has ended."""
    descriptor = lock(path)
    os.write(descriptor, b"%d\n" % os.getpid())
    return descriptor


def holder(path: Path) -> psutil.Process | None:
    with contextlib.suppress(FileNotFoundError, ValueError, psutil.Error), open(path) as file:
        process = psutil.Process(int(file.read()))
        if home.is_locked(file):
            # For an instant, a new holder's file has the old pid, which may be anyone's by now.
            is_ours = any("gateway" in word for word in process.cmdline())
            return process if is_ours else None
    return None


def end(path: Path) -> None:
    """End the file's holder, if it has one, and wait until it has gone."""
    if (process := holder(path)) is None:
        return
    for send in (process.terminate, process.kill):
        with contextlib.suppress(psutil.NoSuchProcess):
            send()
        if not processes.running(process) or processes.wait_for_exit(process.pid, _STOP_SECONDS):
            return
    raise SkyServeError(
        f"A gateway's process (pid {process.pid}) can't be stopped. End it by hand."
    )
