"""An ssh tunnel from a private Unix socket to a controller's skylet."""

import contextlib
import dataclasses
import os
import shutil
import tempfile
import threading
import time

from pulumi_skyserve.client import errors
from pulumi_skyserve.client.skypilot.ssh import sessions
from pulumi_skyserve.model.address import SKYLET_PORT, Address

_READY = "pulumi-skyserve-tunnel"
_OPEN_SECONDS = 3 * sessions.CONNECT_SECONDS
_SLOW_SECONDS = 5
_LONGEST_FOLDER = 60  # A socket's whole path must fit in about 100 bytes.


@dataclasses.dataclass(frozen=True)
class _Open:
    session: sessions.Session
    folder: str


class Tunnel:
    """Opened on demand, and again if it has dropped.

    The far end runs `cat` on a pipe that only this process holds. However this process ends, the
    pipe closes, `cat` and ssh exit, and the shell around ssh removes the socket.
    """

    def __init__(self, address: Address) -> None:
        self._address = address
        self._lock = threading.Lock()
        self._open: _Open | None = None
        self._failure, self._failure_holds_until = "", 0.0

    def target(self) -> str:
        """A gRPC target. It is no TCP port, since whoever reaches a skylet can run code there."""
        with self._lock:
            if self._open and self._open.session.process.poll() is not None:
                self._close()
            if self._open is None:
                self._open = self._dig_unless_just_failed()
            return f"unix:{self._open.folder}/skylet"

    def close(self) -> None:
        with self._lock:
            self._close()

    def _close(self) -> None:
        if self._open:
            self._open.session.close()
            shutil.rmtree(self._open.folder, ignore_errors=True)
            self._open = None

    def _dig_unless_just_failed(self) -> _Open:
        """A failure stands for as long as it took, or every waiting thread would sit through it."""
        began = time.monotonic()
        if began < self._failure_holds_until:
            raise errors.UnreachableError(self._failure)
        try:
            return self._dig()
        except errors.UnreachableError as error:
            took = time.monotonic() - began
            if took > _SLOW_SECONDS:
                self._failure, self._failure_holds_until = str(error), began + 2 * took
            raise

    def _dig(self) -> _Open:
        port = self._skylet_port()
        parent = tempfile.gettempdir()
        usable = len(os.fsencode(parent)) <= _LONGEST_FOLDER and ":" not in parent
        folder = tempfile.mkdtemp(prefix="skyserve-ssh-", dir=parent if usable else "/tmp")
        with contextlib.ExitStack() as undo:
            undo.callback(shutil.rmtree, folder, ignore_errors=True)
            forward = ["-o", "ExitOnForwardFailure=yes", "-L", f"{folder}/skylet:127.0.0.1:{port}"]
            ssh = sessions.command(self._address, f"echo {_READY}; exec cat >/dev/null", forward)
            tidying = ["sh", "-c", '"$@"; rm -f "$0/skylet"; rmdir "$0"', folder]
            session = sessions.Session(self._address, [*tidying, *ssh])
            undo.callback(session.close)
            if not session.await_line(f"{_READY}\n".encode(), _OPEN_SECONDS):
                raise session.unreachable()
            undo.pop_all()
        return _Open(session, folder)

    def _skylet_port(self) -> int:
        """A skylet that finds its usual port taken picks another, and writes it down."""
        if self._address.skylet_port != SKYLET_PORT:
            return self._address.skylet_port
        script = f'echo {_READY}; cat "${{SKY_RUNTIME_DIR:-$HOME}}/.sky/skylet_port"'
        with sessions.session(self._address, script) as session:
            if not session.await_line(f"{_READY}\n".encode(), _OPEN_SECONDS):
                raise session.unreachable()
            written = session.stdout.read().strip()
        return int(written) if written.isdigit() else SKYLET_PORT
