"""The parts of a task that only some controllers can honour."""

import os
import posixpath
from collections.abc import Iterator

from pulumi_skyserve.model import gpus
from pulumi_skyserve.task.document import Key
from pulumi_skyserve.task.errors import spell
from pulumi_skyserve.task.normal import mounts
from pulumi_skyserve.task.sources import destination, local_sources, replica_sources
from pulumi_skyserve.task.views import Task

_USE_SKYPILOT = "Remove it, or use a SkyPilot controller (https://, ssh:// or grpc://)."
_USE_API_SERVER = "Use a SkyPilot API server (https://) as the controller."
_CLOUD_ONLY = ("accelerators", "infra", "instance_type")


def beyond_one_machine(task: Task) -> str | None:
    """Describe the first thing that the local controller can't do, and its fix, if any."""
    return next(_beyond_one_machine(task), None)


def _beyond_one_machine(task: Task) -> Iterator[str]:
    cannot = "the local controller can't"
    for candidate in task.candidates:
        if "image_id" in candidate:
            yield f"resources.image_id: {cannot} run an image. {_USE_SKYPILOT}"
        if "volumes" in candidate:
            yield f"resources.volumes: {cannot} attach a volume. {_USE_SKYPILOT}"
    if task.num_nodes > 1:
        yield f"num_nodes: {cannot} spread a replica over several machines. {_USE_SKYPILOT}"
    for name in ("volumes", "volume_mounts"):
        if name in task.document:
            yield f"{name}: {cannot} attach a volume. {_USE_SKYPILOT}"
    for place, source in task.document.get("file_mounts", {}).items():
        key = spell(("file_mounts", place))
        if not isinstance(source, str) or mounts.is_url(source):
            yield f"{key}: {cannot} mount a bucket. {_USE_SKYPILOT}"
        elif _leaves_home(place):
            yield (
                f"{key}: {cannot} write outside a replica's own folder. Use a destination that "
                "starts with `~/` or is relative to the workdir, or use a SkyPilot controller."
            )
    if task.secret_references:
        yield _unfilled(task, "the local controller")


def beyond_skylet(task: Task) -> str | None:
    """The first thing that needs SkyPilot's API server to prepare it; None if there is none."""
    if task.secret_references:
        return _unfilled(task, "a skylet")
    if "volumes" in task.document:
        return f"volumes: only the API server can look a volume up. {_USE_API_SERVER}"
    for key in local_sources(task.document):
        if key[0] == "file_mounts" and len(key) > 2:
            return f"{spell(key)}: only the API server can fill a bucket. {_USE_API_SERVER}"
    return None


def can_carry_files(task: Task) -> bool:
    """Whether the task's local files, if small enough, can travel inside it.

    A bucket's source can't. Nor can files whose place overlaps that of a bucket or a volume: they
    are unpacked after it is mounted, and so would be written into it.
    """
    document, local = task.document, replica_sources(task.document)
    if any(len(key) > 2 for key in local):
        return False
    places = [*document.get("file_mounts", {}), *document.get("volumes", {})]
    places += [mount.get("path", "") for mount in document.get("volume_mounts", [])]
    places += [v.get("path", "") for each in task.candidates for v in each.get("volumes", [])]
    others = {("file_mounts", place) for place in places} - local.keys()
    return not any(_overlap(ours, theirs) for ours in local for theirs in others)


def mounts_bucket(task: Task) -> bool:
    local = replica_sources(task.document)
    return any(("file_mounts", to) not in local for to in task.document.get("file_mounts", {}))


def has_same_volumes(one: Task, other: Task) -> bool:
    """Whether the volumes that a server resolved for one task are valid for the other."""
    same = all(one.document.get(key) == other.document.get(key) for key in ("volumes", "resources"))
    return same and "volumes" in one.document


def _overlap(one: Key, other: Key) -> bool:
    first, second = (posixpath.normpath(destination(key)) + "/" for key in (one, other))
    return first.startswith(second) or second.startswith(first)


def wants_machines(task: Task) -> list[str]:
    """The keys that ask for GPUs or a cloud."""
    asked = {name for candidate in task.candidates for name in _CLOUD_ONLY if name in candidate}
    return [f"resources.{name}" for name in sorted(asked)]


def idle_on_one_machine(task: Task) -> list[str]:
    """The keys that the local controller accepts, though they mean nothing without a cloud."""
    asked = {name for candidate in task.candidates for name in candidate} - {"ports"}
    if gpus.wanted(task) and gpus.usable(os.environ):
        asked.discard("accelerators")
    idle = [f"resources.{name}" for name in sorted(asked)] + task.scaling.spot_settings
    if task.load_balancing_policy == "instance_aware_least_load":
        idle.append("the accelerator weights of instance_aware_least_load")
    others = ("config", "event_callback", "inputs", "job", "outputs")
    return idle + [name for name in others if name in task.document]


def _leaves_home(destination: str) -> bool:
    if destination.startswith("~"):
        if not destination.startswith("~/"):
            return destination != "~"
        inside = destination[2:]
    else:
        inside = posixpath.join("sky_workdir", destination)
    return posixpath.normpath(inside).split("/")[0] in ("", "..")


def _unfilled(task: Task, who: str) -> str:
    name = spell(("secrets", task.secret_references[0]))
    return (
        f"{name}: has no value, and {who} holds no secrets of its own. Pass it in `secrets`, "
        "or use a SkyPilot API server (https://) that has it."
    )
