"""The readable side of a service's properties, from which every secret is gone."""

from collections.abc import Mapping
from typing import Any

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.model import effects
from pulumi_skyserve.redaction.redactor import MASK, Redactor
from pulumi_skyserve.resources.contract import UNKNOWN, Properties
from pulumi_skyserve.task.document import replaced, strings


def task_view(task: tasks.Task, desired: Desired) -> tasks.Document:
    """The task as `--diff` shows it. Sources appear by path: their digests can cover secrets."""
    paths = {}
    for key, reference in tasks.local_sources(task.document).items():
        ours = key in desired.sources and reference == tasks.value_at(desired.task.document, key)
        paths[key] = desired.sources[key].path if ours else "[other files]"
    document = tasks.with_sources(effects.without_triggers(task.document), paths)
    view: tasks.Document = _masked(tasks.redacted(document, desired.hidden), _redactor(desired))
    return view


def shown_arguments(arguments: Properties, desired: Desired) -> Properties:
    """The arguments, masked wherever a secret's value occurs, wrapped by the user or not."""
    shown: Properties = _masked(dict(arguments), _redactor(desired))
    if isinstance(secrets := shown.get("secrets"), dict):
        shown["secrets"] = {k: v if v == UNKNOWN else MASK for k, v in secrets.items()}
    return shown


def unmasked(new: Any, shown: Any, real: Any) -> Any:
    """Undo the mask in what `ignore_changes` has copied from the stored arguments."""
    if isinstance(new, Mapping) and isinstance(shown, Mapping) and isinstance(real, Mapping):
        return {k: unmasked(v, shown.get(k), real.get(k)) for k, v in new.items()}
    return real if new == shown and real is not None else new


def _redactor(desired: Desired) -> Redactor:
    return Redactor(desired.secret_values - {UNKNOWN})


def _masked(value: Any, redactor: Redactor) -> Any:
    for key, text in list(strings(value)):
        value = value if text == UNKNOWN else replaced(value, key, redactor.text(text))
    return value
