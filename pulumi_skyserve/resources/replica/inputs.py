"""The arguments of a `Replica`. Its outputs are `model.outputs.ReplicaInfo`."""

import dataclasses
from typing import Annotated, Any

from msgspec import Meta


@dataclasses.dataclass(frozen=True)
class ReplicaInputs:
    """Attaches to one live replica of a service, so that it can be recycled."""

    service: str
    """The service's name on its controller."""
    controller: str | None = None
    """The service's controller. By default, the stack's."""
    replica_id: Annotated[int, Meta(ge=1)] | None = None
    """The replica to attach to. By default, a ready one that is not in `taken`."""
    taken: tuple[int, ...] = ()
    """Replicas to stay away from. By default, those of the service's other `Replica`s."""
    triggers: Any = None
    """Any values. A change terminates the replica and waits for its successor."""
    purge: bool = False
    """On delete, also erase the record of a replica that has failed."""
