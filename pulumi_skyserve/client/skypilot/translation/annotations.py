"""Where a `Mark` lives on SkyPilot.

SkyPilot stores a task's `_user_specified_yaml` for display, and leaves it out when it decides
whether an update may keep the replicas. We fill it with a redacted copy of the task as it was
submitted, and put the mark in that copy's `_metadata`. An update by hand replaces it, so the owner
is also in the service's `entrypoint`, which is fixed at creation. So can an admin policy that
builds a task anew, and through an API server the entrypoint also tells which create it came from.
"""

import dataclasses
import re
import urllib.parse
from typing import Any

import yaml

from pulumi_skyserve import task as tasks
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.task.document import as_map, without

COPY = "_user_specified_yaml"

_NAME = "pulumi-skyserve"
_ENTRYPOINT = re.compile(rf"{_NAME} owner=(\S*)(?: token=(\S*) submission=(\S*) workspace=(\S*))?")
_MOST_NESTED = 20


@dataclasses.dataclass(frozen=True)
class Original:
    """A task as its author sent it: we, or someone with `sky`."""

    document: tasks.Document = dataclasses.field(repr=False)
    annotation: Annotation | None = None
    #: The version that the copy was sent as, if its sender knew.
    version: int | None = None

    @property
    def as_submitted(self) -> tasks.Document:
        """The document without the mark."""
        metadata = without(as_map(self.document.get("_metadata")), _NAME)
        return without(self.document, "_metadata") | ({"_metadata": metadata} if metadata else {})


def marked(
    task: tasks.Document, submitted: tasks.Document, annotation: Annotation, version: int | None
) -> tasks.Document:
    """The task for SkyPilot, with the mark and a copy of the normal form that it stands for."""
    copy = tasks.redacted(submitted, annotation.hidden)
    entry = {**annotation.to_json(), "version": version}
    copy["_metadata"] = {**as_map(copy.get("_metadata")), _NAME: entry}
    return {**task, COPY: tasks.dumps(copy)}


def original(stored: tasks.Document) -> Original:
    document = read_yaml(stored.get(COPY)) or {}
    resized = False
    for _ in range(_MOST_NESTED):  # `pool apply --workers` wraps the whole of the last task.
        if (inner := read_yaml(document.get(COPY))) is None:
            break
        document, resized = inner, True
    entry = as_map(document.get("_metadata")).get(_NAME)
    if not isinstance(entry, dict):
        return Original(document)
    annotation = Annotation.from_json(entry)
    if resized:
        annotation = dataclasses.replace(annotation, submission="", from_program=False)
    return Original(document, annotation, entry.get("version"))


def entrypoint(annotation: Annotation, whole: bool = False) -> str:
    names = ("owner", "token", "submission", "workspace") if whole else ("owner",)
    words = [
        f"{name}={urllib.parse.quote(getattr(annotation, name), safe='/:@')}" for name in names
    ]
    return " ".join([_NAME, *words])


def in_entrypoint(entrypoint: Any, version: Any) -> Annotation:
    """What is left of a mark that the task has lost."""
    match = _ENTRYPOINT.fullmatch(entrypoint) if isinstance(entrypoint, str) else None
    if not match:
        return Annotation()
    owner, token, submission, workspace = map(urllib.parse.unquote, match.groups(""))
    if version != 1:
        return Annotation(owner, workspace=workspace)
    return Annotation(owner, token, submission, from_program=bool(token), workspace=workspace)


def read_yaml(text: Any) -> tasks.Document | None:
    """The map in some YAML text, if that is what it is."""
    try:
        document = yaml.safe_load(text) if isinstance(text, str) else None
    except (yaml.YAMLError, ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None
