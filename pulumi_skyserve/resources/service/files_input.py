"""The input `files`, which identifies each local source by the digest of its content.

It is encrypted, since a digest can give away a short secret that a file contains.
"""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.desired import INLINE_FILES_KIB, Source
from pulumi_skyserve.resources import state_format
from pulumi_skyserve.resources.contract import Properties

FILES = "files"


class Entry(NamedTuple):
    #: What stands for the files in the task, such as `content:<digest>`.
    content: str
    source: Source


def of(task: tasks.Task, sources: Mapping[tasks.Key, Source]) -> dict[tasks.Key, Entry]:
    return {key: Entry(tasks.value_at(task.document, key), each) for key, each in sources.items()}


def inline_files_kib(place: state_format.Place) -> int:
    text = place.config.get("inline_files_kib", str(INLINE_FILES_KIB))
    if not text.isdecimal():
        raise SkyServeError(
            "The config `skyserve:inline_files_kib` must be a whole number of KiB, such as "
            f"{INLINE_FILES_KIB}. 0 keeps all files out of the task."
        )
    return int(text)


def dumps(entries: Mapping[tasks.Key, Entry]) -> str:
    return msgspec.json.encode(sorted(entries.items()), order="sorted").decode()


def loads(arguments: Properties) -> dict[tasks.Key, Entry]:
    try:
        return dict(
            msgspec.json.decode(arguments.get(FILES, "[]"), type=list[tuple[tasks.Key, Entry]])
        )
    except (msgspec.MsgspecError, TypeError):
        raise state_format.damaged(FILES) from None
