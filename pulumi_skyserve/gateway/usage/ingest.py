"""Moves the access log into the records, each line exactly once.

The position in the log is stored in one transaction with the lines before it. A full log is
renamed to carry its generation, so after a crash at any point the files tell which to read.
"""

import contextlib
import os
import time
from pathlib import Path

from pulumi_skyserve.gateway.usage import access_log
from pulumi_skyserve.gateway.usage.store import Store

ROTATE_BYTES = 16 << 20
_BATCH_BYTES = 1 << 20


def step(store: Store, log: Path) -> bool:
    """Record one batch of lines. Return whether more may be waiting."""
    with store.transaction():
        generation, offset = store.position()
        rotated = _rotated(log, generation)
        is_rotated = rotated.exists()
        # Envoy closes a log before it makes the next, so this must be known before the read.
        is_closed = is_rotated and log.exists()
        start, block = _read(rotated if is_rotated else log, offset)
        is_full = len(block) == _BATCH_BYTES
        lines = block[: block.rfind(b"\n") + 1] or (block if is_full else b"")
        if lines:
            store.add(access_log.summed(lines), int(time.time()))
        if is_closed and not is_full:
            store.move_to(generation + 1, 0)
        elif start + len(lines) != offset:
            store.move_to(generation, start + len(lines))
    return is_full or is_closed


def rotate(store: Store, log: Path) -> bool:
    """Delete the logs that are read, and rename a full one. Return whether Envoy must make one."""
    with store.transaction():
        rotated = _rotated(log, store.position()[0])
        for each in set(log.parent.glob(f"{log.name}.[0-9]*")) - {rotated}:
            each.unlink()
        if not rotated.exists() and log.exists() and log.stat().st_size > ROTATE_BYTES:
            log.rename(rotated)
    return not log.exists()


def _rotated(log: Path, generation: int) -> Path:
    return log.with_name(f"{log.name}.{generation}")


def _read(path: Path, offset: int) -> tuple[int, bytes]:
    """Return where the block starts, which is 0 if someone has emptied or removed the file."""
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        start = offset if offset <= os.fstat(file.fileno()).st_size else 0
        file.seek(start)
        return start, file.read(_BATCH_BYTES)
    return 0, b""
