"""Saying whether a fault in a merged task lies in an argument or in the task file."""

import contextlib
import re
from collections.abc import Iterator

from pulumi_skyserve import task as tasks
from pulumi_skyserve.resources.contract import Properties
from pulumi_skyserve.resources.service.inputs import task_keys
from pulumi_skyserve.task.errors import ALSO, printable, spell
from pulumi_skyserve.task.merging import MERGED

#: An argument is named without the section of the task that it goes into.
_SECTION = re.compile(r"^(service\.)?(pool\.)?")


@contextlib.contextmanager
def naming_sources(
    kind: tasks.Kind, given: Properties, origin: str, filed: tasks.Document
) -> Iterator[None]:
    """Reword each `TaskError` from within. `filed` is the content of the file at `origin`."""
    try:
        yield
    except tasks.TaskError as error:
        label, starts = printable(origin), tuple(_starts(kind, given, filed))
        text = str(error).removeprefix(f"{label}: ").removeprefix("task: ")
        faults = {fault: _SECTION.sub("", fault) for fault in text.split(ALSO)}
        parts = [f"argument {short}" for short in faults.values() if short.startswith(starts)]
        if others := [fault for fault, short in faults.items() if not short.startswith(starts)]:
            parts.append(f"{label}: {ALSO.join(others)}")
        raise tasks.TaskError(ALSO.join(parts)) from None


def _starts(kind: tasks.Kind, given: Properties, filed: tasks.Document) -> Iterator[str]:
    """Yield the prefixes with which an error message about an argument can begin."""
    for name in task_keys(kind).keys() & given.keys():
        keys: list[tasks.Key] = [(name,)]
        if name in MERGED and isinstance(given[name], dict) and filed.get(name):
            keys = [(name, entry) for entry in given[name]]
            if isinstance(filed[name], dict):
                yield f"{name}:"
        yield from (spell(key) + end for key in keys for end in ".:")
