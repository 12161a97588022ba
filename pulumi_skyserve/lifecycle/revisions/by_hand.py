"""The rules that keep `up` from undoing what someone did by hand in an incident."""

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.revisions import content
from pulumi_skyserve.lifecycle.revisions.history import Revisions
from pulumi_skyserve.model import effects
from pulumi_skyserve.pins import references


def refuse_to_undo(revisions: Revisions, before: Desired | None, new: Desired) -> None:
    """Raise if sending `new` would bring back a revision that was left by hand.

    `before` is what the program last rolled out.
    """
    stable = revisions.stable
    if stable is None or new.unknown:
        return
    ids = _ids(new, before)
    if ids & {left for each in (stable, revisions.pending) if each for left in each.instead_of}:
        number = next((each.version for each in revisions.passed if each.id in ids), 0)
        raise SkyServeError(
            f"The program still has the task{f' of version {number}' if number else ''}, which "
            f"someone left with `pulumi-skyserve rollback {new.name}`, so nothing was changed. A "
            "new secret or count doesn't lift that. Revert or fix the program's task. To deploy "
            "it again as it is, change `triggers`."
        )
    is_hotfix = stable.by_hand and not stable.inherited and stable.id not in ids
    if is_hotfix and before and before.task != new.task and _id(before) in ids:
        raise SkyServeError(
            f"The program changes only a secret or a count, but that would also undo version "
            f"{stable.version}, which was applied by hand, so nothing was changed. Put that change "
            f"in the program (`pulumi-skyserve history {new.name}` lists it). To undo it, change "
            "`triggers`."
        )


def _id(desired: Desired) -> str:
    return content.id_of(desired.task, desired.hidden)


def _ids(new: Desired, before: Desired | None) -> set[str]:
    """The ids under which this task may have gone out before.

    That may have been without its first pins, and without triggers that the live task lacked.
    """
    had = before.task.document if before else {}
    forms = [new.task, references.unpinned(new.task, keep=references.pins_of(had))]
    old, wanted = (tasks.value_at(each, effects.TRIGGERS) for each in (had, new.task.document))
    if before is None or old == wanted:
        forms += [tasks.Task(effects.without_triggers(each.document)) for each in forms]
    return {content.id_of(task, new.hidden) for task in forms}
