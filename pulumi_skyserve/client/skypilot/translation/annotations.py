"""Stores and reads a service's ownership annotation on SkyPilot.

SkyPilot stores a task's `_user_specified_yaml` for display, and ignores it when it decides whether
an update may keep the replicas. We fill it with a redacted copy of the submitted task, and put the
annotation in that copy's `_metadata`. A manual update replaces the copy, and so can an admin policy
that builds a new task. So the owner is also in the service's `entrypoint`, which is fixed at
creation. Through an API server, the entrypoint also identifies the create that made the service.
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
    """A task as it was sent, either by us or by someone who used `sky`."""

    document: tasks.Document = dataclasses.field(repr=False)
    annotation: Annotation | None = None
    #: The version that the copy was sent as, if its sender knew.
    version: int | None = None

    @property
    def as_submitted(self) -> tasks.Document:
        """The document without the annotation."""
        metadata = without(as_map(self.document.get("_metadata")), _NAME)
        return without(self.document, "_metadata") | ({"_metadata": metadata} if metadata else {})


def annotated(
    task: tasks.Document,
    submitted: tasks.Document,
    annotation: Annotation,
    version: int | None,
    comments: str = "",
) -> tasks.Document:
    """The task for SkyPilot, with the annotation and a redacted copy of the submitted task."""
    copy = tasks.redacted(submitted, annotation.hidden)
    entry = {**annotation.to_json(), "version": version}
    copy["_metadata"] = {**as_map(copy.get("_metadata")), _NAME: entry}
    return {**task, COPY: comments + tasks.dumps(copy)}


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
    """Recover what the entrypoint has of an annotation, for a task that has lost its own."""
    match = _ENTRYPOINT.fullmatch(entrypoint) if isinstance(entrypoint, str) else None
    if not match:
        return Annotation()
    owner, token, submission, workspace = map(urllib.parse.unquote, match.groups(""))
    if version != 1:
        return Annotation(owner, workspace=workspace)
    return Annotation(owner, token, submission, from_program=bool(token), workspace=workspace)


def read_yaml(text: Any) -> tasks.Document | None:
    """Parse YAML text, and return None unless it is a map."""
    try:
        document = yaml.safe_load(text) if isinstance(text, str) else None
    except (yaml.YAMLError, ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None
