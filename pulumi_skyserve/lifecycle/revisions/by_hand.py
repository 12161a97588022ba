"""The rules that keep `up` from undoing what someone did by hand in an incident."""

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.revisions import content
from pulumi_skyserve.lifecycle.revisions.history import Revisions
from pulumi_skyserve.model import effects


def refuse_to_undo(revisions: Revisions, before: Desired | None, new: Desired) -> None:
    """Raise if sending `new` would bring back a revision that was left by hand.

    `before` is what the program last rolled out.
    """
    stable = revisions.stable
    if stable is None or new.unknown:
        return
    ids = _ids(new)
    if ids & {left for each in (stable, revisions.pending) if each for left in each.instead_of}:
        number = next((each.version for each in revisions.passed if each.id in ids), 0)
        raise SkyServeError(
            f"The program still has the task{f' of version {number}' if number else ''}, which "
            f"someone left with `pulumi-skyserve rollback {new.name}`, so nothing was changed. A "
            "new secret or count doesn't lift that. Revert or fix the program's task. To deploy "
            "it again as it is, change `triggers`."
        )
    is_hotfix = stable.by_hand and not stable.inherited and stable.id not in ids
    if is_hotfix and before and before.task != new.task and _ids(before) == ids:
        raise SkyServeError(
            f"The program changes only a secret or a count, but that would also undo version "
            f"{stable.version}, which was applied by hand, so nothing was changed. Put that change "
            f"in the program (`pulumi-skyserve history {new.name}` lists it). To undo it, change "
            "`triggers`."
        )


def _ids(new: Desired) -> set[str]:
    """A task goes out without its triggers while the live one has none, so it has two ids."""
    bare = tasks.Task(effects.without_triggers(new.task.document))
    return {content.id_of(task, new.hidden) for task in (new.task, bare)}
