"""Embeds small files in the task, as commands at the start of its `setup`.

SkyPilot keeps a replica through an update only if its task has no mounts, and deletes a version's
mounts when it retires the version. A task that carries its own files avoids both, and needs no
bucket. `setup` runs on every node, and the commands use only the shell, coreutils, gzip and tar.
"""

import base64
import json
import re
import shlex
from collections.abc import Mapping

import msgspec

from pulumi_skyserve import files
from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.skypilot import remote
from pulumi_skyserve.client.skypilot.translation import annotations, executables
from pulumi_skyserve.task.document import as_map, without

_FIRST = "# pulumi-skyserve: files "
_LAST = "# pulumi-skyserve: end of files\n"
#: The block is at the start of `setup`, unless an admin policy has put something before it.
_BLOCK = re.compile(rf"{re.escape(_FIRST)}([^\n]*)\n.*?\n{re.escape(_LAST)}", re.DOTALL)
_CALL_END = re.compile(rf"(?: ([0-7]{{3}}))? {remote.ARCHIVE_LABEL}(\d+)(?: &&)?$", re.MULTILINE)

# As in SkyPilot's own mounts, a destination that the user may not create is made with sudo.
_FUNCTIONS = """\
skyserve_decode() { printf %s "${1#*:}" | base64 -d | gzip -dc; }
skyserve_folder() {
  [ -e "$1" ] || mkdir -p "$1" 2>/dev/null ||
    { sudo -n mkdir -p "$1" && sudo -n chown "$(id -u):$(id -g)" "$1"; } || return
  skyserve_decode "$2" | (cd "$1" && tar -xmpof -)
}
skyserve_file() {
  [ -e "$1" ] || { mkdir -p "${1%/*}/" && touch "$1"; } 2>/dev/null ||
    { sudo -n mkdir -p "${1%/*}/" && sudo -n touch "$1" && sudo -n chown "$(id -u)" "$1"; } ||
    return
  chmod 600 "$1" && skyserve_decode "$3" >| "$1" && chmod "$2" "$1"
}
"""
_ON_FAILURE = 'echo "pulumi-skyserve: the files of the task could not be unpacked." >&2; exit 1'


def commands(digests: Mapping[tasks.Key, str], archives: Mapping[tasks.Key, files.Archive]) -> str:
    """The block that unpacks these sources. Its first line names them, so it can be read back."""
    keys = sorted(digests, key=tasks.destination)  # A folder comes before what is mounted in it.
    index = json.dumps([[key, tasks.CONTENT + digests[key]] for key in keys])
    calls = " &&\n".join(_call(key, archives[key]) for key in keys)
    unpack = f"(\n{_FUNCTIONS}{calls}\n) || {{ {_ON_FAILURE}; }}\n"
    return f"{_FIRST}{index}\n{unpack}{_LAST}"


def carrying(document: tasks.Document, block: str) -> tasks.Document:
    """The task with this block in place of the sources that the block contains."""
    keys = _sources(block)
    task = without(document, "workdir") if ("workdir",) in keys else dict(document)
    mounts = as_map(document.get("file_mounts"))
    task["file_mounts"] = {k: v for k, v in mounts.items() if ("file_mounts", k) not in keys}
    return {**task, "setup": block + document.get("setup", "")}


def block_of(task: tasks.Document) -> str:
    """The block that a stored task carries. It is empty if there is none."""
    setup = task.get("setup")
    match = _BLOCK.search(setup) if isinstance(setup, str) else None
    return match[0] if match and _sources(match[0]) else ""


def archives_in(text: str) -> dict[str, files.Archive]:
    """The archives in the block of the task with this YAML, by digest."""
    if remote.ARCHIVE_LABEL not in text:
        return {}
    data: list[str] = []

    def set_aside(match: re.Match[str]) -> str:  # YAML is slow to parse, so leave only a number.
        data.append(match[0])
        return f"{remote.ARCHIVE_LABEL}{len(data) - 1}"

    block = block_of(annotations.read_yaml(remote.ARCHIVE.sub(set_aside, text)) or {})
    return {
        content.removeprefix(tasks.CONTENT): decode(mode, data[int(number)])
        for content, (mode, number) in zip(
            _sources(block).values(), _CALL_END.findall(block), strict=False
        )
    }


def encode(archive: files.Archive) -> str:
    return remote.ARCHIVE_LABEL + base64.b64encode(archive.data).decode()


def mode_of(archive: files.Archive) -> str:
    return "" if archive.mode is None else f"{archive.mode:o}"


def decode(mode: str, text: str) -> files.Archive:
    """Undo `mode_of` and `encode`. Damaged text gives an archive that fails to unpack."""
    try:
        data = base64.b64decode(text.removeprefix(remote.ARCHIVE_LABEL))
    except ValueError:
        data = b"damaged"
    return files.Archive(data, int(mode, 8) if mode else None)


def as_written(task: tasks.Document, block: str) -> tasks.Document:
    """Undo `carrying`."""
    mounts = as_map(task.get("file_mounts"))
    bare = {**task, "file_mounts": mounts, "setup": task["setup"].replace(block, "", 1)}
    for key, content in _sources(block).items():
        if key == ("workdir",):
            bare["workdir"] = content
        else:
            bare["file_mounts"] = {**bare["file_mounts"], key[-1]: content}
    return bare


def _sources(block: str) -> dict[tasks.Key, str]:
    index = block.partition("\n")[0].removeprefix(_FIRST)
    try:
        pairs = msgspec.json.decode(index, type=list[tuple[tasks.Key, str]])
    except msgspec.DecodeError:
        return {}  # Someone has edited the block, which makes it a part of their `setup`.
    return {key: content for key, content in pairs if key}


def _call(key: tasks.Key, archive: files.Archive) -> str:
    path = tasks.destination(key)
    # The variable lets replicas that share one machine each have a root of their own.
    word = f'"${{SKYSERVE_MOUNT_ROOT-}}"{shlex.quote(path)}'
    if path.startswith("~/"):
        word = executables.shell_word(path)
    if archive.mode is not None:
        return f"skyserve_file {word} {mode_of(archive)} {encode(archive)}"
    return f"skyserve_folder {word} {encode(archive)}"
