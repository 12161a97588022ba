"""When a pin stays, and when its reference is looked up again. This module does no I/O."""

from collections.abc import Callable, Iterable

from pulumi_skyserve import task as tasks
from pulumi_skyserve.model import effects
from pulumi_skyserve.pins.query import Query
from pulumi_skyserve.pins.references import Pin
from pulumi_skyserve.task.document import digest


def basis(task: tasks.Task, query: Query, redact: Callable[[str], str]) -> str:
    """A fingerprint of what renews a pin. A new secret doesn't, so the scripts are redacted."""
    settings = [tasks.value_at(task.document, effects.TRIGGERS)]
    if query.reference.kind != "model":  # New scripts usually need the code that came with them.
        settings += [redact(task.run or ""), redact(task.setup or "")]
    if query.reference.kind == "image":  # The login's server is a part of its name.
        settings.append(query.source)
    return digest(settings)[:6]


def earlier(known: Iterable[Pin], wanted: Pin) -> Pin | None:
    """The known pin of the same reference, and if there is one, of the same basis."""
    same = [pin for pin in known if pin.reference == wanted.reference]
    return next((pin for pin in same if pin.basis == wanted.basis), next(iter(same), None))
