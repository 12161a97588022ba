"""The names that follow from a resource's place in its stack."""

from typing import Any

from pulumi_skyserve import task as tasks
from pulumi_skyserve.model import effects, names
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.task.document import digest


def owner(organization: str, urn: str, kind: str, extra: str) -> str:
    """Name a resource as an owner. The name is the same under both providers."""
    stack, project, types, resource = urn.removeprefix("urn:pulumi:").split("::", 3)
    parents = types.split("$")[:-1]
    return "/".join(filter(None, [extra, organization, project, stack, *parents, kind, resource]))


def default_name(
    urn: str, owned_by: str, controller: Address, task: tasks.Task, workspace: str
) -> str:
    """Generate a name. It changes with any replacing setting, so old and new can overlap."""
    fixed = {name: tasks.value_at(task.document, ("service", name)) for name in effects.FIXED}
    fixed["tls"] = task.tls and task.tls.certfile  # The certificate stands for its secret key.
    suffix = digest([owned_by, str(controller), fixed, *filter(None, [workspace])])[:6]
    return f"{names.slug(urn.split('::', 3)[3])}-{suffix}"


def triggers_digest(triggers: Any) -> str | None:
    return None if triggers in (None, [], {}) else digest(triggers)
