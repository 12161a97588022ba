"""Undoing what a SkyPilot server fills in from its catalogs and accounts.

It turns `80GB+` into device names, finds the cloud of an instance type or a region, and picks a
store for a new bucket. None of that can be repeated offline, but the server keeps the task as it
was sent. Where the stored value is one that the sent value allows, the sent value is used.
"""

from typing import Any

from pulumi_skyserve.task import variables
from pulumi_skyserve.task.document import Document, as_map, without
from pulumi_skyserve.task.errors import Problem, TaskError
from pulumi_skyserve.task.normal import accelerators, form, infra, resources
from pulumi_skyserve.task.text import reading


def undo(stored: Document, sent_yaml: Any) -> Document:
    """The stored normal form, without what the server inferred from the task in `sent_yaml`."""
    if not isinstance(sent_yaml, str) or not _may_contain_inferences(stored):
        return stored
    try:
        sent = form.normalise(variables.substitute(variables.typed(reading.loads(sent_yaml))))
    except (TaskError, Problem):
        return stored
    result = dict(stored)
    if "resources" in sent and _allows_all(sent["resources"], stored.get("resources", {})):
        result["resources"] = sent["resources"]
    for destination, mount in sent.get("file_mounts", {}).items():
        found = as_map(stored.get("file_mounts")).get(destination)
        if isinstance(found, dict) and without(found, "store") == mount:
            result["file_mounts"] = {**result["file_mounts"], destination: mount}
    return result


def _may_contain_inferences(stored: Document) -> bool:
    section = stored.get("resources", {})
    return bool(section.keys() - {"ports", "cpus", "memory"}) or "file_mounts" in stored


def _allows_all(sent_section: Document, stored_section: Document) -> bool:
    sent, stored = resources.expand(sent_section), resources.expand(stored_section)
    origins = [_first_allowing(sent, choice) for choice in stored]
    if set(origins) != set(range(len(sent))):
        return False
    if len(sent) == 1:
        return True
    if resources.is_ordered(sent_section):
        return origins == sorted(origins) and resources.is_ordered(stored_section)
    return not resources.is_ordered(stored_section)


def _first_allowing(sent: list[Document], stored: Document) -> int:
    """The index of the first sent choice that allows the stored one, or -1 if none does."""
    return next((index for index, choice in enumerate(sent) if _allows(choice, stored)), -1)


def _allows(sent: Document, stored: Document) -> bool:
    if without(sent, "infra", "accelerators") != without(stored, "infra", "accelerators"):
        return False
    try:
        return _allows_place(sent, stored) and _allows_accelerator(sent, stored)
    except ValueError:
        return False


def _allows_place(sent: Document, stored: Document) -> bool:
    asked, found = infra.of(sent), infra.of(stored)
    if asked.zone and not asked.region:
        found = found._replace(region=None)
    if not asked.cloud and (asked.region or asked.zone or "instance_type" in sent):
        found = found._replace(cloud=None)
    return asked == found


def _allows_accelerator(sent: Document, stored: Document) -> bool:
    if sent.get("accelerators") == stored.get("accelerators"):
        return True
    asked, found = (accelerators.read(c.get("accelerators")) for c in (sent, stored))
    return asked.by_memory and asked.number == found.number
