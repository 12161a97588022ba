"""Running on a controller's machine over ssh. The program and its input travel on stdin."""

import codecs
import contextlib
import functools
import threading
from collections.abc import Generator, Iterable, Iterator
from typing import IO

from pulumi_skyserve.client import errors
from pulumi_skyserve.client.skypilot.skylet import orders
from pulumi_skyserve.client.skypilot.ssh import sessions
from pulumi_skyserve.model.address import Address

_STARTED = "pulumi-skyserve-started"
_START_SECONDS = 3 * sessions.CONNECT_SECONDS
_BLOCK = 1 << 16
#: By default sshd starts to drop connections when ten are logging in at once.
_LOGINS_AT_ONCE = 6


class SshExecutor(orders.OrderExecutor):
    def __init__(self, address: Address) -> None:
        self._address = address
        self._logins = threading.Semaphore(_LOGINS_AT_ONCE)

    def upload(self, stage: str, archive: IO[bytes]) -> orders.Order:
        archive.seek(0)
        blocks = iter(functools.partial(archive.read, _BLOCK), b"")
        self._run({"do": "receive", "stage": stage}, blocks)
        return {"data": ""}

    def run(self, order: orders.Order) -> None:
        self._run(order, ())

    def stream(self, order: orders.Order, secrets: Iterable[str]) -> Generator[str, None, None]:
        # Nothing is written on the far side, so the secrets need not go there to be struck out.
        with self._session(order) as session:
            yield from self._output(session)

    def _run(self, order: orders.Order, blocks: Iterable[bytes]) -> None:
        with self._session(order) as session:
            for block in blocks:
                if not session.send(block):
                    break
            session.stdin.close()
            for _ in self._output(session):
                pass

    @contextlib.contextmanager
    def _session(self, order: orders.Order) -> Iterator[sessions.Session]:
        source = orders.program(order).encode()
        script = (
            f"echo {_STARTED}; cd; unset PYTHONPATH; "
            'python=$(cat "${SKY_RUNTIME_DIR:-$HOME}/.sky/python_path" 2>/dev/null); '
            'exec "${python:-python3}" -u '
            f'-c "import sys; exec(sys.stdin.buffer.read({len(source)}))"'
        )
        with contextlib.ExitStack() as stack:
            with self._logins:
                session = stack.enter_context(sessions.session(self._address, script))
                if not session.await_line(f"{_STARTED}\n".encode(), _START_SECONDS):
                    raise session.unreachable()
            session.send(source)
            yield session

    def _output(self, session: sessions.Session) -> Iterator[str]:
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        ending = ""
        while block := session.stdout.read(_BLOCK):
            text = decoder.decode(block)
            ending = (ending + text)[-4000:]
            yield text
        if session.process.wait():
            raise self._failure(session, ending)

    def _failure(self, session: sessions.Session, output: str) -> errors.ControllerError:
        if session.process.returncode == sessions.SSH_FAILED:
            return session.unreachable()
        return orders.failure(str(self._address), output + session.complaints())
