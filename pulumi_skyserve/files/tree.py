"""A local file or folder, named by its content."""

import contextlib
import dataclasses
import functools
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from pulumi_skyserve.files import digest_cache, fingerprints, walking
from pulumi_skyserve.task import limits
from pulumi_skyserve.task.errors import TaskError, printable

_CHUNK_BYTES = 1 << 18


class Entry(NamedTuple):
    """A file, a link or an empty folder. A link's digest is that of its target's name."""

    path: str
    kind: Literal["file", "link", "dir"]
    executable: bool
    size: int
    digest: str


@dataclasses.dataclass(frozen=True)
class Tree:
    """What a scan found. A single file is one entry, whose name doesn't count."""

    root: Path
    is_file: bool
    entries: tuple[Entry, ...] = dataclasses.field(repr=False)

    @functools.cached_property
    def digest(self) -> str:
        """A SHA-256 of the names, content, executable bits and link targets."""
        digest = hashlib.sha256(b"file\0" if self.is_file else b"folder\0")
        for name, content in self._identities():
            digest.update(f"{name}\0{content}\0".encode("utf-8", "surrogateescape"))
        return digest.hexdigest()

    @functools.cached_property
    def index(self) -> str:
        """The index that `fingerprints.changes` compares, or "" if there are too many files."""
        if len(self.entries) > fingerprints.MOST_FILES:
            return ""
        return fingerprints.encode(self._identities())

    def copy_to(self, destination: Path) -> None:
        """Make `destination` a copy of what was scanned, or fail if that has changed."""
        with explained(self.root, "copied"):
            (destination.parent if self.is_file else destination).mkdir(parents=True, exist_ok=True)
            for entry in self.entries:
                source = self.root if self.is_file else self.root / entry.path
                target = destination if self.is_file else destination / entry.path
                if not _copy(entry, source, target):
                    digest_cache.forget(self.root)
                    raise TaskError(
                        f"{printable(str(source))} changed after it was scanned. "
                        "Try again once nothing is writing to it."
                    )

    def _identities(self) -> Iterator[tuple[str, str]]:
        for path, kind, executable, _, digest in self.entries:
            yield "" if self.is_file else path, f"{kind} {executable:d} {digest}"


def scan(path: str, base: Path) -> Tree:
    """Hash a file or a folder. A relative path starts from `base`."""
    written = base / os.path.expanduser(path)
    with explained(written, "read"):
        try:
            status = written.stat()
        except (FileNotFoundError, ValueError):
            raise TaskError(
                f"{printable(path)} does not exist. "
                f"A relative path starts from {printable(str(base))}."
            ) from None
        if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
            raise TaskError(f"{printable(path)} is neither a file nor a folder.")
        return _scan(Path(os.path.realpath(written)), everything=False)


def scan_copy(root: Path) -> Tree:
    """Hash a copy of a tree. It ignores nothing, since git's rules don't come along with it."""
    with explained(root, "read"):
        return _scan(root, everything=True)


def permissions(entry: Entry, source: Path) -> int:
    """Return a copy's mode. Group and other bits follow the source, so that a key stays private."""
    return (source.stat().st_mode & 0o055) | (0o700 if entry.executable else 0o600)


def _scan(root: Path, everything: bool) -> Tree:
    is_file = root.is_file()
    folder = root.parent if is_file else root
    found = [(root.name, root.stat())] if is_file else walking.walk(root, everything)
    cache = digest_cache.DigestCache(root)
    entries: list[Entry] = []
    unread: list[str] = []  # These are read only after the limits have been checked.
    total_bytes = 0
    for name, status in found:
        total_bytes += status.st_size
        if len(entries) + len(unread) >= limits.TREE_ENTRIES or total_bytes > limits.TREE_BYTES:
            raise TaskError(
                f"{printable(str(root))} is over the limit of {limits.TREE_ENTRIES:,} files or "
                f"{limits.TREE_BYTES >> 30} GiB. List what replicas don't need in .skyignore, "
                "or use a bucket."
            )
        if stat.S_ISLNK(status.st_mode):
            entries.append(Entry(name, "link", False, 0, _of_text(os.readlink(folder / name))))
        elif stat.S_ISDIR(status.st_mode):
            entries.append(Entry(name, "dir", False, 0, _of_text("")))
        elif digest := cache.get(digest_cache.stamp(name, status)):
            entries.append(_file_entry(name, status, digest))
        else:
            unread.append(name)
    for name in unread:
        digest, status = _read(os.path.join(folder, name))
        cache.put(name, status, digest)
        entries.append(_file_entry(name, status, digest))
    cache.save()
    return Tree(root, is_file, tuple(sorted(entries)))


def _file_entry(name: str, status: os.stat_result, digest: bytes) -> Entry:
    return Entry(name, "file", bool(status.st_mode & stat.S_IXUSR), status.st_size, digest.hex())


def _of_text(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()


def _read(
    path: str | Path, sink: Callable[[bytes], object] | None = None
) -> tuple[bytes, os.stat_result]:
    """Hash a file. The status is taken last, so an edit during the read shows in its times."""
    digest = hashlib.sha256()
    # If a pipe or a link has taken the file's place, we neither wait for it nor follow it.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    try:
        while chunk := os.read(descriptor, _CHUNK_BYTES):
            digest.update(chunk)
            if sink:
                sink(chunk)
        return digest.digest(), os.fstat(descriptor)
    finally:
        os.close(descriptor)


def _copy(entry: Entry, source: Path, target: Path) -> bool:
    """Copy one entry, and say whether it was still as scanned."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if entry.kind == "dir":
        target.mkdir(exist_ok=True)
        return True
    if entry.kind == "link":
        if not source.is_symlink() or _of_text(link := os.readlink(source)) != entry.digest:
            return False
        target.symlink_to(link)
        return True
    if source.is_symlink() or not source.is_file():
        return False
    mode = permissions(entry, source)
    with open(target, "wb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
        os.fchmod(file.fileno(), mode)
        digest, status = _read(source, file.write)
    if _file_entry(entry.path, status, digest) != entry:
        target.unlink()
        return False
    return True


@contextlib.contextmanager
def explained(root: Path, verb: str) -> Iterator[None]:
    """Turn an error in reading or writing these files into a message for the user."""
    try:
        yield
    except OSError as error:
        path = printable(str(error.filename or root))
        raise TaskError(f"{path} can't be {verb}: {error.strerror}.") from None
