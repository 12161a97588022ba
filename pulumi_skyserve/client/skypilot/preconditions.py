"""Checks made before a call, in cases where SkyPilot would do harm or fail without a reason."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from pulumi_skyserve.client import errors
from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.snapshot import Snapshot

_NAME = re.compile(r"[a-zA-Z]([-_.a-zA-Z0-9]*[a-zA-Z0-9])?")
_PAST_UPDATING = (statuses.SHUTTING_DOWN, *statuses.SERVICE_BROKEN)


def check_name(name: str) -> None:
    """Check a name. A skylet doesn't, yet uses it as a path, and as a pattern in a teardown."""
    if not _NAME.fullmatch(name):
        raise errors.RefusedError(
            f"{name!r} is not a name that SkyPilot allows. Use letters, digits and hyphens."
        )


def updatable(live: Snapshot, records: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
    """Return the fresh record, if it can be updated. SkyPilot reserves a version for any name."""
    if not records or (records[0].get("hash") or "") != live.hash:
        raise errors.RefusedError(
            f"The {live.kind} {live.name!r} was removed or made anew since it was read. "
            "Run `pulumi up --refresh`."
        )
    status = records[0].get("status")
    if status == statuses.CONTROLLER_INIT:
        raise errors.RefusedError(f"The {live.kind} {live.name!r} is still starting. Try again.")
    if status in _PAST_UPDATING:
        raise errors.RefusedError(f"The {live.kind} {live.name!r} is {status}; it takes no update.")
    return records[0]


def check_terminable(seen: Snapshot | None, name: str, replica_id: int, purge: bool) -> None:
    """Explain why a replica can't be terminated. An API server gives one error for all cases."""
    row = seen.replica(replica_id) if seen else None
    if row is None:
        raise errors.RefusedError(f"The service {name!r} has no replica {replica_id}.")
    if row.status == statuses.SHUTTING_DOWN:
        raise errors.RefusedError(f"Replica {replica_id} of {name!r} is already shutting down.")
    if row.failed and not purge:
        raise errors.RefusedError(
            f"Replica {replica_id} of {name!r} is {row.status}. Only `purge` removes it."
        )
