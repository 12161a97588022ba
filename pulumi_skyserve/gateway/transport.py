"""Carries a request to a gateway's machine, and its reply back."""

import atexit
import contextlib
import functools
import queue
from collections.abc import Callable

from pulumi_skyserve.client import errors, retrying
from pulumi_skyserve.client.skypilot.ssh import sessions
from pulumi_skyserve.gateway import host as this_host
from pulumi_skyserve.home import Home
from pulumi_skyserve.model.address import Address

#: pip and pipx put a user's commands in ~/.local/bin, which only a login shell has on its PATH.
_SCRIPT = 'PATH="$PATH:$HOME/.local/bin"; exec pulumi-skyserve gateway answer'
_NOT_FOUND = 127
#: By default sshd starts to drop connections when ten are logging in at once.
_SESSIONS = 4
_hosts: dict[Address, "_Ssh"] = {}


def to(host: Address) -> Callable[[bytes], bytes]:
    if host.scheme == "local":
        return functools.partial(this_host.answer, Home.current())
    return _hosts.setdefault(host, _Ssh(host)).send


@atexit.register
def close() -> None:
    """End the idle ssh sessions."""
    while _hosts:
        _hosts.popitem()[1].close()


class _Ssh:
    """A few sessions, each of which answers one request at a time. They open on demand."""

    def __init__(self, host: Address) -> None:
        self._host, self._link = host, retrying.Link()
        self._idle: queue.LifoQueue[sessions.Session | None] = queue.LifoQueue()
        for _ in range(_SESSIONS):
            self._idle.put(None)

    def send(self, line: bytes) -> bytes:
        try:
            return self._link.repeat(lambda _: self._attempt(line))
        except errors.UnreachableError as error:
            text = str(error).replace("the controller at", "the gateway's machine at", 1)
            raise errors.UnreachableError(text) from None

    def close(self) -> None:
        with contextlib.suppress(queue.Empty):
            while True:
                if session := self._idle.get_nowait():
                    session.close()

    def _attempt(self, line: bytes) -> bytes:
        session, reply = self._idle.get(), b""
        try:
            session = session or sessions.start(self._host, _SCRIPT)
            session.send(line)
            while block := session.stdout.read(1 << 16):
                if (reply := reply + block).endswith(b"\n"):
                    self._link.answered = True
                    return reply
            raise self._why_ended(session)
        finally:
            if session and not reply.endswith(b"\n"):
                session.close()
                session = None
            self._idle.put(session)

    def _why_ended(self, session: sessions.Session) -> errors.ControllerError:
        code = session.process.wait()
        if code == sessions.SSH_FAILED or code < 0:
            return session.unreachable()
        if code == _NOT_FOUND:
            return errors.RefusedError(
                f"{self._host} has no `pulumi-skyserve` on its PATH or in ~/.local/bin. Install "
                "this package there, with its extra `gateway`."
            )
        return errors.ControllerError(
            f"`pulumi-skyserve gateway` failed on {self._host}. Check that it is the same release "
            f"as here.\n{session.stderr_tail()}"
        )
