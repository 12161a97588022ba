"""Converts between a task's normal form and the document that SkyPilot takes and stores."""

import copy

from pulumi_skyserve.client.skypilot.translation import server_choices
from pulumi_skyserve.task import parsing, variables
from pulumi_skyserve.task.document import Document, without
from pulumi_skyserve.task.normal import resources
from pulumi_skyserve.task.views import Task

_POOL_RUN = "true"


def from_skypilot(document: Document) -> Task:
    """The normal form of a task that SkyPilot stored, without what its server filled in."""
    task = parsing.from_stored(document)
    sent = task.written.get("_user_specified_yaml")
    return Task(server_choices.undo(task.document, sent), task.written)


def to_skypilot(document: Document) -> Document:
    """Add to a normal form what SkyPilot's own client adds before it sends a task."""
    task = copy.deepcopy(document)
    task.setdefault("file_mounts", {})
    if implied := variables.for_git(task):
        task["envs"] = {**implied, **task.get("envs", {})}
    if "pool" in task:
        return {"service": {"pool": task["pool"]}, **without(task, "pool"), "run": _POOL_RUN}
    task["service"].setdefault("readiness_probe", {"path": "/"})
    if isinstance(port := task["service"].get("ports"), int):
        task.setdefault("envs", {}).setdefault(variables.PORT, str(port))
        task["resources"] = resources.opening(task.get("resources", {}), port)
    return task
