"""The `file_mounts` section: its normal form, and what SkyPilot refuses at launch."""

import re
from collections.abc import Iterator
from typing import Any

from pulumi_skyserve.task.declared import DEFAULTS
from pulumi_skyserve.task.document import Document, as_map, present, trimmed, without
from pulumi_skyserve.task.errors import Problem

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*://")
_STORE_BY_SCHEME = {
    "s3": "s3",
    "gs": "gcs",
    "https": "azure",
    "r2": "r2",
    "cos": "ibm",
    "oci": "oci",
    "nebius": "nebius",
    "cw": "coreweave",
    "vastdata": "vastdata",
    "hf": "hf",
}
STORES = (*_STORE_BY_SCHEME.values(), "volume")


def is_url(source: str) -> bool:
    """Whether a source names a bucket, not a local path."""
    return _URL.match(source) is not None


def normalise(mounts: Document) -> Document:
    return {
        destination: _storage(mount) if isinstance(mount, dict) else mount
        for destination, mount in present(mounts).items()
    }


def _storage(mount: Document) -> Document:
    result = without(mount, "_is_sky_managed")
    for name, fix_case in (("mode", str.upper), ("type", str.upper), ("store", str.lower)):
        if isinstance(result.get(name), str):
            result[name] = fix_case(result[name])
    defaults: dict[str, Any] = dict(DEFAULTS["Storage"])
    if result.get("store") == "volume":
        defaults["persistent"] = False
    if isinstance(source := result.get("source"), str) and is_url(source):
        result.pop("name", None)  # The URL names the bucket.
        defaults["store"] = _STORE_BY_SCHEME.get(source.partition(":")[0])
    return trimmed(result, defaults)


def launch_problems(document: Document) -> Iterator[Problem]:
    """Mounts that SkyPilot reads without complaint and then can't launch."""
    for destination, source in as_map(document.get("file_mounts")).items():
        key = ("file_mounts", destination)
        if is_url(destination):
            yield Problem(key, "the destination must be a path on the replica, not a bucket URL.")
        elif destination.rstrip("/") == "~/sky_workdir" and document.get("workdir"):
            yield Problem(key, "the `workdir` lands there. Choose another destination.")
        elif isinstance(source, str) and (
            destination.endswith("/") or (source.endswith("/") and not is_url(source))
        ):
            yield Problem(key, "neither side of a mount may end in `/`. Remove the slash.")
