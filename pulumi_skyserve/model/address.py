"""Controller addresses."""

import dataclasses
import re
import urllib.parse
from typing import Literal, cast

from pulumi_skyserve.errors import SkyServeError

Scheme = Literal["local", "grpc", "ssh", "http", "https"]

VARIABLE = "SKYSERVE_CONTROLLER"
SKYLET_PORT = 46590
FORMS = "local, grpc://host:port, ssh://host or https://host"
_HOST = re.compile(r"[\w][\w.-]*|[0-9a-fA-F:.]+")


@dataclasses.dataclass(frozen=True)
class Address:
    """Where a controller is. It contains no credential, so it is safe to print and store."""

    scheme: Scheme
    host: str = ""
    port: int | None = None
    user: str | None = None
    #: The prefix of an API server behind a reverse proxy.
    path: str = ""
    #: `ssh://host?skylet_port=N`: the port at the far end of the tunnel.
    skylet_port: int = SKYLET_PORT

    @property
    def netloc(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port is None else f"{host}:{self.port}"

    def __str__(self) -> str:
        if self.scheme == "local":
            return "local"
        user = f"{self.user}@" if self.user else ""
        query = "" if self.skylet_port == SKYLET_PORT else f"?skylet_port={self.skylet_port}"
        return f"{self.scheme}://{user}{self.netloc}{self.path}{query}"


LOCAL = Address("local")


def parse(text: str) -> Address:
    """Parse an address. Errors don't quote it, as a mistyped one may contain a password."""
    text = text.strip()
    if text.lower() == "local":
        return LOCAL
    try:
        url = urllib.parse.urlsplit(text)
        port = url.port
    except ValueError:
        raise _invalid("its host or port can't be read") from None
    if url.scheme not in ("grpc", "ssh", "http", "https"):
        raise _invalid("it starts with no known scheme")
    if url.password is not None or (url.username and url.scheme != "ssh"):
        raise SkyServeError(
            "A controller's address is stored and printed, so it can't hold credentials. "
            "Put a token in SKYPILOT_SERVICE_ACCOUNT_TOKEN, or a password in ~/.netrc."
        )
    if not url.hostname or not _HOST.fullmatch(url.hostname):
        raise _invalid("it names no valid host")
    address = Address(cast(Scheme, url.scheme), url.hostname, port, path=url.path.rstrip("/"))
    if url.scheme in ("grpc", "ssh") and address.path:
        raise _invalid(f"{url.scheme}:// takes no path")
    if url.scheme == "ssh":
        return _with_ssh_parts(address, url)
    if url.query:
        raise _invalid(f"{url.scheme}:// takes no query")
    if url.scheme == "grpc":
        return dataclasses.replace(address, port=port or SKYLET_PORT)
    if port == {"http": 80, "https": 443}[url.scheme]:
        return dataclasses.replace(address, port=None)
    return address


def _with_ssh_parts(address: Address, url: urllib.parse.SplitResult) -> Address:
    if url.username and not re.fullmatch(r"\w[\w.-]*", url.username):
        raise _invalid("it names no valid user")
    query = re.fullmatch(r"(?:skylet_port=([0-9]{1,5}))?", url.query)
    if not query:
        raise _invalid("ssh:// takes only ?skylet_port=N")
    # `hostname` is lower-cased, but ssh matches its config's aliases by case.
    start = url.netloc.lower().rindex(address.host)
    return dataclasses.replace(
        address,
        host=url.netloc[start : start + len(address.host)],
        user=url.username or None,
        skylet_port=int(query[1] or SKYLET_PORT),
    )


def _invalid(cause: str) -> SkyServeError:
    return SkyServeError(f"The controller's address is not valid: {cause}. Use {FORMS}.")
