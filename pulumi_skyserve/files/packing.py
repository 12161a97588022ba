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
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pulumi_skyserve.files import digest_cache
from pulumi_skyserve.files.tree import Entry, Tree, explained, permissions
from pulumi_skyserve.task.errors import TaskError, printable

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


@dataclasses.dataclass(frozen=True)
class Archive:
    """A folder as a gzipped tar, or a file gzipped."""

    data: bytes = dataclasses.field(repr=False)
    #: A file's mode. A folder has none.
    mode: int | None = None

    def unpack(self, destination: Path) -> None:
        """Write the file or the folder. Raise `TaskError` if the archive is damaged."""
        try:
            with gzip.GzipFile(fileobj=io.BytesIO(self.data)) as stream:
                if self.mode is not None:
                    _write(stream, destination, self.mode)
                    return
                destination.mkdir()
                with tarfile.open(fileobj=stream, mode="r:") as archive:
                    for member in archive:
                        _extract(archive, member, destination)
        except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
            raise TaskError(f"An archive can't be unpacked: {printable(str(error))}.") from None

    def has_content_of(self, other: "Archive") -> bool:
        """Whether they differ at most in their compression, which varies with zlib's build."""
        with contextlib.suppress(OSError, EOFError, zlib.error):
            same = gzip.decompress(self.data) == gzip.decompress(other.data)
            return same and self.mode == other.mode
        return False


def pack(tree: Tree) -> Archive:
    """Compress a file or a folder. Fail if the content has changed."""
    with explained(tree.root, "packed"), tempfile.TemporaryDirectory(prefix="skyserve-") as folder:
        copy = dataclasses.replace(tree, root=Path(folder, "copy"))
        tree.copy_to(copy.root)
        mode = permissions(tree.entries[0], copy.root) if tree.is_file else None
        return Archive(_compress(copy, float("inf")), mode)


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


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, root: Path) -> None:
    """Undo `_add`. Python 3.10 has no filter that keeps `extract` inside its folder."""
    path = root / member.name
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root)):
        raise tarfile.TarError(f"{member.name} leads out of its folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    if member.isdir():
        path.mkdir(exist_ok=True)
    elif member.issym():
        path.symlink_to(member.linkname)
    elif member.isfile():
        _write(archive.extractfile(member), path, member.mode)


def _write(stream: Any, path: Path, mode: int) -> None:
    with open(path, "xb") as file:
        os.fchmod(file.fileno(), mode & 0o755 | 0o600)
        shutil.copyfileobj(stream, file)
