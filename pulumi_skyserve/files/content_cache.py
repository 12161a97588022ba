"""This machine's private copies of files that were deployed, by digest.

An entry is a folder with the copy and a note of its size. A process that uses an entry holds a
shared lock on that folder until it exits, and eviction passes over what is locked.
"""

import atexit
import contextlib
import fcntl
import functools
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from pulumi_skyserve.files import digest_cache
from pulumi_skyserve.files.tree import Tree, explained, scan_copy
from pulumi_skyserve.task.errors import TaskError

MOST_BYTES = 2 << 30
MOST_ENTRIES = 200
#: A larger source is never copied.
MOST_SOURCE_BYTES = 512 << 20

_DIGEST = re.compile("[0-9a-f]{64}")
_BLOCK_BYTES = 4096
_ABANDONED_SECONDS = 3600
#: The descriptors that hold this process's locks, by their folders' devices and inodes.
_locks: dict[tuple[int, int], int] = {}


def get(digest: str) -> Tree | None:
    """Return the copy with this digest, which then stays until this process exits."""
    if not _DIGEST.fullmatch(digest):
        return None
    entry = _folder() / digest
    try:
        _lock(entry)
        os.utime(entry)
    except OSError:
        return None
    with contextlib.suppress(TaskError):
        if (found := scan_copy(entry / "copy")).digest == digest:
            return found
    _remove(entry)
    return None


def put(digest: str, write: Callable[[Path], None]) -> Tree | None:
    """Keep what `write` makes at the path that it is given, if that has this digest."""
    if (found := get(digest)) or not _DIGEST.fullmatch(digest):
        return found
    folder = _folder()
    with explained(folder, "written"), tempfile.TemporaryDirectory(dir=folder) as scratch:
        entry = Path(scratch, "entry")
        entry.mkdir()
        _lock(entry)
        write(entry / "copy")
        copy = scan_copy(entry / "copy")
        digest_cache.forget(copy.root)
        if copy.digest != digest:
            return None
        (entry / "bytes").write_text(str(_disk_bytes(copy)))
        with contextlib.suppress(OSError):  # Another process may have been quicker.
            entry.rename(folder / digest)
    with contextlib.suppress(OSError):
        _evict(folder)
    return get(digest)


def takes(tree: Tree) -> bool:
    return _disk_bytes(tree) <= MOST_SOURCE_BYTES


def _disk_bytes(tree: Tree) -> int:
    return sum(max(entry.size, _BLOCK_BYTES) for entry in tree.entries)


def _folder() -> Path:
    return digest_cache.private_folder("content") or _temporary_folder()


@functools.cache
def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="skyserve-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _lock(entry: Path) -> None:
    descriptor = os.open(entry, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    status = os.fstat(descriptor)
    if _locks.setdefault((status.st_dev, status.st_ino), descriptor) != descriptor:
        os.close(descriptor)


def _evict(folder: Path) -> None:
    """Remove what was used longest ago, down to the limits, and what killed processes left."""
    count = size = 0
    for used_at, entry in sorted(((p.stat().st_mtime, p) for p in folder.iterdir()), reverse=True):
        if _DIGEST.fullmatch(entry.name):
            count, size = count + 1, size + _noted_bytes(entry)
            if count > MOST_ENTRIES or size > MOST_BYTES:
                _remove_unless_locked(entry)
        elif used_at < time.time() - _ABANDONED_SECONDS:
            _remove(entry)


def _noted_bytes(entry: Path) -> int:
    try:
        return int((entry / "bytes").read_text())
    except (OSError, ValueError):
        return MOST_SOURCE_BYTES


def _remove_unless_locked(entry: Path) -> None:
    descriptor = os.open(entry, os.O_RDONLY)
    try:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove(entry)
    finally:
        os.close(descriptor)


def _remove(entry: Path) -> None:
    """Move it aside first, so that nobody finds a part of it."""
    with contextlib.suppress(OSError):
        shutil.rmtree(entry.rename(entry.with_name(f"old-{os.urandom(8).hex()}")))
