"""Whether, and how, a replacement that deletes first tries its task on the old service."""

from pulumi_skyserve.lifecycle.desired import Desired


def is_needed(new: Desired) -> bool:
    """After the delete there is no way back, so a run that would roll back tries beforehand."""
    options = new.options
    is_guarded = options.on_failure == "rollback" or options.canary is not None
    return options.wait and is_guarded and not new.unknown


def holds(new: Desired) -> bool:
    """Whether one held replica will do. If not, the old service takes the whole update."""
    return new.kind == "service" and new.options.checks_run != "after_traffic"
