"""What belongs to a revision, and what belongs to the service whichever revision it runs.

Secrets, counts and the load balancer's fixed settings belong to the service. So a change to them
makes no new revision, and a rollback leaves them as they are. This module does no I/O.
"""

from collections.abc import Iterable

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle import counts
from pulumi_skyserve.lifecycle.revisions import masking
from pulumi_skyserve.model import effects
from pulumi_skyserve.model.revision import Revision
from pulumi_skyserve.redaction.redactor import MASK
from pulumi_skyserve.task.document import as_map, digest, leaves, replaced, without

#: `restart` appends this, and a random word, to the digest of a task's triggers.
RESTART = "restart-"

_VARIABLES = (("secrets",), ("envs",), ("service", "readiness_probe", "headers"))


def revision_of(task: tasks.Task, hidden: Iterable[tasks.Key]) -> Revision:
    """A revision that has this task, with its id, and no other facts yet."""
    hidden = tuple(hidden)
    secrets = masking.secrets_of(task.document, hidden)
    found = masking.masked(Revision("", task=task.document), secrets)
    assert found.task is not None
    own = [(k, v) for k, v in leaves(of(found.task)) if not (v == MASK and is_variable(k))]
    own = [pair for pair in own if pair != (("service", "readiness_probe", "path"), "/")]
    return Revision(digest(sorted(own))[:12], task=found.task, secrets=found.secrets, hidden=hidden)


def id_of(task: tasks.Task, hidden: Iterable[tasks.Key]) -> str:
    return revision_of(task, hidden).id


def of(document: tasks.Document) -> tasks.Document:
    """The task without its counts, its fixed settings and any trace of a restart."""
    triggers = (tasks.value_at(document, effects.TRIGGERS) or "").partition(RESTART)[0]
    document = effects.with_triggers(effects.without_triggers(document), triggers)
    return with_settings_of(document, {"pool": {}} if "pool" in document else {})


def with_settings_of(document: tasks.Document, today: tasks.Document) -> tasks.Document:
    """The task with today's counts and fixed settings."""
    return with_fixed_of(counts.with_size(document, counts.size_of(today)), today)


def with_fixed_of(document: tasks.Document, today: tasks.Document) -> tasks.Document:
    if "pool" in document:
        return document
    fixed = {k: v for k, v in as_map(today.get("service")).items() if k in effects.FIXED}
    return {**document, "service": {**without(document["service"], *effects.FIXED), **fixed}}


def with_variables(document: tasks.Document, secrets: masking.Secrets) -> tasks.Document:
    """The task with those of these secrets that are variables or headers, even new ones."""
    for key, value in secrets.items():
        if is_variable(key):
            document = replaced(document, key, value)
    return document


def is_variable(key: tasks.Key) -> bool:
    return key[:-1] in _VARIABLES
