"""From a `Gateway`'s arguments to the settings that its machine is sent, and back."""

import contextlib
import ipaddress
import re
import ssl
from pathlib import Path
from typing import Any

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway.records import Listen, Settings, Summary
from pulumi_skyserve.model import address
from pulumi_skyserve.resources.gateway.inputs import GatewayInputs
from pulumi_skyserve.task.errors import printable

_TLS_KEYS = {"certfile", "keyfile"}


class MissingFileError(SkyServeError):
    """A TLS file is missing, which another resource may yet make."""


def of(args: GatewayInputs) -> Settings:
    where, tokens = _listen(args.listen), _credentials(args.credentials)
    if args.tls is not None:
        return Settings(where, *_read_tls(args.tls), dict(args.tls), tokens)
    if not (where.is_loopback or args.plain_http):
        raise SkyServeError(
            f"tls: on {where}, keys and prompts would cross the network in the clear. Set `tls`, "
            "or `plain_http=True` if something in front of the gateway encrypts them."
        )
    return Settings(where, credentials=tokens)


def differences(live: Summary, wanted: Summary) -> list[str]:
    """The arguments that don't match what is live. A port that wasn't chosen matches any."""
    listen = Listen(wanted.listen.host, wanted.listen.port or live.listen.port)
    pairs = {
        "listen": (live.listen, listen),
        "tls": (live.tls, wanted.tls),
        "credentials": (live.credentials, wanted.credentials),
    }
    return [name for name, (old, new) in pairs.items() if old != new]


def as_arguments(host: address.Address, live: Summary) -> dict[str, Any]:
    """The arguments that declare a live gateway, except for its credentials."""
    found: dict[str, Any] = {"host": str(host), "listen": str(live.listen)}
    if live.tls:
        return found | {"tls": live.tls_paths}
    return found if live.listen.is_loopback else found | {"plain_http": True}


def _listen(text: str | None) -> Listen:
    if text is None:
        return Settings().listen
    host, _, port = text.replace("localhost:", "127.0.0.1:").rpartition(":")
    with contextlib.suppress(ValueError):
        if 1 <= int(port) <= 65535:
            return Listen(str(ipaddress.ip_address(host.strip("[]"))), int(port))
    raise SkyServeError(
        "listen: should be an IP address and a port, such as 0.0.0.0:443 or 127.0.0.1:8000."
    )


def _credentials(given: dict[str, str]) -> dict[str, str]:
    found = {}
    for text, token in given.items():
        server = None
        with contextlib.suppress(SkyServeError):
            server = address.parse(text)
        if server is None or server.scheme not in ("http", "https"):
            raise SkyServeError("credentials: each key should be an API server's https:// address.")
        if not re.fullmatch(r"[!-~]+", token.strip()):
            raise SkyServeError(f"credentials: the token for {server} is empty, or is no token.")
        found[str(server)] = token.strip()
    return found


def _read_tls(tls: dict[str, Any]) -> tuple[str, str]:
    """Return the certificate and its key."""
    if tls.keys() != _TLS_KEYS or not all(isinstance(each, str) for each in tls.values()):
        raise SkyServeError("tls: should have the paths `keyfile` and `certfile`, and no more.")
    texts = {}
    for name, path in tls.items():
        if "-----BEGIN" in path:
            raise SkyServeError(f"tls.{name}: should be the path of a file, not its content.")
        try:
            texts[name] = Path(path).expanduser().read_text(errors="replace")
        except OSError as error:
            kind = MissingFileError if isinstance(error, FileNotFoundError) else SkyServeError
            raise kind(f"tls.{name}: can't read {printable(path)}: {error.strerror}.") from None
    certfile, keyfile = (Path(tls[name]).expanduser() for name in ("certfile", "keyfile"))
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certfile, keyfile, password="")
    except OSError:
        raise SkyServeError(
            "tls: `certfile` should hold a certificate in PEM form, and `keyfile` that "
            "certificate's own key, with no passphrase."
        ) from None
    return texts["certfile"], texts["keyfile"]
