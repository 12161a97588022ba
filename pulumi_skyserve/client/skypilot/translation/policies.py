"""Undoes the changes that an API server's admin policy made to a task.

The policy runs on each task that is sent. So what it adds is not drift, and must not be sent back.
"""

from typing import Any

from pulumi_skyserve import task as tasks
from pulumi_skyserve.redaction.redactor import MASK

#: The controller acts on these sections as stored, so a rollout must wait on the stored values.
_AS_STORED = ("service", "pool")


def undo(stored: tasks.Task, copy: tasks.Document) -> tuple[tasks.Task, tuple[str, ...]]:
    """The task as it was sent, and the keys that differ. `copy` is that task without secrets."""
    found, sent = stored.document, _unmasked(copy, stored.document)
    sent |= {name: found[name] for name in _AS_STORED if name in found}
    altered = sorted({key[0] for key in tasks.changed_keys(found, sent)})
    return (tasks.Task(sent) if altered else stored), tuple(altered)


def _unmasked(sent: Any, stored: Any) -> Any:
    """Fill in the copy's masked values from the stored task, keeping a policy's changes to them."""
    if MASK not in str(sent):
        return sent
    if isinstance(sent, dict) and isinstance(stored, dict) and MASK not in str(list(sent)):
        values = {name: _unmasked(value, stored.get(name)) for name, value in sent.items()}
        return {name: value for name, value in values.items() if value is not None}
    return stored
