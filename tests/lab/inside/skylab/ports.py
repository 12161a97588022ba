"""Hand out loopback ports from the lab's own block."""

import fcntl
import os
import socket

#: The end of the block is for load balancers, this many for each of the two controllers.
_BALANCERS = 70
_FIRST_BALANCER_PORT = 30001


def find_free_port(start_port):
    """As in SkyPilot, a load balancer gets the first port that nothing has bound yet."""
    if start_port != _FIRST_BALANCER_PORT:
        return take()
    first = _block()[1] - _BALANCERS * (2 if os.environ.get("SKYLAB_API_SERVER") else 1)
    return next(filter(_is_free, range(first, first + _BALANCERS)))


def take():
    """The next free port, in rotation, so that one handed out but not yet bound isn't reused."""
    low, high = _block()
    high -= 2 * _BALANCERS
    with open(os.path.join(os.environ["SKYLAB_ROOT"], "ports"), "ab") as counter:
        fcntl.flock(counter, fcntl.LOCK_EX)
        for _ in range(low, high):
            port = low + os.fstat(counter.fileno()).st_size % (high - low)
            os.write(counter.fileno(), b".")
            if _is_free(port):
                return port
    raise OSError(f"No free port from {low} to {high}.")


def _block():
    return tuple(map(int, os.environ["SKYLAB_PORTS"].split("-")))


def _is_free(port):
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
