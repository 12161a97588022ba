"""What the daemon and the load balancer say to each other.

After an upgrade a new daemon meets an old balancer, so a class's name and fields stay, and a new
field has a default. A service is known by its endpoint's port.
"""

import msgspec

from pulumi_skyserve.traffic.counts import Counts


class _Message(msgspec.Struct, tag=True, kw_only=True):
    #: Above 0, the sender awaits a reply with the same number.
    call: int = 0


class Target(msgspec.Struct):
    """A replica that takes traffic."""

    replica_id: int
    port: int
    #: The inodes of its own listening sockets on that port; empty if they are not known.
    sockets: list[int]


class Attach(_Message):
    """From a daemon that takes charge. It gets a `Listener` for each service, then `Attached`."""


class Route(_Message):
    """All that the balancer needs for one service. It follows that service's `Listener`."""

    port: int
    least_load: bool
    stream_timeout_seconds: float
    #: The paths of the certificate and the key.
    tls: tuple[str, str] | None
    log: str
    secrets: list[str]
    targets: list[Target]
    #: A request that finds no replica is held, as one may start for it.
    wakes: bool


class Drain(_Message):
    """Answered when this replica has no request in hand."""

    port: int
    replica_id: int


class Close(_Message):
    """Answered when this service's last connection has gone."""

    port: int


class Sync(_Message):
    """Answered at once, and so after all that was sent before it has taken effect."""


class Flush(_Message):
    """Answered when this service's log is on disk."""

    port: int


class Measure(_Message):
    """Answered with `Measured`."""


class Retire(_Message):
    """A successor takes the new connections. Finish those in hand, and exit."""


class Stop(_Message):
    """Close every service, and exit. Answered at once with `Attached`, for its pid."""


class Listener(_Message):
    """It carries a service's listening socket. Both ends keep it, so it outlives either."""

    port: int


class Done(_Message):
    pass


class Attached(_Message):
    pid: int
    build: str


class Measured(_Message):
    counts: dict[int, Counts]


class Demand(_Message):
    """A service's requests in the last minute, and whether some are waiting for a replica."""

    port: int
    requests: int
    held: bool


class Suspect(_Message):
    """A replica refused a connection, or something else listens on its port."""

    port: int
    replica_id: int


class Broken(_Message):
    """A service can't be served, and its `Listener` was closed."""

    port: int
    reason: str


Order = Attach | Route | Drain | Close | Sync | Flush | Measure | Retire | Stop
Reply = Done | Attached | Measured
News = Demand | Suspect | Broken
Message = Order | Listener | Reply | News
