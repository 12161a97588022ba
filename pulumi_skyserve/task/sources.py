"""The places where a task names local files."""

import copy
import posixpath
from collections.abc import Mapping

from pulumi_skyserve.task.document import Document, Key, as_map, replaced, value_at
from pulumi_skyserve.task.normal import mounts

CONTENT = "content:"
#: This stands for a local source that `sky` uploaded, since SkyPilot can't tell us its content.
UNKNOWN_CONTENT = f"{CONTENT}unknown"

WORKDIR = ("workdir",)
#: Where the workdir lands on a replica.
REPLICA_WORKDIR = "~/sky_workdir"
TLS = [("service", "tls", "keyfile"), ("service", "tls", "certfile")]


def local_sources(document: Document) -> dict[Key, str]:
    """Return each key that names a local path, or the content pinned there, with its value."""
    keys: list[Key] = [WORKDIR]
    for destination, mount in as_map(document.get("file_mounts")).items():
        key = ("file_mounts", destination)
        keys += [key, (*key, "source")]
        if isinstance(listed := as_map(mount).get("source"), list):
            keys += [(*key, "source", str(i)) for i in range(len(listed))]
    values = {key: value_at(document, key) for key in (*keys, *TLS)}
    return {k: v for k, v in values.items() if isinstance(v, str) and not mounts.is_url(v)}


def replica_sources(document: Document) -> dict[Key, str]:
    """Return the local sources that replicas get. The load balancer's TLS files are left out."""
    return {key: source for key, source in local_sources(document).items() if key not in TLS}


def destination(key: Key) -> str:
    """Return where the workdir or a mount lands on a replica: an absolute path, or under `~/`."""
    if key == WORKDIR:
        return REPLICA_WORKDIR
    return key[1] if key[1].startswith("~/") else posixpath.join(REPLICA_WORKDIR, key[1])


def with_sources(document: Document, mapping: Mapping[Key, str]) -> Document:
    """Return a copy of the document with these keys set."""
    result = copy.deepcopy(document)
    for key, source in mapping.items():
        result = replaced(result, key, source)
    return result
