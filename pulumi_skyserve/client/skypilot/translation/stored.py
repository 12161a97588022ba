"""Recovers the task that was submitted from the one that SkyPilot stored."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import errors
from pulumi_skyserve.client.skypilot import remote
from pulumi_skyserve.client.skypilot.translation import annotations, executables, inline, policies
from pulumi_skyserve.client.skypilot.translation.normal_form import from_skypilot
from pulumi_skyserve.model.snapshot import Stored
from pulumi_skyserve.redaction.redactor import MASK, Redactor
from pulumi_skyserve.task.document import as_map, without

#: An API server rewrites these keys from its catalogs, in ways that can't all be undone.
_RESPELLED = ("resources", "config", "volumes")
#: The bucket that SkyPilot adds to carry single files.
_CARRIER = re.compile(r"/tmp/sky-\w+-filemounts-files")
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")


def document(record: Mapping[str, Any]) -> tasks.Document | None:
    """The newest version's task as it is stored. None while the version is only reserved."""
    text = record.get("yaml_content")
    if text is None:
        return None
    if (found := annotations.read_yaml(text)) is None:
        raise errors.ControllerError(f"The task stored for {record.get('name')!r} is not YAML.")
    return found


def read(record: Mapping[str, Any]) -> Stored:
    fallback = annotations.in_entrypoint(record.get("entrypoint"), record.get("version"))
    text = record.get("yaml_content")
    # Cut out embedded archives, which would take far longer to parse than all the rest.
    found = document({**record, "yaml_content": text and remote.without_archives(str(text))})
    if found is None:
        return Stored(None, fallback)
    original = annotations.original(found)
    is_current = original.version == record.get("version")
    task, paths = _with_local_sources(executables.as_written(found), original, is_current)
    if block := inline.block_of(task):
        task = inline.as_written(task, block)
    if is_current:
        for name in _RESPELLED:
            if name in original.document and MASK not in str(original.document[name]):
                task = {**task, name: original.document[name]}
    annotation = original.annotation or dataclasses.replace(fallback, paths=paths)
    normal, altered = from_skypilot(task), tuple[str, ...]()
    if is_current and original.annotation:
        normal, altered = policies.undo(normal, original.as_submitted)
    return Stored(
        normal,
        annotation,
        bool(block),
        str(text),
        altered=altered,
        annotation_lost=original.annotation is None,
    )


def staged_copies(known: Stored) -> dict[str, str]:
    """The digest of each source that a task has in our folder on the controller, by its path."""
    if known.task is None or known.files_inside:
        return {}
    mounts = as_map((annotations.read_yaml(known.text) or {}).get("file_mounts"))
    found = {}
    for key, content in tasks.replica_sources(known.task.document).items():
        path = mounts.get(tasks.REPLICA_WORKDIR if key == ("workdir",) else key[1])
        if (
            isinstance(path, str)
            and path.startswith(remote.STAGING)
            and content != tasks.UNKNOWN_CONTENT
        ):
            found[path] = content.removeprefix(tasks.CONTENT)
    return found


def _with_local_sources(
    task: tasks.Document, original: annotations.Original, is_current: bool
) -> tuple[tasks.Document, dict[tasks.Key, str]]:
    """Undo the move of local files to the controller or a bucket. Also return their paths."""
    mounts = as_map(task.get("file_mounts"))
    mounts = {place: mount for place, mount in mounts.items() if not _CARRIER.fullmatch(place)}
    sent = _with_real_destinations(original, task, mounts)
    written = tasks.local_sources(sent)
    stored_sources: dict[tasks.Key, Any] = {}

    as_workdir = tasks.REPLICA_WORKDIR not in as_map(sent.get("file_mounts"))
    mount_key = ("file_mounts", tasks.REPLICA_WORKDIR)
    was_local = ("workdir",) in written or mount_key in tasks.local_sources(task)
    if as_workdir and was_local and tasks.REPLICA_WORKDIR in mounts:
        stored_sources["workdir",] = mounts[tasks.REPLICA_WORKDIR]
        mounts = without(mounts, tasks.REPLICA_WORKDIR)
    task = {**task, "file_mounts": mounts}
    stored_sources.update(tasks.local_sources(task))
    for key in written:
        if key[0] == "file_mounts" and key[1] in mounts and key not in stored_sources:
            stored_sources[key] = None
            task["file_mounts"] = {**task["file_mounts"], key[1]: sent["file_mounts"][key[1]]}

    pinned = {}
    for key, stand_in in stored_sources.items():
        # TLS files are fixed at creation, and nobody else stages files in our folder.
        is_ours = is_current or key[0] == "service" or str(stand_in).startswith(remote.STAGING)
        pinned[key] = (
            written.get(key, tasks.UNKNOWN_CONTENT)
            if original.annotation and is_ours
            else tasks.UNKNOWN_CONTENT
        )
    paths = {key: written[key] for key in stored_sources if key in written}
    return tasks.with_sources(task, pinned), paths


def _with_real_destinations(
    original: annotations.Original, task: tasks.Document, mounts: tasks.Document
) -> tasks.Document:
    """The original task, with variables and redactions in its mounts' destinations resolved."""
    secrets = tasks.secret_values(task, original.annotation.hidden if original.annotation else ())
    redactor = Redactor(secrets)
    unmasked = {redactor.text(place): place for place in mounts}
    values = {**as_map(task.get("envs")), **as_map(task.get("secrets"))}
    real = {}
    for place, mount in as_map(original.document.get("file_mounts")).items():
        filled = _VARIABLE.sub(lambda match: str(values.get(match[1], match[0])), str(place))
        real[unmasked.get(place, filled)] = mount
    return {**original.document, "file_mounts": real}
