"""Turns a document that a user wrote into a checked task."""

from pulumi_skyserve.redaction.redactor import Redactor
from pulumi_skyserve.task import variables
from pulumi_skyserve.task.document import Document, as_map, kind_of, plain, present
from pulumi_skyserve.task.errors import Problem, report
from pulumi_skyserve.task.normal import form, mounts
from pulumi_skyserve.task.validation import rules
from pulumi_skyserve.task.views import Task

_MAPS = ("service", "pool", "resources", "envs", "file_mounts")


def parse(document: Document, origin: str = "task", *, partial: bool = False) -> Task:
    """Check a document, fill in its variables and bring it to normal form.

    `partial` says that some arguments aren't known yet, so a missing value is not an error.
    """
    # Reading a status shouldn't pay to load pydantic.
    from pulumi_skyserve.task.validation import explain

    written: Document = {}

    def hide(name: str) -> str:
        return Redactor(present(as_map(written.get("secrets"))).values()).text(name)

    try:
        if not isinstance(copy := plain(document), dict):
            raise Problem((), "must be a map of keys such as `service:` and `run:`.")
        written = variables.substitute(variables.typed(copy))
        problems = explain.problems(written, partial=partial)
        problems = problems or list(rules.problems(written, partial=partial))
        if problems:
            raise report(origin, problems, hide)
        warnings = [str(report(origin, [doubt], hide)) for doubt in _warnings(written, copy)]
        return Task(form.normalise(written), written, warnings)
    except Problem as problem:
        raise report(origin, [problem], hide) from None


def from_stored(document: Document) -> Task:
    """A task read back from a controller or from the state. Nothing is substituted or validated."""
    try:
        if not isinstance(stored := plain(document), dict):
            raise Problem((), "must be a map.")
        for name in _MAPS:
            if not isinstance(stored.get(name), dict | None):
                raise Problem((name,), "must be a map.")
        written = variables.typed(stored)
        return Task(form.normalise(written), written)
    except Problem as problem:
        raise report("stored task", [problem]) from None


def _warnings(document: Document, unfilled: Document) -> list[Problem]:
    doubts = [*mounts.launch_problems(document), *variables.undefined_in_probe(unfilled)]
    if kind_of(document) == "pool" and document.get("run"):
        doubts.append(Problem(("run",), "is ignored: a pool's workers run the jobs sent to it."))
    return doubts
