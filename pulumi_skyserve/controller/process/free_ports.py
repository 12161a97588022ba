"""Listening on a free port of the loopback interface."""

import contextlib
import random
import socket
from collections.abc import Container

from pulumi_skyserve.controller.errors import RefusalError
from pulumi_skyserve.traffic.listening import LOOPBACK

#: Both lie below the range that the kernel uses for outgoing connections, so that a port stays
#: free during a long `setup`, or while the controller restarts.
FOR_REPLICAS = range(20100, 30000)
FOR_BALANCERS = range(30100, 32768)


def bind(port: int) -> socket.socket:
    return socket.create_server((LOOPBACK, port), backlog=1024)


def bind_any(candidates: range, promised: Container[int] = ()) -> socket.socket:
    """Listen on a free port. `promised` has those that replicas were given but haven't bound."""
    for port in random.sample(candidates, 200):
        if port not in promised:
            with contextlib.suppress(OSError):
                return bind(port)
    raise RefusalError(f"No port is free from {candidates.start} to {candidates.stop - 1}.")
