"""Forwards loopback ports to replicas through their controller, as only it may reach them."""

import socket
import threading
import urllib.parse

from pulumi_skyserve.client.skypilot.ssh import sessions
from pulumi_skyserve.model.address import Address

_LOOPBACK = "127.0.0.1"


class Forwards:
    """Opens each forward on demand, and again if it drops. All end with this process."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._lock = threading.Lock()
        self._open: dict[str, tuple[sessions.Session, int]] = {}

    def url_of(self, endpoint: str) -> str:
        url = urllib.parse.urlsplit(endpoint)
        far_end = url.netloc if url.port else f"{url.netloc}:80"
        with self._lock:
            session, port = self._open.get(far_end, (None, 0))
            if session is None or session.process.poll() is not None:
                if session:
                    self._open.pop(far_end)[0].close()
                _, port = self._open[far_end] = self._start(far_end)
        return url._replace(netloc=f"{_LOOPBACK}:{port}").geturl()

    def close(self) -> None:
        with self._lock:
            while self._open:
                self._open.popitem()[1][0].close()

    def _start(self, far_end: str) -> tuple[sessions.Session, int]:
        with socket.create_server((_LOOPBACK, 0)) as unused:
            port = unused.getsockname()[1]
        options = ["-o", "ExitOnForwardFailure=yes", "-L", f"{_LOOPBACK}:{port}:{far_end}"]
        return sessions.start(self._address, "exec cat >/dev/null", options), port
