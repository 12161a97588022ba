"""Reading the outcomes that SkyPilot reports only as sentences."""

import re

from pulumi_skyserve.client import errors
from pulumi_skyserve.client.colours import plain

_LEFT_ALONE = re.compile(r"has \d+ nonterminal jobs|Skipping its termination")
_REPLICA_LEFT_ALONE = re.compile(r"does not exist|Skip terminating now|Skipping its termination")
#: A `ClusterNotUpError` with these words means that the controller is stopped or never ran.
_NOT_RUNNING = re.compile(
    r"No live (services|pools)|No in-progress managed jobs|should have terminated"
    r"|controller is stopped|Service does not exist"
)


def teardown_message(text: str) -> str:
    """SkyPilot answers OK even when it leaves the service alone."""
    if reasons := [line for line in plain(text).splitlines() if _LEFT_ALONE.search(line)]:
        raise errors.RefusedError("\n".join(reasons))
    return plain(text)


def replica_error(error: errors.ControllerError) -> errors.ControllerError:
    """Tell a refusal to terminate a replica from a call that may have worked."""
    if not isinstance(error, errors.UnreachableError) and _REPLICA_LEFT_ALONE.search(str(error)):
        return errors.RefusedError(str(error))
    return error


def request_error(label: str, kind: str, message: str) -> errors.ControllerError:
    """Our error for an exception that an API server raised."""
    message = plain(message)
    if kind == "ClusterNotUpError" and _NOT_RUNNING.search(message):
        return errors.NeverStartedError(
            f"The API server at {label} has no running controller: it has stopped, or was never "
            f"started. SkyPilot says: {message}"
        )
    if kind == "ClusterNotUpError":
        return errors.UnreachableError(
            f"The API server at {label} can't reach its controller: {message}"
        )
    if kind == "RequestInterruptedError":
        return errors.BlipError(f"The API server at {label} restarted during the call.")
    return errors.ControllerError(f"The API server at {label} reported {kind}: {message}")
