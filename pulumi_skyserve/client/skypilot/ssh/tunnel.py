"""An ssh tunnel from a private Unix socket to a controller's skylet."""

import contextlib
import os
import shutil
import tempfile
import threading
import time

from pulumi_skyserve.client import errors
from pulumi_skyserve.client.skypilot.ssh import sessions
from pulumi_skyserve.model.address import SKYLET_PORT, Address

_SLOW_SECONDS = 5
_LONGEST_FOLDER = 60  # A socket's whole path must fit in about 100 bytes.


class Tunnel:
    """A tunnel that is opened on demand, and again if it has dropped.

    The far end runs `cat` on a pipe that only this process has open. However this process ends, the
    pipe closes, `cat` and ssh exit, and the shell around ssh removes the socket.
    """

    def __init__(self, address: Address) -> None:
        self._address = address
        self._lock = threading.RLock()
        self._session: sessions.Session | None = None
        self._folder = ""
        self._failure, self._failure_cached_until = "", 0.0

    def target(self) -> str:
        """A gRPC target. It is a Unix socket, since whoever reaches a skylet can run code there."""
        with self._lock:
            if self._session is None or self._session.process.poll() is not None:
                self.close()
                self._session = self._open_unless_just_failed()
            return f"unix:{self._folder}/skylet"

    def close(self) -> None:
        with self._lock:
            if self._session:
                self._session.close()
                shutil.rmtree(self._folder, ignore_errors=True)
                self._session = None

    def _open_unless_just_failed(self) -> sessions.Session:
        """Open the tunnel. A slow failure is cached, so waiting threads don't all repeat it."""
        began = time.monotonic()
        if began < self._failure_cached_until:
            raise errors.UnreachableError(self._failure)
        try:
            return self._open()
        except errors.UnreachableError as error:
            took = time.monotonic() - began
            if took > _SLOW_SECONDS:
                self._failure, self._failure_cached_until = str(error), began + 2 * took
            raise

    def _open(self) -> sessions.Session:
        port = self._skylet_port()
        parent = tempfile.gettempdir()
        usable = len(os.fsencode(parent)) <= _LONGEST_FOLDER and ":" not in parent
        self._folder = tempfile.mkdtemp(prefix="skyserve-ssh-", dir=parent if usable else "/tmp")
        forward = f"{self._folder}/skylet:127.0.0.1:{port}"
        options = ["-o", "ExitOnForwardFailure=yes", "-L", forward]
        tidying = ["sh", "-c", '"$@"; rm -f "$0/skylet"; rmdir "$0"', self._folder]
        try:
            return sessions.start(self._address, "exec cat >/dev/null", options, tidying)
        except BaseException:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise

    def _skylet_port(self) -> int:
        """The skylet's port. If the usual one is taken, it picks another and saves the number."""
        if self._address.skylet_port != SKYLET_PORT:
            return self._address.skylet_port
        script = 'cat "${SKY_RUNTIME_DIR:-$HOME}/.sky/skylet_port"'
        with contextlib.closing(sessions.start(self._address, script)) as session:
            written = session.stdout.read().strip()
        return int(written) if written.isdigit() else SKYLET_PORT
