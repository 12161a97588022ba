"""Who we are to an API server, taken from where SkyPilot's own client keeps it."""

import base64
import contextlib
import getpass
import hashlib
import netrc
import os
import re
import socket
import urllib.parse
from pathlib import Path

from pulumi_skyserve.client import errors
from pulumi_skyserve.model.address import Address

TOKEN = "SKYPILOT_SERVICE_ACCOUNT_TOKEN"
ENDPOINT = "SKYPILOT_API_SERVER_ENDPOINT"


def authorization(address: Address) -> tuple[str, str] | None:
    """The Authorization header's value, and words for where it came from."""
    if token := os.environ.get(TOKEN, "").strip():
        if not re.fullmatch(r"[!-~]+", token):
            raise errors.RefusedError(f"{TOKEN} has characters that no token has.")
        return f"Bearer {token}", f"the token in {TOKEN}"
    with contextlib.suppress(ValueError):
        url = urllib.parse.urlsplit(os.environ.get(ENDPOINT, ""))
        port = None if url.port == {"http": 80, "https": 443}.get(url.scheme) else url.port
        same = (url.scheme, url.hostname, port) == (address.scheme, address.host, address.port)
        if same and url.username and url.password:
            login = urllib.parse.unquote(f"{url.username}:{url.password}")
            return _basic(login), f"the password in {ENDPOINT}"
    with contextlib.suppress(OSError, netrc.NetrcParseError):
        # Not `authenticators`, which would send the file's default login to any host.
        if entry := netrc.netrc(os.environ.get("NETRC")).hosts.get(address.host):
            return _basic(f"{entry[0]}:{entry[2]}"), "the password in your .netrc"
    return None


def user_name() -> str:
    with contextlib.suppress(KeyError, OSError):
        return os.environ.get("SKYPILOT_USER") or getpass.getuser()
    return "pulumi-skyserve"


def user_id() -> str:
    """The id that `sky` uses on this machine, or a steady one. A login overrides it."""
    known = os.environ.get("SKYPILOT_USER_ID", "")
    with contextlib.suppress(OSError, RuntimeError, ValueError):
        known = known or Path("~/.sky/user_hash").expanduser().read_text().strip()
    if re.fullmatch(r"[a-zA-Z0-9][a-zA-Z0-9-]*", known):
        return known
    return hashlib.sha256(f"{user_name()}@{socket.gethostname()}".encode()).hexdigest()[:8]


def _basic(login: str) -> str:
    return f"Basic {base64.b64encode(login.encode()).decode()}"
