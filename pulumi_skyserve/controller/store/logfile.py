"""Reading the logs that `log_writer` and the supervisors write."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import BinaryIO

from pulumi_skyserve.log_writer import FLUSH_SECONDS, older

_CHUNK = 1 << 18
#: A long log is sent in small pieces with pauses, so that it doesn't delay requests on a machine
#: with few cores.
_PIECE, _PAUSE_SECONDS = 1 << 15, 0.001


def remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    older(path).unlink(missing_ok=True)


async def read(path: Path, tail: int | None, more: Callable[[], bool]) -> AsyncIterator[str]:
    """Yield the log, or its last `tail` lines, then follow it for as long as `more()`."""
    file = _open(path)
    try:
        data = await asyncio.to_thread(_read_existing, path, file, tail)
        following = more()
        while True:
            for text in _pieces(data):
                yield text
                await asyncio.sleep(_PAUSE_SECONDS)
            if not following:
                return
            following = more()  # This is asked before the read, so the last lines aren't missed.
            if following:
                await asyncio.sleep(FLUSH_SECONDS)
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


def _read_existing(path: Path, file: BinaryIO | None, tail: int | None) -> bytes:
    data = b""
    with contextlib.suppress(FileNotFoundError):
        data = older(path).read_bytes()
    data += file.read() if file else b""
    if tail is None:
        return data
    return b"".join(data.splitlines(keepends=True)[-tail:]) if tail > 0 else b""


def _pieces(data: bytes) -> list[str]:
    """Split a log into pieces well under gRPC's message limit, at line ends where possible."""
    pieces, start = [], 0
    while start < len(data):
        end = data.find(b"\n", start + _PIECE, start + _CHUNK) + 1
        end = end or data.rfind(b"\n", start, start + _CHUNK) + 1 or start + _CHUNK
        pieces.append(data[start:end].decode(errors="replace"))
        start = end
    return pieces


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
