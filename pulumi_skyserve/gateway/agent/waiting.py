"""Which requests may wait for a replica, and what ends their wait. This module does no I/O."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

from pulumi_skyserve.gateway.envoy import config, refusals
from pulumi_skyserve.gateway.envoy.refusals import Refusal
from pulumi_skyserve.gateway.shares import Member
from pulumi_skyserve.model.gateway import Key

#: For all of a gateway's models together. Envoy holds each body in memory.
MOST_REQUESTS, MOST_BYTES = 1024, 256 << 20


@dataclasses.dataclass(frozen=True, eq=False)
class Ticket:
    """A request that has found no replica."""

    cluster: str
    key_digest: str
    body_bytes: int
    #: For how long it has waited already, if a replica came and went.
    waited_seconds: float = 0

    @classmethod
    def parse(cls, path: str) -> "Ticket":
        """Read the path that `path.lua` writes."""
        _, cluster, key_digest, body_bytes, waited_ms = path.split("/")
        return cls(cluster, key_digest, int(body_bytes), int(waited_ms) / 1000)


@dataclasses.dataclass(frozen=True)
class Model:
    name: str
    has_replicas: bool
    wait_seconds: float


@dataclasses.dataclass(frozen=True)
class Rules:
    """All that a wait depends on."""

    #: By the name of their cluster, and by their digest.
    models: Mapping[str, Model] = dataclasses.field(default_factory=dict)
    keys: Mapping[str, Key] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, members: Mapping[str, Sequence[Member]], keys: Collection[Key]) -> "Rules":
        models = {
            config.cluster_name(name): Model(
                name,
                any(backends for _, backends in group),
                max(entry.route.options.wait_seconds for entry, _ in group),
            )
            for name, group in members.items()
        }
        return cls(models, {key.digest: key for key in keys})

    def seconds_left(self, ticket: Ticket, waited_here: float) -> float | Refusal:
        """How much longer a request may wait. It is 0 once its model has a replica."""
        key, model = self.keys.get(ticket.key_digest), self.models.get(ticket.cluster)
        if key is None:
            return refusals.NO_KEY
        if model is None or not key.allows(model.name):
            return refusals.NO_MODEL
        if model.has_replicas:
            return 0
        left = model.wait_seconds - ticket.waited_seconds - waited_here
        return left if left > 0 else refusals.NO_REPLICA


def has_room(waiting: Collection[Ticket], new: Ticket) -> bool:
    """A key may take half of what the other keys leave, so it always leaves some for the next."""
    tickets = [*waiting, new]
    weights = [2 if each.key_digest == new.key_digest else 1 for each in tickets]
    size = sum(weight * each.body_bytes for weight, each in zip(weights, tickets, strict=True))
    return sum(weights) <= MOST_REQUESTS and size <= MOST_BYTES
