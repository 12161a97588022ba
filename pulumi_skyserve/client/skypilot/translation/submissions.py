"""Builds the task that SkyPilot is sent from a submission."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from pulumi_skyserve import files
from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import errors
from pulumi_skyserve.client.skypilot import remote
from pulumi_skyserve.client.skypilot.translation import (
    annotations,
    earlier_files,
    executables,
    inline,
    stored,
)
from pulumi_skyserve.client.skypilot.translation.normal_form import to_skypilot
from pulumi_skyserve.model import effects, portability
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.model.snapshot import Snapshot, Stored
from pulumi_skyserve.model.submission import Submission
from pulumi_skyserve.task.document import without

_TLS = {
    ("service", "tls", "keyfile"): "tls_keyfile",
    ("service", "tls", "certfile"): "tls_certfile",
}


@dataclasses.dataclass(frozen=True)
class Payload:
    """An annotated task in SkyPilot's form, and the files that it names, by their archive paths."""

    task: tasks.Document = dataclasses.field(repr=False)
    trees: Mapping[str, files.Tree] = dataclasses.field(default_factory=dict)
    #: The digest of each source that the task names in our folder on the controller, by its path.
    copies: Mapping[str, str] = dataclasses.field(default_factory=dict)
    #: Whether the task is written just like an earlier version's, so that SkyPilot keeps replicas.
    keeps: bool = False


def for_skylet(
    name: str, submission: Submission, stage: str, with_tls: bool, live: Stored | None = None
) -> Payload:
    """Each version gets its own copy of each mount, as SkyPilot deletes it with the version."""
    document = _with_files_inside(submission, live)
    paths, packed, copies = _tls_paths(name, document), {}, {}
    for index, (key, digest) in enumerate(_digests(document, with_tls).items()):
        if key in _TLS:
            packed[_TLS[key]] = _tree(submission, key, digest)
            continue
        if len(key) > 2:
            raise errors.UnsupportedError("Only an API server can upload local files to a bucket.")
        paths[key] = remote.staged_source(name, stage, index)
        copies[paths[key]] = digest
        if digest in submission.content:  # If it isn't, the controller has kept a copy.
            packed[f"sources/{index}"] = submission.content[digest]
    task = to_skypilot(tasks.with_sources(document, paths))
    if isinstance(task.get("workdir"), str):  # A controller takes a workdir as one more mount.
        task["file_mounts"][tasks.REPLICA_WORKDIR] = task.pop("workdir")
    return Payload(_annotated(task, submission, None, live), packed, copies)


def for_api_server(
    name: str, submission: Submission, version: int, live: Stored | None = None
) -> Payload:
    document = _with_files_inside(submission, live)
    digests = _digests(document, with_tls=version == 1)
    trees = {key: _tree(submission, key, digest) for key, digest in digests.items()}
    paths = _tls_paths(name, document)
    paths.update({key: f"files/{index}" for index, key in enumerate(trees)})
    task = executables.restoring(to_skypilot(tasks.with_sources(document, paths)), trees)
    if trees:  # With no mapping, a path would mean the server's own disk.
        task["file_mounts_mapping"] = {path: path for path in paths.values()}
    task |= _resolved_volumes(submission, live)
    packed = {paths[key]: tree for key, tree in trees.items()}
    annotated = _annotated(task, submission, version, live)
    earlier = (submission.earlier, live)
    return Payload(
        annotated, packed, keeps=any(_shares_replicas(e, submission) for e in earlier if e)
    )


def with_tls_mapped(payload: Payload) -> Payload:
    """Map the TLS paths. After 0.14.1 a server requires that, though an update never reads them."""
    paths = [path for key in _TLS if (path := tasks.value_at(payload.task, key))]
    if not paths or "file_mounts_mapping" in payload.task:
        return payload
    mapping = {path: path for path in paths}
    return dataclasses.replace(payload, task={**payload.task, "file_mounts_mapping": mapping})


def keeping_replicas(
    name: str, record: Mapping[str, Any], submission: Submission, version: int | None
) -> Payload | None:
    """The live or the earlier task with a new `service` section, if that is all that differs.

    SkyPilot keeps replicas only when the rest is written exactly as before, possibly by another
    client. A task that an admin policy has altered isn't reused, as it would be altered again.
    """
    document, live = submission.task.document, stored.read(record)
    for known in (submission.earlier, live):
        if known is None or known.altered or not _shares_replicas(known, submission):
            continue
        spelled = annotations.read_yaml(known.text) or {}
        if spelled.get("file_mounts") == {} and not isinstance(spelled.get("workdir"), str):
            sent = to_skypilot(tasks.with_sources(document, _tls_paths(name, document)))
            task = {**without(spelled, "pool"), "service": sent["service"]}
            return Payload(_annotated(task, submission, version, live), keeps=True)
    return None


def may_keep_replicas(live: Snapshot, payload: Payload) -> bool:
    """Whether SkyPilot may renumber a replica. An older version's task is unknown, so it may."""
    versions = {row.version for row in live.replicas if row.live}
    if not versions or payload.task.get("file_mounts") != {}:
        return False
    return payload.keeps or versions != {live.version}


def may_renumber_serving(live: Snapshot, payload: Payload, submission: Submission) -> bool:
    """Whether SkyPilot may renumber a replica that takes traffic. Only that can open a gap."""
    if live.kind == "pool" or not may_keep_replicas(live, payload):
        return False
    serving = {row.version for row in live.replicas if row.ready}
    if _shares_replicas(live.stored, submission):
        return live.version in serving
    return bool(serving - {live.version})


def with_new_annotation(record: Mapping[str, Any], annotation: Annotation) -> Payload:
    """The live task exactly as it is stored, except for its annotation."""
    live, task = stored.document(record), stored.read(record).task
    if live is None or task is None:
        raise errors.RefusedError(
            f"An update of {record['name']!r} has reserved a version and not finished, so there is "
            "no task to annotate. Update it first."
        )
    carried = earlier_files.dumps(earlier_files.loads(record["yaml_content"]))
    return Payload(
        annotations.annotated(live, task.document, annotation, record["version"], carried)
    )


def _annotated(
    task: tasks.Document, submission: Submission, version: int | None, live: Stored | None
) -> tasks.Document:
    carried = earlier_files.dumps(earlier_files.to_carry(submission, live))
    document, annotation = submission.task.document, submission.annotation
    task = _with_next_target(task, submission)
    return annotations.annotated(task, document, annotation, version, carried)


def _with_next_target(task: tasks.Document, submission: Submission) -> tasks.Document:
    """SkyPilot sizes an update by the previous version's target, and with none takes the minimum.

    So a busy service would shrink as its hold ends, and grow again only after the upscale delay.
    """
    scaling = submission.task.scaling
    if not submission.next_target_qps or scaling.target_qps_per_replica:
        return task
    policy = {
        **task["service"].get("replica_policy", {}),
        "min_replicas": scaling.min_replicas,
        "max_replicas": scaling.max_replicas,
        "target_qps_per_replica": submission.next_target_qps,
    }
    return {**task, "service": {**without(task["service"], "replicas"), "replica_policy": policy}}


def _shares_replicas(known: Stored, submission: Submission) -> bool:
    if known.task is None or known.files_inside != submission.files_inside:
        return False
    changed = tasks.changed_keys(known.task.document, submission.task.document)
    return all(effects.of(key) is not effects.Effect.REPLACE_REPLICAS for key in changed)


def _resolved_volumes(submission: Submission, live: Stored | None) -> tasks.Document:
    """Reuse a create's volume lookup and the `resources` that it pinned. Updates don't look up."""
    for known in (submission.earlier, live):
        if known and known.task and portability.has_same_volumes(known.task, submission.task):
            spelled = annotations.read_yaml(known.text) or {}
            if spelled.get("volume_mounts"):
                return {name: spelled[name] for name in ("volume_mounts", "resources")}
    return {}


def _with_files_inside(submission: Submission, live: Stored | None) -> tasks.Document:
    """The task, with its files in its `setup` if they are to travel there."""
    document = submission.task.document
    if not submission.files_inside:
        return document
    for known in (submission.earlier, live):
        if known and known.carries_files_of(submission.task):
            return inline.carrying(
                document, inline.block_of(annotations.read_yaml(known.text) or {})
            )
    digests = _digests(document, with_tls=False)
    sent_before, archives = earlier_files.available(submission.earlier, live), {}
    for key, digest in digests.items():
        packed, before = files.pack(_tree(submission, key, digest)), sent_before.get(digest)
        # Replicas are kept only if the bytes are the same, and another zlib may have made those.
        archives[key] = before if before and before.has_content_of(packed) else packed
    return inline.carrying(document, inline.commands(digests, archives))


def _digests(document: tasks.Document, with_tls: bool) -> dict[tasks.Key, str]:
    """The digests of the files to send. TLS is fixed at creation, so an update omits its files."""
    sources = tasks.local_sources(document) if with_tls else tasks.replica_sources(document)
    return {key: pinned.removeprefix(tasks.CONTENT) for key, pinned in sources.items()}


def _tree(submission: Submission, key: tasks.Key, digest: str) -> files.Tree:
    if digest not in submission.content:
        raise errors.UnsupportedError(
            f"The files for `{key[0]}` are not at hand, and SkyPilot keeps no copy to reuse."
        )
    return submission.content[digest]


def _tls_paths(name: str, document: tasks.Document) -> dict[tasks.Key, str]:
    """Where a service's TLS files are kept on its controller."""
    keys = _TLS.keys() & tasks.local_sources(document).keys()
    return {key: f"{remote.service_folder(name)}/{_TLS[key]}" for key in keys}
