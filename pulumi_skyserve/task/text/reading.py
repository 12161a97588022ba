"""Finding the one task in a file."""

import json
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
    "Move long scripts and data into the workdir."
)
_GUESSED = "is not Unicode, so it was read as Windows-1252, which may garble it. Save it as UTF-8."
_CONTROL_CHARACTER = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]"
)


def decode(data: bytes) -> tuple[str, bool]:
    """The text of a file, and whether it was Unicode. Raises UnicodeError if it is damaged."""
    import charset_normalizer  # A refresh reads no file, so it should not pay for this import.

    # Left to weigh how natural each reading looks, the library takes short UTF-8 for UTF-16. So it
    # is offered only the Unicode form that the first bytes name, and too little text to weigh.
    choices = [json.detect_encoding(data).removesuffix("-sig"), "cp1252"]
    found = charset_normalizer.from_bytes(
        data, 1, chunk_size=1, threshold=math.inf, cp_isolation=choices, preemptive_behaviour=False
    ).best()
    if found is None or (found.encoding == "cp1252" and b"\0" in data):
        raise UnicodeError
    return str(found).lstrip("\ufeff"), found.encoding != "cp1252"


def load(path: str | os.PathLike[str]) -> Document:
    """Read a task file, without checking its keys."""
    return read(path)[0]


def read(path: str | os.PathLike[str]) -> tuple[Document, list[str]]:
    """What `load` gives, and the warnings about how the file was saved."""
    origin = os.fspath(path)
    try:
        with open(os.path.expanduser(origin), "rb") as file:
            data = file.read(limits.FILE_BYTES + 1)
        if len(data) <= limits.FILE_BYTES:
            text, is_unicode = decode(data)
            return loads(text, origin), [] if is_unicode else [f"{printable(origin)}: {_GUESSED}"]
        cause = _TOO_LARGE
    except FileNotFoundError:
        cause = "no such file. A relative path starts from the current folder."
    except OSError as error:
        cause = f"can't be read: {error.strerror}."
    except UnicodeError:
        cause = "is damaged, or is neither Unicode nor Windows-1252 text. Save it as UTF-8."
    except ValueError:
        cause = "is not a usable file name."
    raise report(origin, [Problem((), cause)])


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
