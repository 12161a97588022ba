"""From a submission to the task that SkyPilot is sent. Nothing here does I/O."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from pulumi_skyserve import files
from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import errors
from pulumi_skyserve.client.skypilot import remote
from pulumi_skyserve.client.skypilot.translation import executables, marks, stored
from pulumi_skyserve.client.skypilot.translation.normal_form import to_skypilot
from pulumi_skyserve.model.mark import Mark
from pulumi_skyserve.model.submission import Submission
from pulumi_skyserve.task.document import without

_TLS = {
    ("service", "tls", "keyfile"): "tls_keyfile",
    ("service", "tls", "certfile"): "tls_certfile",
}


@dataclasses.dataclass(frozen=True)
class Parcel:
    """A marked task in SkyPilot's form, and the files that it names, by their archive paths."""

    task: tasks.Document = dataclasses.field(repr=False)
    trees: Mapping[str, files.Tree] = dataclasses.field(default_factory=dict)


def for_skylet(name: str, submission: Submission, stage: str, with_tls: bool) -> Parcel:
    """Each mount of each version gets its own copy, as SkyPilot deletes it with the version."""
    document = submission.task.document
    paths, packed = _tls_paths(name, document), {}
    for index, (key, tree) in enumerate(_trees(submission, with_tls).items()):
        if key in _TLS:
            packed[_TLS[key]] = tree
        elif len(key) > 2:
            raise errors.UnsupportedError("Only an API server can upload local files to a bucket.")
        else:
            packed[f"sources/{index}"] = tree
            paths[key] = remote.staged_source(name, stage, index)
    task = to_skypilot(tasks.with_sources(document, paths))
    if isinstance(task.get("workdir"), str):  # A controller takes a workdir as one more mount.
        task["file_mounts"][executables.WORKDIR] = task.pop("workdir")
    return Parcel(marks.marked(task, document, submission.mark, None), packed)


def for_api_server(name: str, submission: Submission, version: int) -> Parcel:
    document = submission.task.document
    trees = _trees(submission, with_tls=version == 1)
    paths = _tls_paths(name, document)
    paths.update({key: f"files/{index}" for index, key in enumerate(trees)})
    task = executables.restoring(to_skypilot(tasks.with_sources(document, paths)), trees)
    if trees:  # With no mapping, a path would mean the server's own disk.
        task["file_mounts_mapping"] = {path: path for path in paths.values()}
    packed = {paths[key]: tree for key, tree in trees.items()}
    return Parcel(marks.marked(task, document, submission.mark, version), packed)


def keeping_replicas(
    name: str, record: Mapping[str, Any], submission: Submission, version: int | None
) -> Parcel | None:
    """The live task with a new `service` section, if that is all that differs.

    SkyPilot keeps replicas only when the rest is spelled exactly as before, and the live task may
    have been spelled by another client. A kept replica would keep its port.
    """
    document = submission.task.document
    live, old = stored.document(record), stored.read(record).task
    if live is None or old is None or live.get("file_mounts") != {}:
        return None
    for key in tasks.changed_keys(old.document, document):
        if key[0] not in ("service", "pool") or key == ("service", "ports"):
            return None
    service = to_skypilot(tasks.with_sources(document, _tls_paths(name, document)))["service"]
    task = {**without(live, "pool"), "service": service}
    return Parcel(marks.marked(task, document, submission.mark, version))


def with_new_mark(record: Mapping[str, Any], mark: Mark) -> Parcel:
    """The live task exactly as it is stored, but for its mark."""
    live, task = stored.document(record), stored.read(record).task
    if live is None or task is None:
        raise errors.RefusedError(
            f"An update of {record['name']!r} has reserved a version and not finished, so there is "
            "no task to mark. Update it first."
        )
    return Parcel(marks.marked(live, task.document, mark, record["version"]))


def _trees(submission: Submission, with_tls: bool) -> dict[tasks.Key, files.Tree]:
    """The files to send. TLS is fixed at creation, so an update can do without its files."""
    found = {}
    for key, pinned in tasks.local_sources(submission.task.document).items():
        if key in _TLS and not with_tls:
            continue
        digest = pinned.removeprefix(tasks.CONTENT)
        if digest not in submission.content:
            raise errors.UnsupportedError(
                f"The files for `{key[0]}` are not at hand, and SkyPilot keeps no copy to reuse."
            )
        found[key] = submission.content[digest]
    return found


def _tls_paths(name: str, document: tasks.Document) -> dict[tasks.Key, str]:
    """Where a service's TLS files are kept on its controller."""
    keys = _TLS.keys() & tasks.local_sources(document).keys()
    return {key: f"{remote.service_folder(name)}/{_TLS[key]}" for key in keys}
