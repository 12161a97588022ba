"""Naming the backend that holds a stack, in the same way for all who use it, and with no login."""

import contextlib
import json
import os
import pwd
import re
import socket
import urllib.parse
from collections.abc import Mapping
from pathlib import Path

from pulumi_skyserve.resources.pulumi_cli import Cli

#: The parameters of a URL that say where the state is. Others, such as `profile`, say how to reach
#: it, and may hold a secret.
_LOCATING = ("storage_account", "endpoint", "prefix", "host", "dbname", "table")


def of(cli: Cli) -> str:
    """The backend of this command's stack. It is empty if Pulumi can't say."""
    url = os.environ.get("PULUMI_BACKEND_URL", "")  # It wins over `Pulumi.yaml` and the login.
    if not url:
        with contextlib.suppress(ValueError, KeyError):
            url = json.loads(cli.run("whoami", "--json"))["url"]
    if url.startswith("file://"):
        return of_folder(url, cli.folder, socket.gethostname())
    if url.startswith(("http://", "https://")):
        return of_cloud(url, cli.full_stack_name())
    return url and of_storage(url, os.environ)


def of_folder(url: str, current_folder: str, machine: str) -> str:
    """One path, such as `~`, is another backend on each machine."""
    path = url.removeprefix("file://").partition("?")[0]
    if path.startswith("~"):
        path = os.path.join(_home(), path[2:])
    return f"file://{machine}{Path(current_folder, path).resolve()}"


def of_cloud(url: str, full_stack_name: str) -> str:
    """Each organization counts as a backend. A login names the API, and `whoami` a user's page."""
    host = re.sub(r"^(api|app)\.", "", _without_login(url).partition("/")[0].lower())
    return f"https://{host}/{full_stack_name.partition('/')[0].lower()}"


def of_storage(url: str, environment: Mapping[str, str]) -> str:
    """A bucket, a container or a database."""
    scheme = url.partition("://")[0]
    given = dict(urllib.parse.parse_qsl(url.partition("?")[2]))
    if scheme == "azblob":  # A container's name is unique only within its account.
        given.setdefault("storage_account", environment.get("AZURE_STORAGE_ACCOUNT", ""))
    query = "&".join(f"{n}={_without_login(given[n])}" for n in _LOCATING if given.get(n))
    return f"{scheme}://{_without_login(url)}?{query}".removesuffix("?")


def _without_login(url: str) -> str:
    """The host and the path."""
    return url.partition("?")[0].split("://", 1)[-1].rpartition("@")[2].rstrip("/")


def _home() -> str:
    """Pulumi goes by the user's account, and not by `HOME`."""
    try:
        return pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:
        return os.path.expanduser("~")
