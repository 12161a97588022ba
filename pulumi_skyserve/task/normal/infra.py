"""Where a replica runs: `infra`, or the older `cloud`, `region` and `zone`."""

from typing import Any, NamedTuple

from pulumi_skyserve.task.document import Document

PARTS = ("cloud", "region", "zone")
CLOUDS = (
    "aws", "azure", "cudo", "do", "fluidstack", "gcp", "hyperbolic", "ibm", "kubernetes", "lambda",
    "mithril", "nebius", "oci", "paperspace", "primeintellect", "runpod", "scp", "seeweb",
    "shadeform", "slurm", "ssh", "vast", "verda", "vsphere", "yotta",
)  # fmt: skip


class Place(NamedTuple):
    """A cloud, region and zone. None means any."""

    cloud: str | None = None
    region: str | None = None
    zone: str | None = None

    def __str__(self) -> str:
        parts = list(self)
        while parts and parts[-1] is None:
            parts.pop()
        return "/".join(part or "*" for part in parts)


def read(text: Any) -> Place:
    """The place that an `infra` string names. Raises ValueError."""
    if isinstance(text, str):
        trimmed = text.strip().strip("/")
        if not trimmed:
            return Place()
        cloud, *rest = parts = [part.strip() for part in trimmed.split("/")]
        cloud = "kubernetes" if cloud.lower() == "k8s" else cloud.lower()
        if rest and cloud in ("kubernetes", "ssh"):
            rest = ["/".join(rest)]
        if all(parts) and len(rest) <= 2:
            return Place(*(None if part == "*" else part for part in (cloud, *rest)))
    raise ValueError("must be cloud[/region[/zone]], k8s/CONTEXT or ssh/POOL.")


def of(candidate: Document) -> Place:
    """The place that a candidate names, in either style. Raises ValueError."""
    if candidate.get("infra") is not None:
        return read(candidate["infra"])
    cloud, region, zone = (str(candidate.get(part) or "") or None for part in PARTS)
    if region and cloud and cloud.lower() == "ssh":
        region = region.removeprefix("ssh-")
    return read(str(Place(cloud, region, zone)))
