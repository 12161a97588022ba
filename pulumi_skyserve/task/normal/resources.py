"""Expands the `resources` section into candidates, and folds them back into a normal form."""

import contextlib
from collections.abc import Callable
from typing import Any

from pulumi_skyserve.task import limits
from pulumi_skyserve.task.declared import DEFAULTS
from pulumi_skyserve.task.document import Document, as_map, canonical, present, trimmed, without
from pulumi_skyserve.task.errors import Problem
from pulumi_skyserve.task.normal import accelerators, infra, ports, quantities

GROUPS = ("any_of", "ordered")

_NO_EFFECT = ("ephemeral_storage", "_no_missing_accel_warnings")


def alternatives(section: Document) -> list[Document]:
    """The maps listed under `any_of` or `ordered`."""
    listed = section.get("any_of") or section.get("ordered")
    return [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []


def unaliased(section: Document) -> Document:
    """The section with `gpus` written as `accelerators`."""
    if section.get("gpus") is None:
        return without(section, "gpus")
    return {**without(section, "gpus"), "accelerators": section["gpus"]}


def is_ordered(section: Document) -> bool:
    """Whether earlier candidates are preferred."""
    if section.get("any_of"):
        return False
    return bool(section.get("ordered")) or isinstance(unaliased(section).get("accelerators"), list)


def expand(section: Document) -> list[Document]:
    """Every candidate, with at most one accelerator, and otherwise as written."""
    outer = unaliased(without(section, *GROUPS))
    candidates = []
    for inner in alternatives(section) or [{}]:
        merged = {**outer, **unaliased(inner)}
        merged["labels"] = {**as_map(outer.get("labels")), **as_map(inner.get("labels"))} or None
        for choice in accelerators.choices(merged.get("accelerators")) or [None]:
            candidates.append(present({**merged, "accelerators": choice}))
        if len(candidates) > limits.CANDIDATES:
            raise Problem(("resources",), f"has more than {limits.CANDIDATES:,} candidates.")
    return candidates


def fold(candidates: list[Document], *, ordered: bool) -> Document:
    """The section that expands to these candidates, with what they share written once."""
    distinct = {canonical(candidate): candidate for candidate in candidates}
    first, *others = [distinct[text] for text in (distinct if ordered else sorted(distinct))]
    if not others:
        return first
    shared = {
        name: value
        for name, value in first.items()
        if all(other.get(name) == value for other in others)
    }
    listed = [without(candidate, *shared) for candidate in (first, *others)]
    return {**shared, "ordered" if ordered else "any_of": listed}


def opening(section: Document, port: int) -> Document:
    """The section with the port open in every candidate."""
    result = dict(section)
    listed = alternatives(section)
    if "ports" in section or not listed or not all("ports" in inner for inner in listed):
        result["ports"] = ports.edited(section.get("ports"), add=port)
    for group in GROUPS:
        if isinstance(section.get(group), list):
            result[group] = [
                opening(inner, port) if "ports" in as_map(inner) else inner
                for inner in section[group]
            ]
    return result


def normalise(candidate: Document) -> Document:
    """The normal form of one candidate. A value that isn't understood is left as it is."""
    result = without(candidate, *_NO_EFFECT)
    for name in result.keys() & _SPELLINGS.keys():
        with contextlib.suppress(ValueError):
            result[name] = _SPELLINGS[name](result[name])
    with contextlib.suppress(ValueError):
        place = _apply_tpu_defaults(result, infra.of(result))
        result = {**without(result, *infra.PARTS), "infra": str(place)}
        result["image_id"] = _image(result.get("image_id"), place)
    return dict(sorted(trimmed(result, DEFAULTS["Candidate"]).items()))


def _apply_tpu_defaults(candidate: Document, place: infra.Place) -> infra.Place:
    """A TPU implies its cloud and runtime. Drops the runtime if implied, and returns the place."""
    name = str(candidate.get("accelerators", "")).partition(":")[0]
    if not name.startswith("tpu"):
        return place
    arguments = as_map(candidate.get("accelerator_args"))
    if arguments.get("tpu_vm") is False:
        runtime = "2.12.0"
    elif name.startswith("tpu-v5"):
        runtime = "v2-alpha-tpuv5"
    else:
        runtime = "v2-alpha-tpuv6e" if name.startswith("tpu-v6e") else "tpu-vm-base"
    candidate["accelerator_args"] = trimmed(arguments, {"runtime_version": runtime, "tpu_vm": True})
    on_kubernetes = name.endswith(("slice", "device")) or arguments.get("multi_host")
    return place._replace(cloud=place.cloud or ("kubernetes" if on_kubernetes else "gcp"))


def _image(value: Any, place: infra.Place) -> Any:
    if isinstance(value, dict) and len(value) == 1:
        [(region, image)] = value.items()
        if region == "docker" and isinstance(image, str):
            value = "docker:" + image.strip().removeprefix("docker:")
        elif region in ("null", "~", place.region) and isinstance(image, str):
            value = image
    elif isinstance(value, dict) and "null" in value and place.region:
        value = {**without(value, "null"), place.region: value["null"]}
    if not isinstance(value, str):
        return value
    image = value.strip()
    if image and place.cloud == "kubernetes":
        return "docker:" + image.removeprefix("docker:")
    return image


def _autostop(value: Any) -> Any:
    if value is False:
        return False
    if isinstance(value, dict):
        return {"idle_minutes": 0, **trimmed(value, {"down": False})}
    minutes = 0 if value is True else quantities.minutes(value)
    return {"idle_minutes": minutes} if minutes >= 0 else value


def _job_recovery(value: Any) -> Any:
    return None if "none" in (value, as_map(value).get("strategy")) else value


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


_SPELLINGS: dict[str, Callable[[Any], Any]] = {
    "accelerators": lambda value: str(accelerators.read(value)),
    "autostop": _autostop,
    "cpus": quantities.cpus,
    "disk_size": quantities.disk_size,
    "disk_tier": _lower,
    "job_recovery": _job_recovery,
    "local_disk": quantities.local_disk,
    "memory": quantities.memory,
    "network_tier": _lower,
    "ports": lambda value: ports.spelled(ports.spans(value)),
}
