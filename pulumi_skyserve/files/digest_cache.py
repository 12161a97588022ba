"""Remembering files' digests, so that an unchanged folder isn't read again."""

import contextlib
import hashlib
import os
import struct
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import platformdirs

# An edit in the same tick of the file system's clock leaves the times as they were, so a file is
# remembered only once it is older than the coarsest tick in use: two seconds, on FAT.
RACY_WINDOW_NS = 3 * 10**9

_FORMAT = b"skyserve digests 1\n"
_STAMP = struct.Struct("=IQQQQ")
_RECORD = struct.Struct(f"{_STAMP.size}s32s")
_CHECKSUM_BYTES = 32
_MASK = 2**64 - 1
_KEEP_SECONDS = 30 * 24 * 3600


def stamp(name: str, status: os.stat_result) -> bytes:
    """Return a key that any edit changes: a program can restore size and mtime, but not ctime."""
    return _STAMP.pack(
        zlib.crc32(name.encode("utf-8", "surrogateescape")),
        status.st_ino & _MASK,
        status.st_size,
        status.st_mtime_ns & _MASK,
        status.st_ctime_ns & _MASK,
    )


class DigestCache:
    """Keeps the digests under one root by their stamps. A fault in the cache only costs time."""

    def __init__(self, root: Path) -> None:
        self._settled_before_ns = time.time_ns() - RACY_WINDOW_NS
        self._path = _file_for(root)
        self._known = self._read()
        self._seen: dict[bytes, bytes] = {}

    def get(self, file_stamp: bytes) -> bytes | None:
        if digest := self._known.get(file_stamp):
            self._seen[file_stamp] = digest
        return digest

    def put(self, name: str, status: os.stat_result, digest: bytes) -> None:
        if max(status.st_mtime_ns, status.st_ctime_ns) < self._settled_before_ns:
            self._seen[stamp(name, status)] = digest

    def save(self) -> None:
        """Keep what this scan used or learned, and nothing else."""
        if self._path is None or self._seen == self._known:
            return
        body = b"".join(file_stamp + digest for file_stamp, digest in self._seen.items())
        with contextlib.suppress(OSError):
            descriptor, scratch = tempfile.mkstemp(dir=self._path.parent)
            with open(descriptor, "wb") as file:
                file.write(_checksum(body))
                file.write(body)
            os.replace(scratch, self._path)
            if not self._known:
                _prune(self._path.parent)

    def _read(self) -> dict[bytes, bytes]:
        try:
            data = self._path.read_bytes() if self._path else b""
        except OSError:
            return {}
        body = data[_CHECKSUM_BYTES:]
        return dict(_RECORD.iter_unpack(body)) if data[:_CHECKSUM_BYTES] == _checksum(body) else {}


def cached(key: str, compute: Callable[[], int]) -> int:
    """Return `compute()`, which must depend only on `key`, from the cache if it is there."""
    path = _file_for(key)
    if path is None:
        return compute()
    with contextlib.suppress(OSError, ValueError):
        return int(path.read_text())
    answer = compute()
    with contextlib.suppress(OSError):
        path.write_text(str(answer))
        _prune(path.parent)
    return answer


def forget(root: Path) -> None:
    """Make the next scan of this root read every file."""
    if path := _file_for(root):
        with contextlib.suppress(OSError):
            path.unlink()


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(_FORMAT + body).digest()


def _file_for(subject: Path | str) -> Path | None:
    """Return the cache's file for a root or a key, or None if there is no private folder."""
    folder = private_folder("digests")
    return folder and folder / hashlib.sha256(os.fsencode(subject)).hexdigest()[:32]


def private_folder(name: str) -> Path | None:
    """Return a folder in the user's cache, unless it can't be made or others can enter it."""
    try:
        home = Path(platformdirs.user_cache_dir("pulumi-skyserve"))
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = home / name
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):
        return None
    is_private = status.st_uid == os.geteuid() and not status.st_mode & 0o077
    return folder if is_private and os.access(folder, os.W_OK) else None


def _prune(folder: Path) -> None:
    for path in folder.iterdir():
        if path.stat().st_mtime < time.time() - _KEEP_SECONDS:
            path.unlink()
