"""The messages between the daemon and the load balancer.

After an upgrade a new daemon talks to an old load balancer. So the names of classes and fields must
stay the same on the wire, and a new field needs a default. A service is identified by its
endpoint's port.
"""

import msgspec

from pulumi_skyserve.traffic.counts import Counts


class _Message(msgspec.Struct, tag=True, kw_only=True):
    #: If this is above 0, the sender awaits a reply with the same number.
    call: int = 0


class Target(msgspec.Struct):
    """A replica that takes traffic."""

    replica_id: int
    port: int
    #: The inodes of the replica's own listening sockets on that port; empty if they are not known.
    sockets: list[int]


class Attach(_Message):
    """A daemon takes control. It is sent a `Listener` for each service, and then `Attached`."""


class Route(_Message):
    """Everything that the load balancer needs for one service. It follows the `Listener`."""

    port: int
    least_load: bool
    stream_timeout_seconds: float
    #: The paths of the certificate and the key.
    tls: tuple[str, str] | None
    log: str
    secrets: list[str]
    targets: list[Target]
    #: If true, a request that finds no replica waits, since the daemon will start one for it.
    scales_from_zero: bool = msgspec.field(name="wakes")


class Drain(_Message):
    """The load balancer answers this when the replica has no request in flight."""

    port: int
    replica_id: int


class Close(_Message):
    """The load balancer closes the service, and answers when its last connection has gone."""

    port: int


class Sync(_Message):
    """The load balancer answers this at once, to show that earlier messages have taken effect."""


class Flush(_Message):
    """The load balancer answers this when the service's log is on disk."""

    port: int


class Measure(_Message):
    """The load balancer answers this with `Measured`."""


class Retire(_Message):
    """The load balancer makes way for a successor, finishes its requests, and exits."""


class Stop(_Message):
    """The load balancer answers with `Attached`, closes every service, and exits."""


class Listener(_Message):
    """A service's listening socket travels with this. Both ends keep it, so it outlives either."""

    port: int


class Done(_Message):
    pass


class Attached(_Message):
    pid: int
    version: str = msgspec.field(name="build")


class Measured(_Message):
    counts: dict[int, Counts]


class Demand(_Message):
    """A service's requests in the last minute, and whether some are waiting for a replica."""

    port: int
    requests: int
    waiting: bool = msgspec.field(name="held")


class Suspect(_Message):
    """A replica refused a connection, or another process listens on its port."""

    port: int
    replica_id: int


class Broken(_Message):
    """A service can't be served, and its `Listener` was closed."""

    port: int
    reason: str


Command = Attach | Route | Drain | Close | Sync | Flush | Measure | Retire | Stop
Reply = Done | Attached | Measured
Report = Demand | Suspect | Broken
Message = Command | Listener | Reply | Report
