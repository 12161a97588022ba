"""What a gateway stores, and each change to it. This module does no I/O."""

import dataclasses
import ipaddress
from collections.abc import Collection, Mapping

from pulumi_skyserve.client.errors import RefusedError
from pulumi_skyserve.model.gateway import Contents, Key, RouteStatus, ServiceRoute
from pulumi_skyserve.task.document import digest

#: Increase this, and add a migration, for any change that an older release can't read.
FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Owner:
    """The creation of a `Gateway` resource that a gateway belongs to."""

    name: str
    token: str
    backend: str = ""


@dataclasses.dataclass(frozen=True)
class Listen:
    host: str
    #: 0 asks for a free port, which the gateway then keeps.
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.host).is_loopback


@dataclasses.dataclass(frozen=True)
class Settings:
    listen: Listen = Listen("127.0.0.1", 0)
    #: PEM text, or empty for plain HTTP.
    certificate: str = dataclasses.field(default="", repr=False)
    private_key: str = dataclasses.field(default="", repr=False)
    #: The paths that the program gave for those two, for an import to print.
    tls_paths: dict[str, str] = dataclasses.field(default_factory=dict)
    #: A token for each API server, by its address.
    credentials: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)

    def summary(self) -> "Summary":
        tls = digest([self.certificate, self.private_key]) if self.certificate else ""
        tokens = {server: digest(token) for server, token in self.credentials.items()}
        return Summary(self.listen, tls, self.tls_paths, tokens)


@dataclasses.dataclass(frozen=True)
class Summary:
    """The settings, with a digest in place of each secret."""

    listen: Listen
    tls: str
    tls_paths: dict[str, str]
    credentials: dict[str, str]


@dataclasses.dataclass(frozen=True)
class StoredRoute:
    route: ServiceRoute
    standby: bool = False
    #: The bearer token of each version, and of those after it up to the next entry.
    backend_keys: dict[int, str] = dataclasses.field(default_factory=dict, repr=False)

    def backend_key(self, version: int) -> str:
        """A version from before the route was put gets the oldest key that is known."""
        oldest = min(self.backend_keys, default=0)
        since = max((each for each in self.backend_keys if each <= version), default=oldest)
        return self.backend_keys.get(since, "")


@dataclasses.dataclass(frozen=True)
class Stored:
    owner: Owner
    settings: Settings
    #: Both are by token, oldest first.
    routes: dict[str, StoredRoute] = dataclasses.field(default_factory=dict)
    keys: dict[str, Key] = dataclasses.field(default_factory=dict)
    format_version: int = FORMAT_VERSION

    @property
    def models(self) -> set[str]:
        """The models that clients can ask for."""
        return {each.route.model for each in self.routes.values() if not each.standby}


def with_settings(stored: Stored, owner: Owner, settings: Settings) -> Stored:
    listen = Listen(settings.listen.host, settings.listen.port or stored.settings.listen.port)
    settings = dataclasses.replace(settings, listen=listen)
    return dataclasses.replace(stored, owner=owner, settings=settings)


def with_route(
    stored: Stored, route: ServiceRoute, backend_keys: Mapping[int, str], standby: bool
) -> Stored:
    """A service has one route, so this takes over the one that an earlier creation put."""
    was = next((r for r in stored.routes.values() if r.route.service_id == route.service_id), None)
    was = was or StoredRoute(route, standby)
    first = min(backend_keys, default=float("inf"))
    kept = {version: key for version, key in was.backend_keys.items() if version < first}
    entry = StoredRoute(route, was.standby and standby, {**kept, **backend_keys})
    others = {token: each for token, each in stored.routes.items() if each is not was}
    return dataclasses.replace(stored, routes={**others, route.token: entry})


def with_backend_key(stored: Stored, token: str, version: int, key: str) -> Stored:
    """Record the key that a version was seen to have. Later versions keep theirs."""
    entry = _route(stored, token)
    if entry.backend_key(version) == key:
        return stored
    changed = dataclasses.replace(entry, backend_keys={**entry.backend_keys, version: key})
    return _with_entry(stored, changed)


def without_old_backend_keys(stored: Stored, token: str, oldest_version: int) -> Stored:
    """Forget the keys of versions that have no replica any more."""
    entry = _route(stored, token)
    needed = max((each for each in entry.backend_keys if each <= oldest_version), default=0)
    kept = {version: key for version, key in entry.backend_keys.items() if version >= needed}
    return _with_entry(stored, dataclasses.replace(entry, backend_keys=kept))


def switched(stored: Stored, to: str | None, away_from: Collection[str]) -> Stored:
    for token in stored.routes.keys() & set(away_from):
        stored = _with_entry(stored, dataclasses.replace(stored.routes[token], standby=True))
    if to is None:
        return stored
    return _with_entry(stored, dataclasses.replace(_route(stored, to), standby=False))


def without_route(stored: Stored, token: str) -> Stored:
    routes = {each: entry for each, entry in stored.routes.items() if each != token}
    return dataclasses.replace(stored, routes=routes)


def with_key(stored: Stored, key: Key) -> Stored:
    return dataclasses.replace(stored, keys={**stored.keys, key.token: key})


def without_key(stored: Stored, token: str) -> Stored:
    """Remove a key, and the earlier ones of its resource, which only a killed run leaves."""
    if (key := stored.keys.get(token)) is None:
        return stored
    tokens = list(stored.keys)
    earlier = [stored.keys[each] for each in tokens[: tokens.index(token) + 1]]
    gone = {
        each.token for each in earlier if (each.owner, each.backend) == (key.owner, key.backend)
    }
    return dataclasses.replace(stored, keys={t: k for t, k in stored.keys.items() if t not in gone})


def losing_access(stored: Stored, token: str) -> list[str]:
    """The names of the keys that are left with no way to a route's model once it is removed."""
    routes = [RouteStatus(each.route, each.standby) for each in stored.routes.values()]
    return Contents(routes, list(stored.keys.values())).losing(token)


def _route(stored: Stored, token: str) -> StoredRoute:
    if token not in stored.routes:
        raise RefusedError("The route is no longer on the gateway. Run `pulumi up --refresh`.")
    return stored.routes[token]


def _with_entry(stored: Stored, entry: StoredRoute) -> Stored:
    return dataclasses.replace(stored, routes={**stored.routes, entry.route.token: entry})
