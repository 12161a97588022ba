"""Naming a task's local sources by their content."""

from pathlib import Path

from pulumi_skyserve.files import tree
from pulumi_skyserve.redaction.redactor import Redactor
from pulumi_skyserve.task import secret_places
from pulumi_skyserve.task.document import Document, Key
from pulumi_skyserve.task.errors import Problem, TaskError, report, spell
from pulumi_skyserve.task.normal import mounts
from pulumi_skyserve.task.sources import CONTENT, TLS, WORKDIR, local_sources, with_sources


def pin(document: Document, base: Path) -> tuple[Document, dict[Key, tree.Tree]]:
    """Scan every local source, and name it by its content in a copy of the document."""

    def hide(text: str) -> str:  # A path may contain a secret, and the CLI prints errors unchanged.
        return Redactor(secret_places.secret_values(document)).text(text)

    if problems := list(mounts.launch_problems(document)):
        raise report("task", problems, hide)
    trees = {}
    for key, path in local_sources(document).items():
        try:
            trees[key] = _scan_source(key, path, base)
        except (TaskError, Problem) as error:
            raise TaskError(f"{spell(tuple(map(hide, key)))}: {hide(str(error))}") from None
    return with_sources(document, {k: CONTENT + t.digest for k, t in trees.items()}), trees


def _scan_source(key: Key, path: str, base: Path) -> tree.Tree:
    if "\n" in path:
        raise Problem(key, "must be a path, not the content of a file.")
    found = tree.scan(path, base)
    if key == WORKDIR and found.is_file:
        raise Problem(key, "must be a folder. Send a single file with `file_mounts`.")
    if key in TLS and not found.is_file:
        raise Problem(key, "must be a file, not a folder.")
    return found
