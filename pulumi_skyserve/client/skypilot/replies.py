"""Interprets the outcomes that SkyPilot reports only as text."""

import base64
import re
from collections.abc import Mapping
from typing import Any

from pulumi_skyserve.client import errors
from pulumi_skyserve.client.colours import plain
from pulumi_skyserve.client.rpc import pickles
from pulumi_skyserve.task.errors import printable

_LEFT_ALONE = re.compile(r"has \d+ nonterminal jobs|Skipping its termination")
_REPLICA_LEFT_ALONE = re.compile(r"does not exist|Skip terminating now|Skipping its termination")
#: A `ClusterNotUpError` has these words if the controller is stopped, absent or starting.
_NOT_RUNNING = re.compile(
    r"No live (services|pools)|No in-progress managed jobs|should have terminated"
    r"|controller is stopped|Service does not exist"
)

_WITHHELD = "# Created by another user"
_HALF_APPLIED = re.compile(r"Server error during (service|pool) update")
_FULL = "Max number of services reached"
_NO_BUCKET = "no cloud with object store support is enabled"


def why_withheld(label: str, record: Mapping[str, Any]) -> str:
    """Why a status lacks the task and the entrypoint, if the server has cut them out."""
    text = record.get("yaml_content")
    is_blank = text is None and record.get("entrypoint", "") is None
    if not is_blank and not str(text).startswith(_WITHHELD):
        return ""
    who, fix = "an admin, as it has no recorded creator", "Log in as an admin"
    if creator := record.get("user_name") or record.get("user_hash"):
        who, fix = f"its creator, {printable(str(creator))}, and to admins", "Log in as one of them"
    return (
        f"The task of {record.get('name')!r} can't be read: the API server at {label} shows it "
        f"only to {who}. {fix}. A team can share a stack through one service account's token."
    )


def teardown_message(text: str) -> str:
    """Return the message, or raise if it reports a skipped teardown, which SkyPilot calls OK."""
    if reasons := [line for line in plain(text).splitlines() if _LEFT_ALONE.search(line)]:
        raise errors.RefusedError("\n".join(reasons))
    return plain(text)


def replica_error(error: errors.ControllerError) -> errors.ControllerError:
    """Distinguish a refusal to terminate a replica from a call that may have worked."""
    if not isinstance(error, errors.UnreachableError) and _REPLICA_LEFT_ALONE.search(str(error)):
        return errors.RefusedError(str(error))
    return error


def submission_error(error: errors.ControllerError) -> errors.ControllerError:
    """The error of a create or an update, with the advice that SkyPilot's message leaves out."""
    if _HALF_APPLIED.search(str(error)):
        return errors.HalfAppliedError(str(error))
    if _FULL in str(error):
        return type(error)(
            f"{error}\nA replacement needs a free place too, as it starts first. With the "
            "resource option `delete_before_replace` it needs none, at the price of an outage."
        )
    if _NO_BUCKET in str(error):  # SkyPilot finds that out before it reserves a version.
        return errors.RefusedError(
            f"{error}\nAn update needs a bucket for files that are too large to travel inside the "
            "task. Enable cloud storage on the server, or raise skyserve:inline_files_kib."
        )
    return error


def request_error(label: str, raised: Mapping[str, Any]) -> errors.ControllerError:
    """Our error for an exception that an API server raised."""
    kind, message = str(raised.get("type")), plain(str(raised.get("message")))
    if kind == "ClusterNotUpError" and _NOT_RUNNING.search(message):
        return _not_running(label, _cluster_status(raised), message)
    if kind == "PermissionDeniedError" and "cannot manage" in message:
        return errors.RefusedError(f"The API server at {label} refused: {message}")
    if kind in ("WorkspaceAmbiguousError", "PermissionDeniedError"):
        return errors.NoWorkspaceError(
            f"The API server at {label} reported {kind}: {message}\nTo name a workspace, set "
            "`workspace`, or run `pulumi config set skyserve:workspace NAME`."
        )
    if kind == "ClusterNotUpError":
        return errors.UnreachableError(
            f"The API server at {label} can't reach its controller: {message}"
        )
    if kind == "RequestInterruptedError":
        return errors.TransientError(f"The API server at {label} restarted during the call.")
    return errors.ControllerError(f"The API server at {label} reported {kind}: {message}")


def _not_running(label: str, status: Any, message: str) -> errors.ControllerError:
    if status in (None, "STOPPED"):
        state = "is stopped" if status else "has gone, or never ran"
        return errors.NoControllerError(f"The controller of the API server at {label} {state}.")
    return errors.NeverStartedError(
        f"The controller of the API server at {label} is starting, or never finished doing so. "
        f"Try again once `sky status` shows it as UP. SkyPilot says: {message}"
    )


def _cluster_status(raised: Mapping[str, Any]) -> Any:
    """Whether the controller is stopped, absent or starting. Only the pickled exception says."""
    try:
        exception = pickles.loads(base64.b64decode(raised["object"]), opaque="unknown")
        return exception["attributes"]["cluster_status"]
    except Exception:  # A pickle can fail in any way.
        return "unknown"
