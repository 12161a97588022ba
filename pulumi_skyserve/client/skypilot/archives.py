"""Packs a task's files: as a tar for a controller, or as a zip for an API server."""

import contextlib
import io
import os
import posixpath
import shutil
import stat
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from pulumi_skyserve import files
from pulumi_skyserve.client import errors


@contextlib.contextmanager
def as_tar(trees: Mapping[str, files.Tree], texts: Mapping[str, str]) -> Iterator[IO[bytes]]:
    """Pack each tree and text under its name, into an anonymous temporary file."""
    with tempfile.TemporaryFile() as file:
        with (
            _copies(trees) as folder,
            tarfile.open(fileobj=file, mode="w:gz", compresslevel=3) as archive,
        ):
            for name in trees:
                archive.add(folder / name, name, filter=_ownerless)
            for name, text in texts.items():
                member = tarfile.TarInfo(name)
                member.size, member.mode = len(text.encode()), 0o600
                archive.addfile(member, io.BytesIO(text.encode()))
        yield file


@contextlib.contextmanager
def as_zip(trees: Mapping[str, files.Tree]) -> Iterator[IO[bytes]]:
    """Pack the trees. Equal content gives equal bytes, so a server needs each upload only once."""
    with tempfile.TemporaryFile() as file:
        with _copies(trees) as folder, zipfile.ZipFile(file, "w") as archive:
            for name, tree in trees.items():
                if tree.is_file:
                    _add_file(archive, name, folder / name)
                    continue
                archive.writestr(zipfile.ZipInfo(f"{name}/"), b"")
                for entry in tree.entries:
                    _add_entry(archive, name, entry, folder / name / entry.path)
        yield file


def _add_entry(archive: zipfile.ZipFile, root: str, entry: files.Entry, path: Path) -> None:
    name = f"{root}/{entry.path}"
    if name != name.encode(errors="replace").decode():
        raise _not_over_http(f"{entry.path!a} has a name that is not UTF-8")
    if entry.kind == "file":
        _add_file(archive, name, path)
    elif entry.kind == "dir":
        archive.writestr(zipfile.ZipInfo(f"{name}/"), b"")
    else:
        target = os.readlink(path)
        reached = posixpath.normpath(posixpath.join(posixpath.dirname(name), target))
        if not f"{reached}/".startswith(f"{root}/"):
            raise _not_over_http(f"{entry.path!r} is a link that leads out of its folder")
        member = zipfile.ZipInfo(name)
        member.external_attr = (stat.S_IFLNK | 0o777) << 16
        archive.writestr(member, target)


def _add_file(archive: zipfile.ZipFile, name: str, path: Path) -> None:
    member = zipfile.ZipInfo(name)
    member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, path.stat().st_size
    with open(path, "rb") as source, archive.open(member, "w") as target:
        shutil.copyfileobj(source, target)


def _not_over_http(cause: str) -> errors.UnsupportedError:
    return errors.UnsupportedError(
        f"{cause}, which an API server doesn't accept. List it in .skyignore, or use ssh://."
    )


@contextlib.contextmanager
def _copies(trees: Mapping[str, files.Tree]) -> Iterator[Path]:
    """Copy the trees, which checks their digests, so that what is packed is what was planned."""
    try:
        with tempfile.TemporaryDirectory(prefix="skyserve-") as folder:
            for name, tree in trees.items():
                tree.copy_to(Path(folder, name))
            yield Path(folder)
    except OSError as error:
        raise errors.RefusedError(
            f"Can't pack the task's files in {tempfile.gettempdir()}: {error.strerror}."
        ) from None


def _ownerless(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member
