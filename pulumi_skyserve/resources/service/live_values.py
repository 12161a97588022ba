"""Writing a live task into the arguments, which is where the engine looks for drift."""

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.desired import Desired, Source
from pulumi_skyserve.model import effects
from pulumi_skyserve.resources import paths
from pulumi_skyserve.resources.contract import Properties
from pulumi_skyserve.resources.service import files_input, resolve, task_arguments
from pulumi_skyserve.resources.service.files_input import FILES
from pulumi_skyserve.resources.service.inputs import task_keys
from pulumi_skyserve.resources.service.task_arguments import OTHER_KEYS
from pulumi_skyserve.resources.state_format import Checked
from pulumi_skyserve.task.document import without

_OTHER_FILES = "[other files]"


def showing(checked: Checked, asked: Desired, live: tasks.Task) -> Checked:
    """Return the inputs with the live task's values. `asked` is the resolved `checked`."""
    changed = tasks.changed_keys(asked.task.document, live.document)
    if not changed:
        return checked
    kind, theirs = asked.kind, spelled(live, asked)
    # The arguments that did not drift stay as their author wrote them.
    drifted = [
        name
        for name, keys in task_keys(kind).items()
        if any(paths.overlaps(keys, key) for key in changed)
    ]
    for names in ([*drifted, FILES], [*task_keys(kind), FILES, OTHER_KEYS]):
        arguments = without(checked.arguments, *names) | {
            n: theirs[n] for n in names if n in theirs
        }
        if resolve.unvalidated_task(kind, arguments) == resolve.unvalidated_task(kind, theirs):
            break
    return Checked(arguments, checked.place)


def spelled(task: tasks.Task, ours: Desired) -> Properties:
    """Convert a task with pinned sources to arguments. `ours` supplies the original paths."""
    found = {}
    for key, content in tasks.local_sources(task.document).items():
        source = ours.sources.get(key, Source(_OTHER_FILES))
        if content != tasks.value_at(ours.task.document, key):
            source = Source(source.path, at_hand=False)
        found[key] = files_input.Pin(content, source)
    written = {key: pin.source.path for key, pin in found.items()}
    document = tasks.with_sources(effects.without_triggers(task.document), written)
    arguments = task_arguments.as_arguments(task.kind, document)
    if task.kind == "service" and "replica_policy" not in arguments:
        arguments.setdefault("replicas", task.scaling.min_replicas)
    return {**arguments, FILES: files_input.dumps(found)} if found else arguments
