"""Merges a resource's arguments into its task file."""

import contextlib
from collections.abc import Mapping
from typing import Any

from pulumi_skyserve.task import variables
from pulumi_skyserve.task.declared import SECTION_KEYS
from pulumi_skyserve.task.document import (
    Document,
    Key,
    Kind,
    as_map,
    kind_of,
    plain,
    present,
    without,
)
from pulumi_skyserve.task.errors import Problem, report
from pulumi_skyserve.task.normal import infra, ports, resources, sections

#: These are merged entry by entry. Any other argument replaces its key whole.
MERGED = ("envs", "secrets", "resources", "file_mounts")
_SIZES = ("replicas", "replica_policy", "workers")


def key_of(kind: Kind, argument: str) -> Key:
    """The key of the task that has this argument's name."""
    return (kind, argument) if argument in SECTION_KEYS[kind] else (argument,)


def merge(document: Document, arguments: Mapping[str, Any], kind: Kind) -> Document:
    """A new document in which the arguments win. An argument or entry that is None is absent.

    A section of the file that has the wrong shape is left for `parse` to report.
    """
    try:
        task: Document = plain(document)
        given = present(plain(arguments))
        _check(task, given, kind)
    except Problem as problem:
        raise report("task", [problem]) from None

    port = ports.only(given.get("ports"))
    if port is not None:
        given["ports"] = port
        _close_serving_port(task)
    settings = {name: given[name] for name in SECTION_KEYS[kind] if name in given}
    task.update(without(given, *MERGED, *settings))
    _merge_variables(task, given)
    if "file_mounts" in given and _is_map(task, "file_mounts"):
        task["file_mounts"] = {**as_map(task.get("file_mounts")), **present(given["file_mounts"])}
    if "resources" in given and _is_map(task, "resources"):
        task["resources"] = _resources(as_map(task.get("resources")), present(given["resources"]))
    if port is not None and _is_map(task, "resources"):
        task["resources"] = resources.opening(as_map(task.get("resources")), port)

    if _is_map(task, "service") and _is_map(task, "pool"):
        (_merge_pool if kind == "pool" else _merge_service)(task, settings)
    return task


def _is_map(task: Document, name: str) -> bool:
    return isinstance(task.get(name), dict | None)


def _check(task: Document, given: Document, kind: Kind) -> None:
    if task.get("service") is not None and task.get("pool") is not None:
        raise Problem(("pool",), "a task can't have both `service` and `pool`. Keep one.")
    if (found := kind_of(task)) not in (None, kind):
        raise Problem(
            (str(found),),
            f"the file describes a {found}, not a {kind}. Use a {str(found).title()} resource.",
        )
    for name, value in given.items():
        if name in MERGED and not isinstance(value, dict | list if name == "secrets" else dict):
            raise Problem((name,), "must be a map of keys to values.")


def _merge_variables(task: Document, given: Document) -> None:
    """Merge `envs` and `secrets`. An argument also removes a null of its name from the other."""
    for section, other in (("envs", "secrets"), ("secrets", "envs")):
        if section not in given:
            continue
        old, new = _as_variables(task.get(section)), given[section]
        new = present(new) if isinstance(new, dict) else _as_variables(new)
        if not isinstance(old, dict) or not isinstance(new, dict):
            task[section] = new if isinstance(old, dict) else old
            continue
        task[section] = {**without(old, *(variables.REFERENCE_PREFIX + n for n in new)), **new}
        if isinstance(rest := task.get(other), dict):
            task[other] = {n: v for n, v in rest.items() if v is not None or n not in new}


def _as_variables(section: Any) -> Any:
    """A list of references as the map that means the same."""
    prefix = variables.REFERENCE_PREFIX
    if isinstance(section, list) and all(str(item).startswith(prefix) for item in section):
        return dict.fromkeys(section)
    return {} if section is None else section


def _resources(section: Document, given: Document) -> Document:
    if any(group in given for group in resources.GROUPS):
        section = without(section, *resources.GROUPS)
    for inner in resources.alternatives(given):
        # The file's `cloud` would clash with an alternative's `infra`, and the reverse.
        if "infra" in inner:
            section = without(section, *infra.PARTS)
        elif any(part in inner for part in infra.PARTS):
            section = _split_infra(section)
    result = _displaced(section, given)
    for group in resources.GROUPS:
        if isinstance(result.get(group), list):
            result[group] = [
                _displaced(inner, given) if isinstance(inner, dict) else inner
                for inner in result[group]
            ]
    return {**result, **given}


def _displaced(section: Document, given: Document) -> Document:
    """The section without the keys that the given ones replace or contradict."""
    names = list(given)
    if "accelerators" in given or "gpus" in given:
        names += ["accelerators", "gpus"]
    if "infra" in given:
        names += infra.PARTS
    elif any(part in given for part in infra.PARTS):
        section = _split_infra(section)
        for i, part in enumerate(infra.PARTS):
            # Another cloud has other regions, and another region other zones.
            if (
                part in given
                and str(section.get(part, given[part])).lower() != str(given[part]).lower()
            ):
                names += infra.PARTS[i:]
    return without(section, *names)


def _split_infra(section: Document) -> Document:
    with contextlib.suppress(ValueError):
        return {**without(section, "infra"), **present(infra.read(section.get("infra"))._asdict())}
    return section


def _close_serving_port(task: Document) -> None:
    section = as_map(task.get("resources"))
    parts = [part for part in (section, *resources.alternatives(section)) if "ports" in part]
    declared = ports.only(as_map(task.get("service")).get("ports"))
    for part in parts:
        part["ports"] = ports.edited(part["ports"], remove=declared or ports.only(part["ports"]))


def _merge_service(task: Document, settings: Document) -> None:
    service = as_map(task.get("service"))
    if any(name in settings for name in _SIZES):
        service = without(service, *_SIZES)
    task["service"] = {**service, **settings}


def _merge_pool(task: Document, settings: Document) -> None:
    pool = sections.pool_of(task)
    if "workers" in settings:
        pool = without(pool, "min_workers")
        if settings.keys() == {"workers"}:
            pool = without(pool, "max_workers", *sections.POOL_DEFAULTS)
    if task.get("service") is None:
        task["pool"] = {**pool, **settings}
    else:
        task["service"] = {**without(task["service"], "workers"), "pool": {**pool, **settings}}
