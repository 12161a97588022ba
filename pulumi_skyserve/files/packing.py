"""Compressing a file or a folder so that the same content gives the same bytes."""

import contextlib
import dataclasses
import functools
import gzip
import io
import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pulumi_skyserve.files import digest_cache
from pulumi_skyserve.files.tree import Entry, Tree, explained, permissions

#: The first second of 2000. Zip files, and so Python's wheels, can't hold a time before 1980.
_TIME = 946_684_800
#: Apart from its content, a tar entry takes less than this, even with the longest names.
_MOST_ENTRY_BYTES = 2 * 4096 + 3072
#: Gzip stores a block that it can't compress, so its output grows by far less than this.
_WORST_RATIO = 1.01


class _TooLargeError(Exception):
    """The packed bytes have passed their limit."""


class _Buffer(io.BytesIO):
    def __init__(self, limit: float) -> None:
        super().__init__()
        self._limit = limit

    def write(self, data: Any) -> int:
        written = super().write(data)
        if self.tell() > self._limit:
            raise _TooLargeError
        return written


def pack(tree: Tree) -> bytes:
    """Return a folder as a gzipped tar, or a file gzipped. Fail if the content has changed."""
    with explained(tree.root, "packed"), tempfile.TemporaryDirectory(prefix="skyserve-") as folder:
        copy = dataclasses.replace(tree, root=Path(folder, "copy"))
        tree.copy_to(copy.root)
        return _compress(copy, float("inf"))


def fit(trees: Iterable[Tree], limit: int) -> bool:
    """Whether these take no more than `limit` bytes in all, once they are packed."""
    listed = list(trees)
    entries = [entry for tree in listed for entry in tree.entries]
    most = sum(entry.size for entry in entries) + _MOST_ENTRY_BYTES * (len(entries) + len(listed))
    if most * _WORST_RATIO <= limit:
        return True
    return sum(_packed_size(tree, limit) for tree in listed) <= limit


def _packed_size(tree: Tree, limit: int) -> int:
    """Return the packed size, or some number past the limit. The answer is cached by digest."""
    measure = functools.partial(_measure, tree, limit)
    return digest_cache.cached(f"packed size of {tree.digest} up to {limit}", measure)


def _measure(tree: Tree, limit: int) -> int:
    with explained(tree.root, "read"), contextlib.suppress(_TooLargeError):
        return len(_compress(tree, limit))
    return limit + 1


def _compress(tree: Tree, limit: float) -> bytes:
    buffer = _Buffer(limit)
    with gzip.GzipFile(filename="", mode="wb", fileobj=buffer, mtime=0) as stream:
        if tree.is_file:
            with open(tree.root, "rb") as file:
                shutil.copyfileobj(file, stream)
        else:
            with tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT) as archive:
                for entry in tree.entries:
                    _add(archive, entry, tree.root / entry.path)
    return buffer.getvalue()


def _add(archive: tarfile.TarFile, entry: Entry, path: Path) -> None:
    member = tarfile.TarInfo(entry.path)
    member.mtime, member.mode = _TIME, 0o755
    if entry.kind == "dir":
        member.type = tarfile.DIRTYPE
        archive.addfile(member)
    elif entry.kind == "link":
        member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)
        archive.addfile(member)
    else:
        member.size, member.mode = entry.size, permissions(entry, path)
        with open(path, "rb") as file:
            archive.addfile(member, file)
