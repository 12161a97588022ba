"""The user's own `sky` configuration: the API server, the login and the workspace.

`sky` sends whatever login it has to whichever server it is pointed at. This module uses each
setting only with the server that it was configured for.
"""

import dataclasses
import os
import urllib.parse
from pathlib import Path
from typing import Any

import yaml

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.model import address
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.task.document import Document, as_map

ENDPOINT = "SKYPILOT_API_SERVER_ENDPOINT"

#: The config sections that don't affect how a replica is launched.
_NOT_FOR_LAUNCHES = {"api_server", "active_workspace", "serve", "jobs", "db", "rbac", "workspaces"}


@dataclasses.dataclass(frozen=True)
class Login:
    """A server that `sky` is pointed at."""

    server: Address
    #: The environment variable or the file that names this server.
    origin: str
    token: str = dataclasses.field(default="", repr=False)
    #: `user:password`, from the server's URL.
    password: str = dataclasses.field(default="", repr=False)

    def is_for(self, other: Address) -> bool:
        """Whether this login applies to `other`. One at a host's root covers every path."""
        ours = self.server
        return (ours.scheme, ours.netloc) == (other.scheme, other.netloc) and (
            ours.path in ("", other.path)
        )


def login_by_variable() -> Login | None:
    return next(iter(_login(os.environ.get(ENDPOINT, ""), ENDPOINT)), None)


def logins() -> list[Login]:
    """List the configured logins, starting with the one that `sky` would use."""
    from_variable, url = os.environ.get(ENDPOINT, ""), ""
    found = []
    for path, config in _files():
        section = as_map(config.get("api_server"))
        url = _text(section.get("endpoint")) or url
        token = _text(section.get("service_account_token"))
        found += _login(url or from_variable, str(path), token)
    return [*_login(from_variable, ENDPOINT), *reversed(found)]


def workspace(server: Address) -> str:
    """Return `active_workspace` from the config, unless that config is for another server."""
    if server.scheme not in ("http", "https"):
        return ""
    if (known := logins()) and not any(each.is_for(server) for each in known):
        return ""
    names = [_text(config.get("active_workspace")) for _, config in _files()]
    return next(filter(None, reversed(names)), "")


def workspace_for_create(server: Address) -> str:
    """Like `workspace`, but a mistyped config variable raises, or the server would choose."""
    for variable, path in paths().items():
        if os.environ.get(variable) and not os.path.exists(path):
            raise SkyServeError(
                f"{variable} names {path}, which doesn't exist. A new service's workspace comes "
                "from that file, so correct the variable or unset it."
            )
    return workspace(server)


def launch_settings() -> list[str]:
    """List the config sections, such as `aws`, that `sky` would apply to a replica's launch."""
    return sorted({str(name) for _, config in _files() for name in config} - _NOT_FOR_LAUNCHES)


def paths() -> dict[str, str]:
    """Map each config variable to an absolute path: the user's file, then the project's."""
    defaults = {
        "SKYPILOT_GLOBAL_CONFIG": "~/.sky/config.yaml",
        "SKYPILOT_PROJECT_CONFIG": ".sky.yaml",
    }
    named = {name: os.environ.get(name) or default for name, default in defaults.items()}
    if only := os.environ.get("SKYPILOT_CONFIG"):
        named = {"SKYPILOT_CONFIG": only}
    return {name: os.path.abspath(os.path.expanduser(path)) for name, path in named.items()}


def _files() -> list[tuple[Path, Document]]:
    return [(Path(path), _read(Path(path))) for path in paths().values() if os.path.exists(path)]


def _read(path: Path) -> Document:
    """Read a config file. Errors omit PyYAML's message, which can quote a token."""
    try:
        config = yaml.safe_load(path.read_bytes())
        if isinstance(config, dict | None):
            return config or {}
        cause = "it is not a map of settings"
    except OSError as error:
        cause = str(error.strerror)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = f"line {line} is not valid YAML"
    except (yaml.YAMLError, ValueError, RecursionError):
        cause = "it is not YAML in UTF-8"
    raise SkyServeError(
        f"SkyPilot's config {path} can't be read: {cause}. Your login and workspace come from "
        "it, so mend it or move it away."
    )


def _login(url: str, origin: str, token: str = "") -> list[Login]:
    """Return the login for a URL, or an empty list if the URL is not a server's address."""
    try:
        parts = urllib.parse.urlsplit(url.strip())
        password, _, host = parts.netloc.rpartition("@")
        server = address.parse(parts._replace(netloc=host).geturl())
    except (ValueError, SkyServeError):
        return []
    return [Login(server, origin, token, urllib.parse.unquote(password) if parts.password else "")]


def _text(value: Any) -> str:
    return "" if value is None else str(value).strip()
