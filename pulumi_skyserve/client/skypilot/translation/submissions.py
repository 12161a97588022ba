"""From a submission to the task that SkyPilot is sent. Nothing here does I/O."""

from collections.abc import Mapping
from typing import Any

from pulumi_skyserve import files
from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import errors
from pulumi_skyserve.client.skypilot import remote
from pulumi_skyserve.client.skypilot.translation import executables, stored
from pulumi_skyserve.client.skypilot.translation.normal_form import to_skypilot
from pulumi_skyserve.model.submission import Submission
from pulumi_skyserve.task.document import without

TLS = {
    ("service", "tls", "keyfile"): "tls_keyfile",
    ("service", "tls", "certfile"): "tls_certfile",
}


def trees(submission: Submission, with_tls: bool) -> dict[tasks.Key, files.Tree]:
    """The files to send. TLS is fixed at creation, so an update can do without its files."""
    found = {}
    for key, pinned in tasks.local_sources(submission.task.document).items():
        if key in TLS and not with_tls:
            continue
        digest = pinned.removeprefix(tasks.CONTENT)
        if digest not in submission.content:
            raise errors.UnsupportedError(
                f"The files for `{key[0]}` are not at hand, and SkyPilot keeps no copy to reuse."
            )
        found[key] = submission.content[digest]
    return found


def tls_paths(name: str, document: tasks.Document) -> dict[tasks.Key, str]:
    """Where a service's TLS files are kept on its controller."""
    keys = TLS.keys() & tasks.local_sources(document).keys()
    return {key: f"{remote.service_folder(name)}/{TLS[key]}" for key in keys}


def for_controller(document: tasks.Document, paths: Mapping[tasks.Key, str]) -> tasks.Document:
    """The task as a controller launches it, with its workdir as one more mount."""
    task = to_skypilot(tasks.with_sources(document, paths))
    if isinstance(task.get("workdir"), str):
        task["file_mounts"][executables.WORKDIR] = task.pop("workdir")
    return task


def keeping_replicas(
    name: str, record: Mapping[str, Any], document: tasks.Document
) -> tasks.Document | None:
    """The live task with a new `service` section, if that is all that differs.

    SkyPilot keeps replicas only when the rest is spelled exactly as before, and the live task may
    have been spelled by another client. A kept replica would keep its port.
    """
    live, old = stored.document(record), stored.read(record).task
    if live is None or old is None or live.get("file_mounts") != {}:
        return None
    for key in tasks.changed_keys(old.document, document):
        if key[0] not in ("service", "pool") or key == ("service", "ports"):
            return None
    service = for_controller(document, tls_paths(name, document))["service"]
    return {**without(live, "pool"), "service": service}
