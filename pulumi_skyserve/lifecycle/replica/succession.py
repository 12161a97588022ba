"""Which replica a `Replica` resource holds, as replicas come and go. Pure."""

import dataclasses
from collections.abc import Collection

from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot


@dataclasses.dataclass(frozen=True)
class Hold:
    """One replica of one creation of a service."""

    hash: str
    replica_id: int
    #: SkyPilot gives ids out again after its controller recovers.
    launched_at: float | None
    #: The service's live replicas at the time, this one among them.
    peers: tuple[int, ...]
    lineage: int | None = None

    @classmethod
    def on(cls, seen: Snapshot, row: ReplicaRow) -> "Hold":
        peers = tuple(peer.replica_id for peer in seen.replicas if peer.live)
        return cls(seen.hash, row.replica_id, row.launched_at, peers, row.lineage)

    def row(self, seen: Snapshot) -> ReplicaRow | None:
        """The very replica, in whatever status, if it is still listed."""
        row = seen.replica(self.replica_id) if seen.hash == self.hash else None
        launches = {row and row.launched_at, self.launched_at} - {None}
        return row if len(launches) <= 1 else None


def follow(hold: Hold, seen: Snapshot, taken: Collection[int] = ()) -> ReplicaRow | None:
    """The held replica while it lives, and then its successor.

    On SkyPilot nothing links a replica to the one that replaces it. Pairing those that left with
    those that came, in order, lets resources that can't see each other settle on different ones.
    """
    live = [row for row in seen.replicas if row.live]
    own = hold.row(seen)
    if own in live and hold.replica_id not in taken:
        return own
    if hold.lineage is not None:
        heirs = [row for row in live if row.lineage == hold.lineage and row.replica_id not in taken]
        return heirs[-1] if heirs else None
    peers = hold.peers if seen.hash == hold.hash else ()
    stayed = {row.replica_id for row in live if row.replica_id in peers} - {hold.replica_id}
    left = sorted({*hold.peers, hold.replica_id} - stayed)
    came = [row for row in live if row.replica_id not in stayed]
    paired = came[left.index(hold.replica_id) :][:1]
    return next((row for row in (*paired, *came) if row.replica_id not in taken), None)


def free(seen: Snapshot, taken: Collection[int]) -> ReplicaRow | None:
    return next((row for row in seen.replicas if row.ready and row.replica_id not in taken), None)


def is_last_ready(seen: Snapshot, row: ReplicaRow) -> bool:
    return row.ready and seen.ready_count == 1
