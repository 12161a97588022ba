"""Runs orders on a controller's machine over ssh. The program and its input travel on stdin."""

import codecs
import contextlib
import threading
from collections.abc import Generator, Iterable, Iterator
from typing import IO

from pulumi_skyserve.client.retrying import Link
from pulumi_skyserve.client.skypilot.skylet import orders
from pulumi_skyserve.client.skypilot.ssh import sessions
from pulumi_skyserve.model.address import Address

_BLOCK = 1 << 16
#: By default sshd starts to drop connections when ten are logging in at once.
_LOGINS_AT_ONCE = 6


class SshExecutor(orders.OrderExecutor):
    def __init__(self, address: Address, link: Link) -> None:
        self._address, self._link = address, link
        self._logins = threading.Semaphore(_LOGINS_AT_ONCE)

    def upload(self, stage: str, archive: IO[bytes]) -> orders.Order:
        begun = False

        def send(_: float) -> None:
            nonlocal begun
            if begun:  # The remote side appends, so first discard what a failed attempt left.
                self.run({"do": "discard", "name": "", "stage": stage})
            begun = True
            archive.seek(0)
            self.run({"do": "receive", "stage": stage}, iter(lambda: archive.read(_BLOCK), b""))

        self._link.repeat(send)
        return {"data": ""}

    def run(self, order: orders.Order, blocks: Iterable[bytes] = ()) -> None:
        with self._session(order) as session:
            for block in blocks:
                if not session.send(block):
                    break
            session.stdin.close()
            for _ in self._output(session):
                pass

    def stream(self, order: orders.Order, secrets: Iterable[str]) -> Generator[str, None, None]:
        # The output isn't stored on the controller, so it needn't be sent the secrets to redact.
        with self._session(order) as session:
            yield from self._output(session)

    @contextlib.contextmanager
    def _session(self, order: orders.Order) -> Iterator[sessions.Session]:
        source = orders.program(order).encode()
        script = (
            "cd; unset PYTHONPATH; "
            'python=$(cat "${SKY_RUNTIME_DIR:-$HOME}/.sky/python_path" 2>/dev/null); '
            'exec "${python:-python3}" -u '
            f'-c "import sys; exec(sys.stdin.buffer.read({len(source)}))"'
        )

        def log_in(_: float) -> sessions.Session:
            with self._logins:
                return sessions.start(self._address, script)

        session = self._link.repeat(log_in)
        with contextlib.closing(session):
            session.send(source)
            yield session

    def _output(self, session: sessions.Session) -> Iterator[str]:
        ending = ""
        blocks = iter(lambda: session.stdout.read(_BLOCK), b"")
        for text in codecs.iterdecode(blocks, "utf-8", errors="replace"):
            ending = (ending + text)[-4000:]
            yield text
        if session.process.wait() == sessions.SSH_FAILED:
            raise session.unreachable()
        if session.process.returncode:
            raise orders.failure(str(self._address), ending + session.stderr_tail())
