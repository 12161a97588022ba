"""Writing logs that are bounded on disk: a file, and its predecessor, whose name ends in `.1`."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from concurrent import futures
from pathlib import Path

LIMIT_BYTES = 5 << 20
FLUSH_SECONDS = 0.1
#: One thread keeps the lines in order, and a slow disk away from the event loop.
_THREAD = futures.ThreadPoolExecutor(1, "logs")


class Writer:
    """Appends to a log in batches, since a load balancer writes a line for each request."""

    def __init__(self, path: Path, redact: Callable[[str], str]) -> None:
        self._path, self._redact = path, redact
        self._lines: list[str] = []
        self._stamp = ""

    def write(self, line: str) -> None:
        if not self._lines:
            self._stamp = time.strftime("%Y-%m-%d %H:%M:%S")
            asyncio.get_running_loop().call_later(FLUSH_SECONDS, self._hand_over)
        self._lines.append(f"{self._stamp} {line}\n")

    async def flush(self) -> None:
        """Return when every line so far is in the file."""
        await asyncio.wrap_future(self._hand_over())

    def _hand_over(self) -> futures.Future[None]:
        text, self._lines = "".join(self._lines), []
        return _THREAD.submit(self._append, text)

    def _append(self, text: str) -> None:
        if text:
            append(self._path, self._redact(text))


def append(path: Path, text: str) -> None:
    with contextlib.suppress(OSError):  # A full disk costs log lines, not the service.
        with path.open("a", errors="replace") as file:
            file.write(text)
            size = file.tell()
        if size > LIMIT_BYTES:
            path.replace(older(path))


def older(path: Path) -> Path:
    return path.with_name(path.name + ".1")
