"""Finds the credentials for an API server, in the places where SkyPilot's client keeps them."""

import base64
import contextlib
import dataclasses
import getpass
import hashlib
import netrc
import os
import re
import socket
from pathlib import Path
from typing import TYPE_CHECKING

from pulumi_skyserve.client import errors
from pulumi_skyserve.model import sky_config
from pulumi_skyserve.model.address import Address

if TYPE_CHECKING:
    from http.cookiejar import CookieJar

TOKEN = "SKYPILOT_SERVICE_ACCOUNT_TOKEN"
COOKIES = "SKYPILOT_API_COOKIE_FILE"


@dataclasses.dataclass(frozen=True)
class Credentials:
    #: Where the credentials came from, for use in messages. It is empty if there are none.
    origin: str = ""
    authorization: str = dataclasses.field(default="", repr=False)
    cookies: "CookieJar | None" = dataclasses.field(default=None, repr=False)


def find(address: Address) -> Credentials:
    """Prefer a token to a password. The cookies of a browser login are sent with any password."""
    token = os.environ.get(TOKEN, "").strip()
    if token and not token_is_for_another(address):
        return _bearer(token, TOKEN)
    logins = [each for each in sky_config.logins() if each.is_for(address)]
    for login in logins:
        if login.token:
            return _bearer(login.token, login.origin)
    found = _password(address, logins)
    path = os.path.expanduser(os.environ.get(COOKIES) or "~/.sky/cookies.txt")
    # A cookie covers a whole host and everything under it, so it doesn't identify one server.
    if logins and os.path.exists(path) and (cookies := _cookies(path)):
        return Credentials(found.origin or f"the login in {path}", found.authorization, cookies)
    return found


def token_is_for_another(address: Address) -> bool:
    """Whether the environment pairs its token with another server."""
    named = sky_config.login_by_variable()
    return TOKEN in os.environ and bool(named and not named.is_for(address))


def how_to_log_in(address: Address) -> str:
    if token_is_for_another(address):
        return (
            f"The token in {TOKEN} was not sent, as {sky_config.ENDPOINT} names another server. "
            "Unset that, or set both for this one."
        )
    return (
        f"Run `sky api login --endpoint {address}`, or set {TOKEN} to a current service account "
        "token."
    )


def user_name() -> str:
    with contextlib.suppress(KeyError, OSError):
        return os.environ.get("SKYPILOT_USER") or getpass.getuser()
    return "pulumi-skyserve"


def user_id() -> str:
    """The id that `sky` uses on this machine, or else a stable one. A login overrides it."""
    known = os.environ.get("SKYPILOT_USER_ID", "")
    with contextlib.suppress(OSError, RuntimeError, ValueError):
        known = known or Path("~/.sky/user_hash").expanduser().read_text().strip()
    if re.fullmatch(r"[a-zA-Z0-9][a-zA-Z0-9-]*", known):
        return known
    return hashlib.sha256(f"{user_name()}@{socket.gethostname()}".encode()).hexdigest()[:8]


def _bearer(token: str, origin: str) -> Credentials:
    if not re.fullmatch(r"[!-~]+", token):
        raise errors.RefusedError(f"The token in {origin} has characters that no token has.")
    return Credentials(f"the token in {origin}", f"Bearer {token}")


def _password(address: Address, logins: list[sky_config.Login]) -> Credentials:
    found = [(each.origin, each.password) for each in logins if each.password]
    with contextlib.suppress(OSError, UnicodeError, netrc.NetrcParseError):
        # `netrc.authenticators` is avoided, as it would send the default login to any host.
        if entry := netrc.netrc(os.environ.get("NETRC")).hosts.get(address.host):
            found.append(("your .netrc", f"{entry[0]}:{entry[2]}"))
    if not found:
        return Credentials()
    origin, password = found[0]
    encoded = base64.b64encode(password.encode()).decode()
    return Credentials(f"the password in {origin}", f"Basic {encoded}")


def _cookies(path: str) -> "CookieJar":
    from http.cookiejar import MozillaCookieJar  # It is slow to import, and ssh needs none of it.

    jar = MozillaCookieJar(path)
    try:
        jar.load()
    except (OSError, ValueError):  # The original error would quote the line.
        raise errors.RefusedError(
            f"The login in {path} can't be read. Remove that file, and run `sky api login`."
        ) from None
    return jar
