"""Listing what a folder would upload."""

import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from pulumi_skyserve.files import ignore_rules
from pulumi_skyserve.task.errors import TaskError, printable


def walk(root: Path, everything: bool = False) -> Iterator[tuple[str, os.stat_result]]:
    """The relative path and status of each file, link and empty folder that isn't ignored.

    Links aren't followed. Sockets, pipes and devices are passed over.
    """
    pending = [(str(root), "", None if everything else ignore_rules.Rules.for_root(root))]
    while pending:
        folder, prefix, outer_rules = pending.pop()
        with os.scandir(folder) as listing:
            children = {child.name: child for child in listing}
        if prefix and not children:
            yield prefix[:-1], os.lstat(folder)
        rules = outer_rules and outer_rules.within(folder, prefix, children)
        while children:
            name, child = children.popitem()
            is_folder = child.is_dir(follow_symlinks=False)
            if rules and rules.ignores(prefix, name, is_folder=is_folder):
                continue
            if is_folder:
                pending.append((child.path, f"{prefix}{name}/", rules))
                continue
            try:
                status = child.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue  # The file has gone since the listing, as editors' scratch files do.
            if stat.S_ISLNK(status.st_mode):
                if not everything:
                    _refuse_loop(child.path)
            elif not stat.S_ISREG(status.st_mode):
                continue
            yield prefix + name, status


def _refuse_loop(link: str) -> None:
    try:
        os.stat(link)
        loops = Path(link).parent.is_relative_to(os.path.realpath(link))
    except OSError as error:
        loops = error.errno == errno.ELOOP
    if loops:
        raise TaskError(
            f"{printable(link)} is a symlink loop: it leads to itself or to a folder above it. "
            "Remove it, or list it in .skyignore."
        )
