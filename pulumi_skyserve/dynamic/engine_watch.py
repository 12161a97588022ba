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
    """Return an event that is set when the engine at this address is gone. We then exit."""
    gone = threading.Event()
    host, _, port = engine.rpartition(":")
    if port.isdigit() and _listens(host, int(port)):
        threading.Thread(target=_watch, args=(host, int(port), gone), daemon=True).start()
    return gone


def _watch(host: str, port: int, gone: threading.Event) -> None:
    """A shell script stands between the engine and us, so our parent's id would tell nothing."""
    while _listens(host, port):
        time.sleep(_POLL_SECONDS)
    gone.set()
    time.sleep(_GRACE_SECONDS)
    os._exit(1)


def _listens(host: str, port: int) -> bool:
    """Only a refusal counts as no. Any other failure could be this machine's load."""
    try:
        socket.create_connection((host, port), timeout=5).close()
    except OSError as error:
        return not isinstance(error, ConnectionRefusedError)
    return True
