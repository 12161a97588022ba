"""Writing a live task into the arguments, which is where the engine looks for drift."""

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.desired import Desired, Source
from pulumi_skyserve.model import effects
from pulumi_skyserve.pins import references
from pulumi_skyserve.resources import paths
from pulumi_skyserve.resources.contract import Properties
from pulumi_skyserve.resources.service import files_input, resolve, task_arguments
from pulumi_skyserve.resources.service.files_input import FILES
from pulumi_skyserve.resources.service.inputs import task_keys
from pulumi_skyserve.resources.service.task_arguments import OTHER_KEYS
from pulumi_skyserve.resources.state_format import Checked
from pulumi_skyserve.task.document import present, without

_OTHER_FILES = "[other files]"


def showing(checked: Checked, asked: Desired, live: tasks.Task) -> Checked:
    """Return the inputs with the live task's values. `asked` is the resolved `checked`.

    The input `pins` stays the program's, or a rollback by hand would renew them.
    """
    changed = tasks.changed_keys(asked.task.document, live.document)
    if not changed:
        return checked
    kind, theirs = asked.kind, spelled(live, asked)
    # The arguments that did not drift stay as their author wrote them.
    settable = [*task_keys(kind), "model"]
    if "model" in checked.arguments:
        theirs = _with_model(theirs)
        changed = [("model",) if key in effects.MODEL else key for key in changed]
    drifted = [
        name
        for name in settable
        if any(paths.overlaps(task_keys(kind).get(name, [(name,)]), key) for key in changed)
    ]
    for names in ([*drifted, FILES], [*settable, FILES, OTHER_KEYS]):
        arguments = without(checked.arguments, *names) | {
            n: theirs[n] for n in names if n in theirs
        }
        if _resolved(kind, arguments) == _resolved(kind, theirs):
            break
    return Checked(arguments, checked.place)


def spelled(task: tasks.Task, ours: Desired) -> Properties:
    """Convert a task with pinned sources to arguments. `ours` supplies the original paths."""
    found = {}
    for key, content in tasks.local_sources(task.document).items():
        source = ours.sources.get(key, Source(_OTHER_FILES))
        if content != tasks.value_at(ours.task.document, key):
            source = Source(source.path, at_hand=False)
        found[key] = files_input.Entry(content, source)
    written = {key: each.source.path for key, each in found.items()}
    document = references.without_list(effects.without_triggers(task.document))
    document = tasks.with_sources(document, written)
    arguments = task_arguments.as_arguments(task.kind, document)
    if task.kind == "service" and "replica_policy" not in arguments:
        arguments.setdefault("replicas", task.scaling.min_replicas)
    return {**arguments, FILES: files_input.dumps(found)} if found else arguments


def _with_model(arguments: Properties) -> Properties:
    """Move the model's variables into the argument that sets them."""
    envs, names = arguments.get("envs", {}), [name for _, name in effects.MODEL]
    if not all(map(envs.get, names)):
        return arguments
    model = {"repo": envs[names[0]], "revision": envs[names[1]]}
    return present({**arguments, "envs": without(envs, *names) or None, "model": model})


def _resolved(kind: tasks.Kind, arguments: Properties) -> tasks.Document:
    return references.without_list(resolve.unvalidated_task(kind, arguments).document)
