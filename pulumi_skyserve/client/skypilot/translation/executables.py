"""An API server's uploads lose execute bits and links, so the task's `setup` restores them."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping

from pulumi_skyserve import files
from pulumi_skyserve import task as tasks

_FIRST = "# pulumi-skyserve: restore execute bits\n"
_LAST = "# pulumi-skyserve: end\n"
_BLOCK = re.compile(rf"{re.escape(_FIRST)}.*?\n{re.escape(_LAST)}", re.DOTALL)
_FILES_PER_COMMAND = 200


def restoring(task: tasks.Document, trees: Mapping[tasks.Key, files.Tree]) -> tasks.Document:
    words = [shell_word(path) for path in _executables(trees)]
    commands = "".join(_link_commands(trees))
    for start in range(0, len(words), _FILES_PER_COMMAND):
        commands += f"chmod +x {' '.join(words[start : start + _FILES_PER_COMMAND])} || true\n"
    if not commands:
        return task
    return {**task, "setup": f"{_FIRST}{commands}{_LAST}{task.get('setup', '')}"}


def as_written(task: tasks.Document) -> tasks.Document:
    setup = task.get("setup")
    return {**task, "setup": _BLOCK.sub("", setup, count=1)} if isinstance(setup, str) else task


def _link_commands(trees: Mapping[tasks.Key, files.Tree]) -> Iterator[str]:
    """Commands that restore links, which a copy to a bucket skips. They leave existing links."""
    for key, tree in trees.items():
        for entry in tree.entries if len(key) <= 2 else ():
            if entry.kind == "link":
                path = f"{tasks.destination(key)}/{entry.path}"
                link, folder = shell_word(path), shell_word(path.rpartition("/")[0] + "/")
                target = shlex.quote(os.readlink(tree.root / entry.path))
                yield f"[ -L {link} ] || {{ mkdir -p {folder} && ln -s -- {target} {link}; }}\n"


def _executables(trees: Mapping[tasks.Key, files.Tree]) -> Iterator[str]:
    for key, tree in trees.items():
        if len(key) > 2:  # These are the TLS files, and the sources of buckets.
            continue
        root = tasks.destination(key)
        for entry in tree.entries:
            if entry.executable:
                yield root if tree.is_file else f"{root}/{entry.path}"


def shell_word(path: str) -> str:
    return f"~/{shlex.quote(path[2:])}" if path.startswith("~/") else shlex.quote(path)
