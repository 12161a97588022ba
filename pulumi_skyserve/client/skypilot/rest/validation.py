"""Server-side validation: an API server checks a task before it launches, as in `sky serve up`."""

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import errors
from pulumi_skyserve.client.skypilot.rest.api import API_VERSION, SKYPILOT_VERSION, Rest
from pulumi_skyserve.client.skypilot.translation.normal_form import to_skypilot
from pulumi_skyserve.task.errors import spell


def validate(rest: Rest, task: tasks.Task, workspace: str) -> None:
    """Raise unless the task is valid there, and some enabled cloud has a machine that fits it."""
    paths = dict.fromkeys(tasks.local_sources(task.document), "not-uploaded-yet")
    dag = tasks.dumps(to_skypilot(tasks.with_sources(task.document, paths)))
    fields = {"dag": dag, "request_options": None} | (
        rest.acting_in(workspace) if workspace else {}
    )
    version = rest.api_version()
    _refuse_unfilled(rest, task)
    try:
        rest.call("/validate", fields)
        rest.read("/optimize", fields, None)
    except errors.UnreachableError:
        raise
    except errors.ControllerError as error:
        lines = ["SkyPilot won't launch this task.", str(error)]
        if version < API_VERSION and "unsupported field" in str(error).lower():
            lines.append(
                f"This server is older than SkyPilot {SKYPILOT_VERSION}, and lacks that setting. "
                "Take it out of the task, or upgrade the server."
            )
        raise errors.RefusedError("\n".join(lines)) from None


def _refuse_unfilled(rest: Rest, task: tasks.Task) -> None:
    """Refuse a blank secret, or each launch would fail. Hidden plugins need `managed_secrets`."""
    if task.blank_secrets and not rest.has_plugins():
        raise errors.RefusedError(
            f"{spell(('secrets', task.blank_secrets[0]))}: has no value, and the API server at "
            f"{rest.address} lists no plugin that could supply one. Pass it in `secrets`. If the "
            "server does hold it, name it under `managed_secrets` instead."
        )
