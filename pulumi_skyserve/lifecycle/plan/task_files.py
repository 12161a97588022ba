"""What a task's local files mean for keeping its replicas."""

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import portability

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


def why_not_kept(old: State, new: Desired) -> str:
    if new.keeps_replicas and move_inside(old, new):
        return "the files move inside the task, so that later updates can"
    return why_never_kept(new)


def why_never_kept(new: Desired) -> str:
    return "the task mounts a bucket" if portability.mounts_bucket(new.task) else _why_outside(new)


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


def _content_hashes(task: tasks.Task) -> set[str]:
    return set(tasks.replica_sources(task.document).values())


def _bytes(size: int) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"
