"""What an exporter watches and where it listens."""

import dataclasses
import ipaddress
import re
import shlex
import urllib.parse
from collections.abc import Mapping
from typing import Any

import msgspec

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.model import address, gateway
from pulumi_skyserve.pricing.prices import Prices

HOST = "127.0.0.1"
PORT = 9464
PATH = "/metrics"
GPU_PATH = "/gpu-metrics"
TARGETS_PATH = "/targets"
#: A JSON object of names and URLs, for the sources whose URL must stay off the command line.
SOURCES_VARIABLE = "SKYSERVE_GPU_SOURCES"

_HOST_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


@dataclasses.dataclass(frozen=True)
class Settings:
    controller: address.Address = address.LOCAL
    #: Empty means every service and pool.
    services: tuple[str, ...] = ()
    host: str = HOST
    port: int = PORT
    gpu_sources: Mapping[str, str] = dataclasses.field(default_factory=dict, repr=False)
    #: The sources whose URL came as a secret, whatever it looks like.
    secret_sources: tuple[str, ...] = ()
    #: The config that `Prices.read` takes.
    prices: Mapping[str, str] = dataclasses.field(default_factory=dict)
    #: Gateways to watch, besides those that the services' annotations name.
    gateways: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not (_HOST_NAME.fullmatch(self.host) or _as_ip(self.host)):
            raise SkyServeError(
                f"host: must be a bare name or IP address, such as {HOST}, or 0.0.0.0 for every "
                "interface."
            )
        for name in self.services:
            _check_name("services", name)
        for each in self.gateways:
            gateway.parse_address(each)
        for name, url in self.gpu_sources.items():
            _check_source(name, url)

    @property
    def listen(self) -> str:
        return address.Address("http", self.host, self.port).netloc

    @property
    def target(self) -> str:
        """Where to scrape. Nobody can connect to a wildcard, so loopback stands in for one."""
        ip = _as_ip(self.host)
        if ip and ip.is_unspecified:
            return f"{HOST}:{self.port}" if ip.version == 4 else f"[::1]:{self.port}"
        return self.listen

    @property
    def url(self) -> str:
        return f"http://{self.target}{PATH}"

    @property
    def private_sources(self) -> dict[str, str]:
        """The sources whose URL may not be shown."""
        return {
            name: url
            for name, url in self.gpu_sources.items()
            if name in self.secret_sources or may_contain_credentials(url)
        }

    @property
    def command(self) -> str:
        """A shell command that runs this exporter. It names a private source without its URL."""
        words = ["pulumi-skyserve", "exporter", "--listen", self.listen]
        words += ["--controller", str(self.controller)]
        for name in self.services:
            words += ["--service", name]
        for each in self.gateways:
            words += ["--gateway", each]
        private = self.private_sources
        for name, url in sorted(self.gpu_sources.items()):
            words += ["--gpu-source", name if name in private else f"{name}={url}"]
        for name, dollars in sorted(Prices.read(self.prices).own.items()):
            words += ["--gpu-price", f"{name}={dollars}"]
        if catalog := self.prices.get("price_catalog"):
            words += ["--price-catalog", catalog]
        return shlex.join(words)

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "controller": str(self.controller)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Settings":
        controller = address.parse(data["controller"])
        return msgspec.convert({**data, "controller": controller}, cls)


def may_contain_credentials(url: str) -> bool:
    return any(sign in url for sign in "@?#")


def _as_ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _check_name(argument: str, name: str) -> None:
    if not name or _NOT_TEXT.search(name):
        raise SkyServeError(f"{argument}: a name is empty, or is not text. Correct or remove it.")


def _check_source(name: str, url: str) -> None:
    _check_name("gpu_sources", name)
    if "://" in name:
        raise SkyServeError("gpu_sources: a URL stands in a name's place. The name goes first.")
    try:
        parts = urllib.parse.urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or " " in url or not url.isprintable():
        raise SkyServeError(
            f"gpu_sources: {name!r} needs the URL of a Prometheus server, such as "
            "http://prometheus:9090. Percent-encode any special character in a password."
        )
