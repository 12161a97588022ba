"""What a task's local files mean for keeping its replicas and for rolling it back."""

import dataclasses

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.desired import Desired, Source
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import portability
from pulumi_skyserve.model.snapshot import Stored

_NAMED_FILES = 3


def can_keep(old: State, new: Desired) -> bool:
    """SkyPilot keeps replicas only if neither task has a mount. A workdir counts as a mount."""
    if new.capabilities.keeps_replicas_with_files:
        return True
    if portability.mounts_bucket(new.task):
        return False
    stay_inside = old.files_inside and (new.files_inside or not new.files_at_hand)
    return stay_inside or not _content_hashes(new.task)


def refuse_room_without_keeping(new: Desired) -> None:
    """A pool that shrinks to make room must keep its new workers when it grows again."""
    if new.shrinks_to_make_room and not new.keeps_replicas:
        why = why_never_kept(new)
        raise SkyServeError(
            "max_unavailable: SkyPilot can't end a single worker, so a pool makes room by "
            f"shrinking for a while. That works only for a task without mounts, but {why}. "
            "Remove max_unavailable, or fetch the files in `setup`."
        )


def move_inside(old: State, new: Desired) -> bool:
    """Whether files that the live task has as mounts will now travel inside the task."""
    return new.files_inside and not old.files_inside and bool(_content_hashes(old.live_task))


def expects_rollback(old: State, new: Desired) -> bool:
    """Predict `can_roll_back` from the state, without asking the controller."""
    task = old.expected_rollback_task or new.task
    if _is_in_an_earlier_task(old):
        return not _missing_content(task, new)
    return (old.files_inside and _falls_back_to_live_files(old)) or _is_at_hand_or_kept(task, new)


def can_roll_back(old: Desired, new: Desired, replaced: Stored | None) -> bool:
    """Whether the old task's files can still be sent, now that the checkout has the new ones."""
    if replaced and replaced.carries_files_of(old.task):
        return True
    if old.files_inside and replaced and replaced.files_inside:  # They are in an earlier task.
        return not _missing_content(old.task, new)
    return _is_at_hand_or_kept(old.task, new)


def _is_at_hand_or_kept(task: tasks.Task, new: Desired) -> bool:
    lost = _missing_content(task, new)
    if not lost:
        return True
    return new.capabilities.keeps_content and tasks.UNKNOWN_CONTENT not in lost


def for_rollback(old: Desired, new: Desired) -> dict[tasks.Key, Source]:
    """Return the old task's sources. Those that the new task shares are still on disk."""
    shared = {tasks.value_at(new.task.document, key): each for key, each in new.sources.items()}
    sources = {key: each for key, each in new.sources.items() if key[0] == "service"}
    for key, content in tasks.replica_sources(old.task.document).items():
        was = old.sources.get(key, Source(""))
        if content in shared:
            sources[key] = dataclasses.replace(was, path=shared[content].path)
        elif key in old.sources:
            sources[key] = dataclasses.replace(was, at_hand=False)
    return sources


def why_not_kept(old: State, new: Desired) -> str:
    if new.keeps_replicas and move_inside(old, new):
        return "the files move inside the task, so that later updates can"
    return why_never_kept(new)


def why_never_kept(new: Desired) -> str:
    return "the task mounts a bucket" if portability.mounts_bucket(new.task) else _why_outside(new)


def why_no_rollback(old: State, new: Desired) -> str:
    if tasks.UNKNOWN_CONTENT in _content_hashes(old.expected_rollback_task or new.task):
        return "SkyPilot can't give back the local files that another client sent"
    if _is_in_an_earlier_task(old):
        return "SkyPilot shows only the newest task, and the last good files are in an earlier one"
    if new.files_inside:
        return "the live version's files are outside its task, and SkyPilot will delete them"
    why = _why_outside(new if _content_hashes(new.task) else old.desired)
    return (
        f"SkyPilot deletes a retired version's workdir and mounts, and {why}. "
        "A .skyignore file, a git workdir, an image or a bucket would allow one"
    )


def kept_out_by_credentials(desired: Desired) -> str:
    """Say so if files that look like credentials are all that makes the files travel as mounts."""
    names = [name for each in desired.sources.values() for name in each.credentials]
    if not names or desired.capabilities.keeps_replicas_with_files:
        return ""
    return f"credentials ({', '.join(names[:_NAMED_FILES])}) never travel inside the task"


def _why_outside(desired: Desired) -> str:
    if not desired.inline_files_kib:
        return "skyserve:inline_files_kib is 0"
    if not portability.can_carry_files(desired.task):
        return "the files go into a bucket, or share a folder with a bucket or a volume"
    sources = [each for key, each in desired.sources.items() if key[0] != "service"]
    if why := kept_out_by_credentials(desired):
        return why
    listed = sorted((file for each in sources for file in each.largest), key=lambda file: -file[1])
    if not listed:
        return "the files are outside the task"
    largest = ", ".join(f"{name} {_bytes(size)}" for name, size in listed[:_NAMED_FILES])
    return (
        f"the files are {_bytes(sum(each.size for each in sources))}, and compress to more than "
        f"skyserve:inline_files_kib ({desired.inline_files_kib}); the largest are {largest}"
    )


def _falls_back_to_live_files(old: State) -> bool:
    return _content_hashes(old.expected_rollback_task or old.live_task) == _content_hashes(
        old.live_task
    )


def _is_in_an_earlier_task(old: State) -> bool:
    """Whether the files to fall back to are inside a task that is no longer the newest."""
    return old.desired.files_inside and not _falls_back_to_live_files(old)


def _missing_content(task: tasks.Task, new: Desired) -> set[str]:
    return _content_hashes(task) - _content_hashes(new.task)


def _content_hashes(task: tasks.Task) -> set[str]:
    return set(tasks.replica_sources(task.document).values())


def _bytes(size: int) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"
