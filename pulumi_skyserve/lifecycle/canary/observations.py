"""Joins what a gateway reports into whole requests, with no I/O. Only open ones are kept."""

import dataclasses
from collections.abc import Mapping

from pulumi_skyserve.model.canary import Observation
from pulumi_skyserve.model.lease import Batch, Began, Cursor, Lease


@dataclasses.dataclass(frozen=True)
class Leased:
    """One gateway's lease, and how far its reports have been read."""

    lease: Lease
    cursor: Cursor = (0, 0)
    #: Each open request's beginning, and its last observation.
    open: Mapping[str, tuple[Began, Observation]] = dataclasses.field(default_factory=dict)
    #: When it was last reported to be in force, in seconds since the canary began.
    in_force_at: float | None = None


def read(leased: Leased, batch: Batch, elapsed: float) -> tuple[Leased, list[Observation]]:
    """Observe every request that is new or was open. Only the gateway's own times are compared."""
    requests = dict(leased.open)
    for began in batch.began:
        since_start = max(0, elapsed - (batch.now - began.at))
        new = Observation(
            began.id,
            since_start,
            began.to_canary,
            leased.lease.chance,
            conversation=began.conversation,
        )
        requests.setdefault(began.id, (began, new))
    found = {key: (began, _updated(began, last, batch)) for key, (began, last) in requests.items()}
    still_open = {key: pair for key, pair in found.items() if pair[1].outcome == "open"}
    in_force_at = elapsed if batch.is_in_force else leased.in_force_at
    after = Leased(leased.lease, batch.cursor, still_open, in_force_at)
    return after, [seen for _, seen in found.values()]


def abandoned(leased: Leased) -> list[Observation]:
    """The open requests of a gateway that will report no more."""
    return [dataclasses.replace(last, outcome="left") for _, last in leased.open.values()]


def _updated(began: Began, last: Observation, batch: Batch) -> Observation:
    ended, first_byte = batch.ended.get(began.id), last.first_byte_seconds
    if began.id in batch.first_bytes:
        first_byte = max(0, batch.first_bytes[began.id] - began.at)
    return dataclasses.replace(
        last,
        first_byte_seconds=first_byte,
        waited_seconds=max(0, (ended.at if ended else batch.now) - began.at),
        outcome=ended.outcome if ended else "open",
    )
