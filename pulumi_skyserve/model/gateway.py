"""What a gateway is told of services and keys, and what it says of them."""

import dataclasses
import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Literal

from msgspec import Meta

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.model import address
from pulumi_skyserve.model.scaling import Scaling

#: The longest name of a model, in bytes.
MODEL_BYTES = 200
_HEADER = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]{1,200}")
_NAME = re.compile(r"[a-z][a-z0-9-]{0,62}")


@dataclasses.dataclass(frozen=True)
class Affinity:
    """Requests with the same value of a header go to one replica."""

    header: str
    """The header's name, such as `x-session-id`."""

    def __post_init__(self) -> None:
        if not _HEADER.fullmatch(self.header):
            raise SkyServeError(
                "route.affinity.header: should be a header's name, such as x-session-id, with no "
                "colon or value."
            )


@dataclasses.dataclass(frozen=True)
class Route:
    """How gateways route to a service."""

    model: str | None = None
    """The name that clients ask for. By default the `repo` of `model`, else the resource's name."""
    via: Literal["replicas", "endpoint"] = "replicas"
    """`endpoint` goes through the service's load balancer, for replicas that are out of reach."""
    priority: Annotated[int, Meta(ge=0, le=100)] = 0
    """Among services of one model, the lowest priority with healthy replicas takes the traffic."""
    weight: Annotated[int, Meta(ge=1, le=10_000)] = 1
    """Its share among services of one model and priority."""
    backend_key: str | None = None
    """The name of the task's secret that replicas get as their bearer token."""
    wait_seconds: Annotated[float, Meta(ge=0, le=3000)] = 120
    """How long a request waits for a replica when there is none."""
    affinity: Literal["prefix"] | Affinity | None = None
    """Send related requests to one replica: by their conversation, or by `{"header": NAME}`."""

    def __post_init__(self) -> None:
        if self.affinity and self.via == "endpoint":
            raise SkyServeError(
                "route.affinity: with `via` set to 'endpoint', SkyServe's load balancer chooses "
                "the replica. Remove one of the two."
            )


@dataclasses.dataclass(frozen=True)
class GatewayAddress:
    """A gateway's machine and its name there. A gateway that is made anew gets a new name."""

    host: address.Address
    name: str

    def __str__(self) -> str:
        return f"{self.host}/{self.name}"


@dataclasses.dataclass(frozen=True)
class ServiceRoute:
    """The route of one creation of a `Service` resource."""

    #: As in the service's ownership annotation. The token identifies the route.
    owner: str
    token: str
    #: The controller's address, as text.
    controller: str
    #: The service's name, and `Snapshot.hash`. A later service of that name gets no traffic.
    service: str
    hash: str
    #: Its `model` is never None.
    options: Route
    workspace: str = ""
    backend: str = ""
    #: The PEM of the endpoint's certificate, if it has `tls`. Without it, a public CA must vouch.
    certificate: str = dataclasses.field(default="", repr=False)
    scaling: Scaling | None = None
    #: The program's `target_qps_per_replica`, for when the live task is hidden or has none.
    target_qps: float = 0
    #: With a schedule and several gateways, the URL of each by its name, this one included.
    peers: tuple[tuple[str, str], ...] = ()

    @property
    def model(self) -> str:
        return self.options.model or ""

    @property
    def service_id(self) -> str:
        """Identifies the service itself, which may pass from one creation to the next."""
        return f"{self.controller} {self.service} {self.hash}"


@dataclasses.dataclass(frozen=True)
class SignalStatus:
    """How a gateway is doing at telling a service's autoscaler of the load."""

    #: Why the autoscaler doesn't hear it, if it doesn't.
    problem: str = ""
    #: This is the gateway that adds what the schedule needs now.
    holds_schedule: bool = False


@dataclasses.dataclass(frozen=True)
class RouteStatus:
    """A route, and what the gateway does with it."""

    route: ServiceRoute
    #: The gateway follows the service, but sends it nothing.
    standby: bool = False
    #: The service's newest version when the gateway last asked; 0 if it has never had an answer.
    version: int = 0
    #: How many replicas of each version get traffic, or would if the route were not on standby.
    ready: dict[int, int] = dataclasses.field(default_factory=dict)
    #: The proxy is listening, and has confirmed that it routes as `ready` and `standby` say.
    live: bool = False
    #: The open requests of each version, even one that gets no new ones. Through the endpoint, the
    #: version is unknown and counts as 0. Only `observe` fills this in.
    open_requests: dict[int, int] = dataclasses.field(default_factory=dict)
    #: Why the gateway can't follow the service, if it can't. It then routes as it last did.
    problem: str = ""
    #: For each version, a replica that the gateway can't connect to, with the cause. The endpoint
    #: counts as version 0. Only `observe` fills this in.
    unreachable: dict[int, str] = dataclasses.field(default_factory=dict)
    #: Each of `route.peers` that it can't reach, with the cause. Only `observe` fills this in.
    unreachable_peers: dict[str, str] = dataclasses.field(default_factory=dict)
    #: None unless the route takes traffic, and the service is known to autoscale.
    signal: SignalStatus | None = None

    @property
    def routed(self) -> dict[int, int]:
        """How many replicas of each version are known to get traffic now."""
        return self.ready if self.live and not self.standby else {}


@dataclasses.dataclass(frozen=True)
class Key:
    """One creation of an `ApiKey` resource. A gateway never has the key itself."""

    owner: str
    token: str
    #: The resource's name, which the access log shows.
    name: str
    #: The key's `key_digest`.
    digest: str
    #: None means every model, and no limit.
    models: tuple[str, ...] | None = None
    requests_per_minute: int | None = None
    backend: str = ""

    def allows(self, model: str) -> bool:
        return self.models is None or model in self.models


@dataclasses.dataclass(frozen=True)
class Contents:
    """The routes and the keys of one gateway."""

    routes: Sequence[RouteStatus] = ()
    keys: Sequence[Key] = ()
    #: What its clients call.
    url: str = ""

    def route(self, token: str) -> RouteStatus | None:
        return next((each for each in self.routes if each.route.token == token), None)

    def route_to(self, controller: str, name: str, hash_: str) -> RouteStatus | None:
        """The route to a service, whichever creation of a resource has put it."""
        places = {(r.route.controller, r.route.service, r.route.hash): r for r in self.routes}
        return places.get((controller, name, hash_))

    def replaced_by(self, new: ServiceRoute) -> list[RouteStatus]:
        """The routes that take traffic for the same resource, to its earlier services."""
        return [
            each
            for each in self.routes
            if (each.route.owner, each.route.backend) == (new.owner, new.backend)
            and each.route.token != new.token
            and not each.standby
        ]

    def losing(self, token: str) -> list[str]:
        """The names of the keys that have no way to a route's model without that route."""
        ours = self.route(token)
        others = {each.route.model for each in self.routes if not (each is ours or each.standby)}
        if ours is None or ours.route.model in others:
            return []
        return sorted({key.name for key in self.keys if key.allows(ours.route.model)})


def key_digest(key: str) -> str:
    """A key is long and random, so a plain hash protects it."""
    return hashlib.sha256(key.encode()).hexdigest()


def check_model(name: str, argument: str) -> None:
    if not (name and name.isprintable() and len(name.encode()) <= MODEL_BYTES):
        raise SkyServeError(
            f"{argument}: a model's name must be 1 to {MODEL_BYTES} bytes of printable text."
        )


def check_route(
    where: GatewayAddress,
    controller: str,
    options: Route,
    backend_keys: Mapping[int, str] | None = None,
) -> None:
    """Raise if this gateway would refuse the route. It makes no call, so a preview can use it."""
    check_model(options.model or "", "route.model")
    if controller == "local" and where.host.scheme != "local":
        raise SkyServeError(
            f"gateways: {where} is on another machine, so it can't reach a service on the "
            "controller `local`. Use a gateway on this machine, or another controller."
        )
    if not all(key.isascii() and key.isprintable() for key in (backend_keys or {}).values()):
        raise SkyServeError(
            f"route.backend_key: the secret {options.backend_key} has a line break, or another "
            "character that no header can carry. Remove that from its value."
        )


def name_in(text: str) -> str:
    """The name in a gateway's address."""
    return text.rpartition("/")[2]


def dropped(old: Iterable[str], new: Iterable[str]) -> list[str]:
    """The addresses that are in `old` alone. A gateway keeps its name if its host is respelled."""
    names = {name_in(each) for each in new}
    return [each for each in old if name_in(each) not in names]


def peers(scaling: Scaling | None, urls: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """The `ServiceRoute.peers` of a service, from the URL at each of its gateways' addresses."""
    named = sorted((name_in(address), url) for address, url in urls.items())
    return tuple(named) if scaling and scaling.schedule and len(named) > 1 else ()


def parse_host(text: str) -> address.Address:
    """Errors don't quote the text, as a mistyped one may contain a password."""
    try:
        host = address.parse(text)
    except SkyServeError:
        host = None
    if host is None or host.scheme not in ("local", "ssh") or "?" in text:
        raise SkyServeError("A gateway's host must be `local` or ssh://[USER@]HOST[:PORT].")
    return host


def parse_address(text: str) -> GatewayAddress:
    host, _, name = text.strip().rpartition("/")
    if not is_name(name) or not (host == "local" or host.startswith("ssh://")):
        raise SkyServeError(
            "A gateway's address is local/NAME or ssh://HOST/NAME. Pass the `Gateway` itself, or "
            "its output `address`."
        )
    return GatewayAddress(parse_host(host), name)


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None
