"""Where the arguments of a service or pool contain secrets."""

import contextlib
import json

from pulumi_skyserve import task as tasks
from pulumi_skyserve.resources import paths
from pulumi_skyserve.resources.service import check_secrets, task_arguments
from pulumi_skyserve.resources.service.files_input import FILES
from pulumi_skyserve.resources.service.inputs import task_keys
from pulumi_skyserve.resources.service.pins_input import PINS
from pulumi_skyserve.resources.state_format import Checked
from pulumi_skyserve.task import variables
from pulumi_skyserve.task.document import leaves
from pulumi_skyserve.task.errors import Problem
from pulumi_skyserve.task.normal.resources import GROUPS

#: The arguments that the input `pins` repeats.
_REFERENCES = [("model",), ("workdir", "ref"), *(("resources", n) for n in ("image_id", *GROUPS))]


def places(checked: Checked) -> set[tasks.Key]:
    keys = {task_arguments.argument_at(key) for key in tasks.secret_keys(_as_task(checked))}
    checks = leaves(checked.arguments.get("checks"), ("checks",))
    if any(paths.overlaps(checked.place.wrapped, key) for key in _REFERENCES):
        keys.add((PINS,))
    return {*keys, *(key for key, _ in checks if _is_header(key)), (FILES,)}


def values(kind: tasks.Kind, checked: Checked) -> set[str]:
    arguments, task = checked.arguments, _as_task(checked)
    wrapped = [key for key in checked.place.wrapped if key[0] in (*task_keys(kind), "model")]
    found = tasks.secret_values(task, wrapped)
    found |= {value.removeprefix("docker:") for value in found}  # A plan names an image so.
    found |= check_secrets.values(checked)
    with contextlib.suppress(Problem, TypeError):  # Inputs that are not valid fail elsewhere.
        if found:  # A header is a secret with its variables filled in, too.
            found |= tasks.secret_values(variables.substitute(variables.typed(task)))
    with contextlib.suppress(TypeError, ValueError):
        found |= tasks.secret_values(json.loads(arguments.get(task_arguments.OTHER_KEYS, "{}")))
    return found


def _as_task(checked: Checked) -> tasks.Document:
    """Approximate the task well enough to find its secrets, even with unknown arguments."""
    probe = checked.arguments.get("readiness_probe")
    return {**checked.arguments, "service": {"readiness_probe": probe}}


def _is_header(key: tasks.Key) -> bool:
    return key[2:3] == ("headers",) and len(key) == 4
