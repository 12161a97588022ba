"""Finding the one task in a file."""

import os
import re
from typing import Any

from pulumi_skyserve.task import limits
from pulumi_skyserve.task.document import Document, plain
from pulumi_skyserve.task.errors import Problem, report
from pulumi_skyserve.task.text import encoding, yaml_values

_TOO_LARGE = (
    f"is larger than the limit of {limits.FILE_BYTES >> 20} MiB. "
    "Move long scripts and data into the workdir."
)
_CONTROL_CHARACTER = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]"
)


def load(path: str | os.PathLike[str]) -> Document:
    """Read a task file, without checking its keys."""
    origin = os.fspath(path)
    try:
        with open(os.path.expanduser(origin), "rb") as file:
            data = file.read(limits.FILE_BYTES + 1)
        if len(data) <= limits.FILE_BYTES:
            return loads(encoding.decode(data), origin)
        cause = _TOO_LARGE
    except FileNotFoundError:
        cause = "no such file. A relative path starts from the current folder."
    except OSError as error:
        cause = f"can't be read: {error.strerror}."
    except UnicodeDecodeError as error:
        cause = f"is damaged {error.encoding.upper()} text. Save it as UTF-8."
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
