"""Logs that are bounded on disk: a file, and its predecessor with `.1` added to the name."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import BinaryIO

LIMIT_BYTES = 5 << 20
_CHUNK = 1 << 18
_FLUSH_SECONDS = 0.1


class Writer:
    """The controller's own logs. Lines are batched, as a load balancer writes one a request."""

    def __init__(self, path: Path, redact: Callable[[str], str]) -> None:
        self._path, self._redact = path, redact
        self._lines: list[str] = []
        self._stamp = ""

    def write(self, line: str) -> None:
        if not self._lines:
            self._stamp = time.strftime("%Y-%m-%d %H:%M:%S")
            asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self.flush)
        self._lines.append(f"{self._stamp} {line}\n")

    def flush(self) -> None:
        if self._lines:
            text, self._lines = "".join(self._lines), []
            append(self._path, self._redact(text))


def append(path: Path, text: str) -> None:
    with contextlib.suppress(OSError):  # A full disk costs log lines, not the service.
        with path.open("a", errors="replace") as file:
            file.write(text)
            size = file.tell()
        if size > LIMIT_BYTES:
            path.replace(_older(path))


def remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    _older(path).unlink(missing_ok=True)


async def read(path: Path, tail: int | None, more: Callable[[], bool]) -> AsyncIterator[str]:
    """Yield the log, or its last `tail` lines, then follow it for as long as `more()`."""
    file = _open(path)
    try:
        data = b""
        with contextlib.suppress(FileNotFoundError):
            data = _older(path).read_bytes()
        data += file.read() if file else b""
        if tail is not None:
            data = b"".join(data.splitlines(keepends=True)[-tail:]) if tail > 0 else b""
        following = more()
        while True:
            for text in _pieces(data):
                yield text
            if not following:
                return
            following = more()  # Asked before reading, so that the last lines are not missed.
            if following:
                await asyncio.sleep(_FLUSH_SECONDS)
            rotated = file is None or not _same_file(file, path)
            data = file.read() if file else b""
            if rotated:
                if file:
                    file.close()
                file = _open(path)
                data += file.read() if file else b""
    finally:
        if file:
            file.close()


def _pieces(data: bytes) -> list[str]:
    """Cut at line ends where there are any, into pieces well under gRPC's usual limit."""
    pieces, start = [], 0
    while start < len(data):
        end = data.rfind(b"\n", start, start + _CHUNK) + 1 or start + _CHUNK
        pieces.append(data[start:end].decode(errors="replace"))
        start = end
    return pieces


def _older(path: Path) -> Path:
    return path.with_name(path.name + ".1")


def _open(path: Path) -> BinaryIO | None:
    try:
        return path.open("rb")
    except FileNotFoundError:
        return None


def _same_file(file: BinaryIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False
