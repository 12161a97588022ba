"""The arguments and outputs of a `Gateway`."""

import dataclasses

from pulumi_skyserve.resources.service.inputs import Keys


@dataclasses.dataclass(frozen=True)
class GatewayInputs:
    """One lasting address, with keys and TLS, in front of any number of services."""

    host: str = "local"
    """`local`, or `ssh://user@host` for a machine that has this package. A change replaces it."""
    listen: str | None = None
    """`HOST:PORT`, such as `0.0.0.0:443`. By default a free loopback port, which it then keeps."""
    tls: Keys | None = None
    """The paths of its `keyfile` and `certfile`, on the machine that runs Pulumi."""
    plain_http: bool = False
    """Allow listening beyond loopback without `tls`."""
    credentials: dict[str, str] = dataclasses.field(default_factory=dict)
    """A service account's token for each API server that its services are on, by its URL."""


@dataclasses.dataclass(frozen=True)
class GatewayOutputs:
    url: str
    """What clients call. An OpenAI client's `base_url` is this and `/v1`."""
    address: str
    """What `gateways` takes in another stack."""
