"""Runs the user's own `ssh`, with their config, so that it can neither prompt nor outlive us."""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from typing import IO

from pulumi_skyserve.client import errors
from pulumi_skyserve.model.address import Address

#: The status with which ssh reports its own failures.
SSH_FAILED = 255

_CONNECT_SECONDS = 20
_STARTED = "pulumi-skyserve-started"
_OPTIONS = (
    "BatchMode=yes",
    f"ConnectTimeout={_CONNECT_SECONDS}",
    "ServerAliveInterval=15",
    "ServerAliveCountMax=3",
    # A shared master connection would keep a forward, and our pipes, open after we exit.
    "ControlMaster=no",
    "ControlPath=none",
    "RemoteCommand=none",
    "ForwardAgent=no",
)


class Session:
    """One running ssh. Its remote command is expected to end when its stdin does."""

    def __init__(self, address: Address, command: Sequence[str]) -> None:
        self._address = address
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `close`
        try:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                bufsize=0,
                start_new_session=True,  # It then has no terminal to prompt on or get Ctrl-C from.
            )
        except OSError as error:
            self._stderr.close()
            raise errors.UnreachableError(
                f"Can't run `ssh` to reach {address}: {error.strerror}."
            ) from None
        assert self.process.stdin and self.process.stdout
        self.stdin: IO[bytes] = self.process.stdin
        self.stdout: IO[bytes] = self.process.stdout

    def send(self, data: bytes) -> bool:
        """Write to the remote command, and say whether it is still reading."""
        view = memoryview(data)
        with contextlib.suppress(BrokenPipeError):
            while view:
                view = view[self.stdin.write(view) :]
        return not view

    def await_start(self) -> None:
        """Skip whatever login scripts print, up to the line that says that our script runs."""
        timer = threading.Timer(3 * _CONNECT_SECONDS, self.kill)
        timer.daemon = True
        timer.start()
        try:
            if not any(line.endswith(f"{_STARTED}\n".encode()) for line in self.stdout):
                raise self.unreachable()
        finally:
            timer.cancel()

    def stderr_tail(self) -> str:
        size = os.fstat(self._stderr.fileno()).st_size
        text = os.pread(self._stderr.fileno(), 2000, max(0, size - 2000))
        return text.decode(errors="replace").strip()

    def unreachable(self) -> errors.TransientError:
        return errors.TransientError(
            f"ssh could not reach the controller at {self._address}: "
            f"{self.stderr_tail() or 'no answer'}\n"
            f"Check that `ssh {self._address.host} true` works without a prompt."
        )

    def kill(self) -> None:
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.stdin.close()
        self.stdout.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        self.kill()
        self.process.wait()
        self._stderr.close()


def start(
    address: Address,
    script: str,
    options: Sequence[str] = ("-o", "ClearAllForwardings=yes"),
    wrapper: Sequence[str] = (),
) -> Session:
    """Start an `sh` script on the host, whatever its login shell. `wrapper` is put before `ssh`."""
    settings = [word for option in _OPTIONS for word in ("-o", option)]
    remote = shlex.join(["sh", "-c", f"echo {_STARTED}; {script}"])
    command = [*wrapper, "ssh", "-T", *settings, *options, *_destination(address), remote]
    session = Session(address, command)
    try:
        session.await_start()
    except BaseException:
        session.close()
        raise
    return session


def real_host(address: Address) -> str:
    """The real host name that the user's ssh config gives for this alias, formatted for a URL."""
    with contextlib.closing(Session(address, ["ssh", "-G", *_destination(address)])) as ssh:
        for line in ssh.stdout.read().decode(errors="replace").splitlines():
            key, _, value = line.partition(" ")
            if key == "hostname":
                return f"[{value}]" if ":" in value else value
        raise ssh.unreachable()


def _destination(address: Address) -> list[str]:
    if address.host.startswith("-") or (address.user or "").startswith("-"):
        raise errors.RefusedError("An ssh host or user can't start with `-`.")
    port = ["-p", str(address.port)] if address.port else []
    user = ["-l", address.user] if address.user else []
    return [*port, *user, "--", address.host]
