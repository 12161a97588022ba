"""Why a request got no reply."""

import dataclasses
import enum


class ConnectFailure(enum.Enum):
    """How a request failed to get as far as the server's machine."""

    DROPPED = enum.auto()
    UNRESOLVED = enum.auto()
    PROXY_ERROR = enum.auto()


@dataclasses.dataclass(frozen=True)
class NoReply:
    text: str
    #: A retry may succeed, since the load balancer may only be lagging.
    retriable: bool = False
    #: Set if nothing came from the machine, not even a refusal.
    connect_failure: ConnectFailure | None = None
