"""The normal form: one spelling, in which tasks with the same effect are equal.

Nothing here validates a task. What isn't understood passes through, so that the same code serves a
checked file and a task that a newer SkyPilot stored.
"""

from typing import Any

from pulumi_skyserve.task import variables
from pulumi_skyserve.task.declared import DEFAULTS
from pulumi_skyserve.task.document import Document, as_map, kind_of, present, trimmed, without
from pulumi_skyserve.task.normal import mounts, ports, resources, sections

_NO_EFFECT = ("name", "_user_specified_yaml", "file_mounts_mapping")
_HOOK_DEFAULTS = {"events": ["down", "preemption", "stop"], "timeout": 3600}
_OVERRIDES = "_cluster_config_overrides"


def normalise(document: Document) -> Document:
    """The normal form of a document that has been through `variables.typed`."""
    task = without(document, "service", "pool", *_NO_EFFECT)
    task["managed_secrets"] = variables.references(document)
    for name in ("envs", "secrets", "job"):
        task[name] = present(as_map(task.get(name)))
    task["file_mounts"] = mounts.normalise(as_map(task.get("file_mounts")))
    task["_metadata"] = without(as_map(task.get("_metadata")), "git_commit")
    if isinstance(task.get("workdir"), dict):
        task["workdir"] = trimmed(task["workdir"], {})
        implied = variables.for_git(task)
        task["envs"] = {n: v for n, v in task["envs"].items() if v != implied.get(n)}
    if task.get("volumes"):  # SkyPilot works these out from `volumes`.
        task.pop("volume_mounts", None)

    section = as_map(task.get("resources"))
    candidates = [_underived(resources.normalise(c), task) for c in resources.expand(section)]
    task["config"], candidates = _gather_config(as_map(task.get("config")), candidates)

    if kind_of(document) == "pool":
        head = {"pool": sections.normalise_pool(sections.pool_of(document))}
        task.pop("run", None)
    else:
        service = as_map(document.get("service"))
        port = _serving_port(service, candidates)
        head = {"service": sections.normalise_service(service, port)}
        if isinstance(port, int):
            candidates = [resources.opening(candidate, port) for candidate in candidates]
        if port is not None and task["envs"].get(variables.PORT) == str(port):
            del task["envs"][variables.PORT]
    task["resources"] = resources.fold(candidates, ordered=resources.is_ordered(section))
    return {**head, **dict(sorted(trimmed(task, DEFAULTS["TaskFile"]).items()))}


def _serving_port(service: Document, candidates: list[Document]) -> Any:
    if (declared := service.get("ports")) is not None:
        return ports.only(declared) or declared
    opened = {ports.only(candidate.get("ports")) for candidate in candidates}
    return opened.pop() if len(opened) == 1 else None


def _underived(candidate: Document, task: Document) -> Document:
    """The candidate without what SkyPilot copies into it from the rest of the task."""
    values = variables.values_of(task)
    derived = {
        "_docker_login_config": {k: values.get(name) for k, name in variables.DOCKER_LOGIN.items()},
        "_docker_username_for_runpod": values.get("SKYPILOT_RUNPOD_DOCKER_USERNAME"),
        "_requires_fuse": any(isinstance(mount, dict) for mount in task["file_mounts"].values()),
    }
    return trimmed(candidate, derived)


def _gather_config(config: Document, candidates: list[Document]) -> tuple[Document, list[Document]]:
    """Move back to `config` the settings that SkyPilot copies into every candidate."""
    overrides = candidates[0].get(_OVERRIDES)
    if isinstance(overrides, dict) and all(c.get(_OVERRIDES) == overrides for c in candidates):
        config = {**overrides, **present(config)}
        candidates = [without(candidate, _OVERRIDES) for candidate in candidates]
    if isinstance(config.get("hooks"), list):
        config = {**config, "hooks": [_hook(hook) for hook in config["hooks"]]}
    return trimmed(config, {}), candidates


def _hook(hook: Any) -> Any:
    if not isinstance(hook, dict):
        return hook
    if isinstance(hook.get("events"), list):
        hook = {**hook, "events": sorted(hook["events"], key=str)}
    return trimmed(hook, _HOOK_DEFAULTS)
