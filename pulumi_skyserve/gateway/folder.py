"""A gateway's private folder on its machine."""

import dataclasses
import os
import secrets
import socket
from pathlib import Path

import msgspec

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway.records import FORMAT_VERSION, Stored
from pulumi_skyserve.home import Home, make_private, socket_path
from pulumi_skyserve.model import gateway, names
from pulumi_skyserve.task.document import digest


@dataclasses.dataclass
class Folder:
    home: Home
    name: str

    def __post_init__(self) -> None:
        if not gateway.is_name(self.name):
            raise SkyServeError("That is no gateway's name. See `pulumi-skyserve gateway status`.")
        self.root = self.home.gateways / self.name
        #: The settings, routes and keys that Envoy last accepted.
        self.store = self.root / "gateway.json"
        #: What the agent last learned from the controllers.
        self.replicas = self.root / "replicas.json"
        #: See `Home.is_claimed`.
        self.claims = self.root / "claims"
        self.bootstrap = self.root / "envoy.json"
        #: One line of JSON for each request.
        self.access_log = self.root / "access.log"
        #: What `gateway.usage` has made of those lines.
        self.usage = self.root / "usage" / "records.db"
        self.agent_log = self.root / "agent.log"
        self.envoy_log = self.root / "envoy.log"
        self.supervisor_pid = self.root / "supervisor.pid"
        self.agent_pid = self.root / "agent.pid"
        self.envoy_pid = self.root / "envoy.pid"
        #: Whoever starts, stops or deletes the gateway holds this lock.
        self.start_lock = self.root / "start.lock"
        self.agent_socket = socket_path(self.root / "agent.sock")
        self.admin_socket = socket_path(self.root / "admin.sock")
        self.discovery_socket = socket_path(self.root / "xds.sock")
        self.waiting_socket = socket_path(self.root / "waiting.sock")

    @classmethod
    def new(cls, home: Home, resource_name: str) -> "Folder":
        return cls(home, f"{names.slug(resource_name)}-{_place(home)}{secrets.token_hex(3)}")

    @classmethod
    def all(cls, home: Home) -> list["Folder"]:
        stores = sorted(home.gateways.glob("*/gateway.json"))
        return [cls(home, store.parent.name) for store in stores]

    @property
    def was_made_here(self) -> bool:
        """The name shows which machine and home made it, so elsewhere it isn't taken for gone."""
        return self.name.rpartition("-")[2].startswith(_place(self.home))

    def prepare(self) -> None:
        for each in (self.home.root, self.home.gateways, self.root, self.admin_socket.parent):
            make_private(each)

    def load(self) -> Stored:
        try:
            data = msgspec.json.decode(self.store.read_bytes(), type=dict)
            if data.get("format_version", 0) > FORMAT_VERSION:
                raise SkyServeError(
                    f"{self.store} was written by a newer pulumi-skyserve. Upgrade the package on "
                    "the gateway's machine."
                )
            return msgspec.convert(data, Stored, str_keys=True)
        except (OSError, TypeError, msgspec.DecodeError) as error:
            raise SkyServeError(
                f"{self.store} can't be read: {error}. Restore it, or remove the gateway with "
                f"`pulumi-skyserve gateway stop {self.name} --purge` and run `pulumi up --refresh`."
            ) from None

    def save(self, stored: Stored) -> None:
        write(self.store, stored)


def write(path: Path, value: object) -> None:
    """Replace a file with this value as JSON, in one step that survives a loss of power."""
    draft = path.with_suffix(".new")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(msgspec.json.encode(value))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        raise SkyServeError(f"Can't write {path}: {error.strerror}.") from None


def _place(home: Home) -> str:
    return digest([socket.gethostname(), str(home.root)])[:4]
