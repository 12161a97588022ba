"""Noticing that Pulumi's engine has died, which the SDK's dynamic provider process outlives.

Left alone, that process would go on to roll back or remove a service that a later run now owns.
"""

import os
import socket
import threading
import time

_POLL_SECONDS = 0.25
#: The calls in flight get this long to withdraw what they have asked of a controller.
_GRACE_SECONDS = 5


def start(engine: str) -> threading.Event:
    """Return an event that is set when the engine is gone. This process exits soon after."""
    gone = threading.Event()
    host, _, port = engine.rpartition(":")
    if port.isdigit() and _listens(host, int(port)):
        threading.Thread(target=_watch, args=(host, int(port), gone), daemon=True).start()
    return gone


def _watch(host: str, port: int, gone: threading.Event) -> None:
    """Poll the engine's port. Our parent is a shell script, so its pid would tell us nothing.

    A SIGINT to this process ends only the SDK's main thread, and no `Cancel` can arrive after that.
    """
    while threading.main_thread().is_alive() and _listens(host, port):
        time.sleep(_POLL_SECONDS)
    gone.set()
    time.sleep(_GRACE_SECONDS)
    os._exit(1)


def _listens(host: str, port: int) -> bool:
    """Whether the port is open. Only a refusal means no, as load can cause other failures."""
    try:
        socket.create_connection((host, port), timeout=5).close()
    except OSError as error:
        return not isinstance(error, ConnectionRefusedError)
    return True
