"""Which replica a `Replica` resource is attached to, as replicas come and go. It does no I/O."""

import dataclasses
from collections.abc import Collection

from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot


@dataclasses.dataclass(frozen=True)
class Attachment:
    """One replica of one creation of a service."""

    hash: str
    replica_id: int
    #: Tells apart replicas with one id, as SkyPilot reuses ids after its controller recovers.
    launched_at: float | None
    #: The service's live replicas at the time, this one among them.
    peers: tuple[int, ...]
    lineage: int | None = None

    @classmethod
    def on(cls, seen: Snapshot, row: ReplicaRow) -> "Attachment":
        peers = tuple(peer.replica_id for peer in seen.replicas if peer.live)
        # SkyPilot resets the launch time at each provisioning attempt, and again on success.
        launched_at = None if row.status == statuses.PROVISIONING else row.launched_at
        return cls(seen.hash, row.replica_id, launched_at, peers, row.lineage)

    def row(self, seen: Snapshot) -> ReplicaRow | None:
        """Return this same replica, in whatever status, if it is still listed."""
        row = seen.replica(self.replica_id) if seen.hash == self.hash else None
        launches = {row and row.launched_at, self.launched_at} - {None}
        return row if len(launches) <= 1 else None


def follow(
    attachment: Attachment, seen: Snapshot, taken: Collection[int] = ()
) -> ReplicaRow | None:
    """Return the attached replica while it lives, and then its successor.

    On SkyPilot nothing links a replica to its replacement. So we pair the removed replicas with the
    new ones in order, and resources that can't see each other still choose different ones.
    """
    live = [row for row in seen.replicas if row.live]
    own = attachment.row(seen)
    if own in live and attachment.replica_id not in taken:
        return own
    if attachment.lineage is not None:
        heirs = [
            row for row in live if row.lineage == attachment.lineage and row.replica_id not in taken
        ]
        return heirs[-1] if heirs else None
    peers = attachment.peers if seen.hash == attachment.hash else ()
    stayed = {row.replica_id for row in live if row.replica_id in peers} - {attachment.replica_id}
    left = sorted({*attachment.peers, attachment.replica_id} - stayed)
    came = [row for row in live if row.replica_id not in stayed]
    paired = came[left.index(attachment.replica_id) :][:1]
    return next((row for row in (*paired, *came) if row.replica_id not in taken), None)


def free(seen: Snapshot, taken: Collection[int]) -> ReplicaRow | None:
    return next((row for row in seen.replicas if row.ready and row.replica_id not in taken), None)


def may_come_free(seen: Snapshot, taken: Collection[int]) -> bool:
    """Whether an unattached replica is starting, or is about to be launched."""
    if any(row.live and row.replica_id not in taken for row in seen.replicas):
        return True
    return not any(row.failed for row in seen.replicas) and (seen.target or 0) > len(taken)


def is_last_ready(seen: Snapshot, row: ReplicaRow) -> bool:
    return row.ready and seen.ready_count == 1
