"""Reading text files, and finding the one task in a task file."""

import math
import os
import re
from typing import Any

from pulumi_skyserve.task import limits
from pulumi_skyserve.task.document import Document, plain
from pulumi_skyserve.task.errors import Problem, printable, report
from pulumi_skyserve.task.text import yaml_values

_TOO_LARGE = (
    f"is larger than the limit of {limits.FILE_BYTES >> 20} MiB. "
    "Move long scripts and data into files of their own."
)
NOT_UNICODE = (
    "is not Unicode, so it was read as Windows-1252, which may garble it. Save it as UTF-8."
)
#: The library considers UTF-16 and UTF-32 only after a byte order mark.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_CONTROL_CHARACTER = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]"
)


def decode(data: bytes) -> tuple[str, bool]:
    """Return the text, and whether it was Unicode. Raise `UnicodeError` if it is not text."""
    import charset_normalizer  # A refresh reads no file, so it should not pay for this import.

    # A sample of one byte makes the library take the first encoding that fits. With a larger one it
    # judges how natural each reading looks, and misreads short files.
    found = charset_normalizer.from_bytes(
        data, 1, 1, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if found is None or "\0" in str(found):
        raise UnicodeError
    return str(found).lstrip("\ufeff"), found.encoding != "cp1252"


def read_text(path: str) -> tuple[str, bool]:
    """Return a file's text and whether it was Unicode, or raise a `TaskError` that names it."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(limits.FILE_BYTES + 1)
        if len(data) <= limits.FILE_BYTES:
            return decode(data)
        cause = _TOO_LARGE
    except FileNotFoundError:
        cause = "no such file. A relative path starts from the current folder."
    except OSError as error:
        cause = f"can't be read: {error.strerror}."
    except UnicodeError:
        cause = "is damaged, mixes encodings or has an unknown one. Save it as UTF-8."
    except ValueError:
        cause = "is not a usable file name."
    raise report(path, [Problem((), cause)])


def load(path: str | os.PathLike[str]) -> Document:
    """Read a task file, without checking its keys."""
    return read(path)[0]


def read(path: str | os.PathLike[str]) -> tuple[Document, list[str]]:
    """Return what `load` does, and the warnings about how the file was saved."""
    origin = os.fspath(path)
    text, is_unicode = read_text(origin)
    return loads(text, origin), [] if is_unicode else [f"{printable(origin)}: {NOT_UNICODE}"]


def loads(text: str, origin: str = "task") -> Document:
    """Read a task from YAML text, without checking its keys."""
    try:
        if len(text) > limits.FILE_BYTES:
            raise Problem((), _TOO_LARGE)
        if found := _CONTROL_CHARACTER.search(text):
            line = text.count("\n", 0, found.start()) + 1
            raise Problem(
                (), f"line {line} holds a control character. Remove it, and save as UTF-8 text."
            )
        task: Document = plain(_only_task(yaml_values.documents(text.lstrip("\ufeff"))))
    except Problem as problem:
        raise report(origin, [problem]) from None
    return task


def _only_task(documents: list[Any]) -> Any:
    tasks = [document for document in documents if document not in (None, {})]
    if not tasks:
        if {} in documents:
            return {}
        raise Problem((), "is empty. A task needs a `service` or `pool` section.")
    if len(tasks) > 1 and _is_header(tasks[0]):
        del tasks[0]
    if len(tasks) > 1:
        raise Problem(
            (),
            f"holds multiple tasks ({len(tasks)} YAML documents), but a service or pool takes "
            "a single one. Give each its own file.",
        )
    if not isinstance(tasks[0], dict):
        raise Problem((), "must be a map of keys such as `service:` and `run:`.")
    return tasks[0]


def _is_header(document: Any) -> bool:
    return (
        isinstance(document, dict)
        and document.keys() <= {"name", "execution"}
        and document.get("execution") in (None, "serial")
    )
