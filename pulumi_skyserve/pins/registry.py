"""Looking an image's tag up in its registry."""

import functools
import urllib.parse

import oras.auth
import requests

from pulumi_skyserve.model import git_login
from pulumi_skyserve.pins.query import SECONDS, Query, UnavailableError

_DOCKER_HUB = "registry-1.docker.io"
#: With the lists first, the digest is that of the whole image, for every architecture.
_ACCEPT = ", ".join(
    [
        "application/vnd.oci.image.index.v1+json",
        "application/vnd.docker.distribution.manifest.list.v2+json",
        "application/vnd.oci.image.manifest.v1+json",
        "application/vnd.docker.distribution.manifest.v2+json",
    ]
)
_CAUSES = {401: "refuses the login", 403: "refuses the login", 404: "has no such image or tag"}


def digest(query: Query) -> str:
    try:
        with requests.Session() as session:
            session.request = functools.partial(session.request, timeout=SECONDS)  # type: ignore[method-assign]
            reply = _head(session, manifest_url(query.source, query.reference.ref), query)
    except (requests.RequestException, ValueError, AttributeError) as error:
        raise UnavailableError(f"its registry can't be reached ({type(error).__name__})") from None
    if reply.status_code in (401, 403) and not query.secret:
        raise UnavailableError(
            "its registry shows it to nobody without a login. Check its name, or give the task "
            "SKYPILOT_DOCKER_USERNAME, _PASSWORD and _SERVER"
        )
    if not reply.ok:
        cause = _CAUSES.get(reply.status_code, f"answered {reply.status_code}")
        raise UnavailableError(f"its registry {cause}")
    return reply.headers.get("Docker-Content-Digest", "")


def manifest_url(name: str, tag: str) -> str:
    """Read a name as Docker does. It too speaks plain HTTP only to this machine."""
    host, _, path = name.partition("/")
    if not path or not ("." in host or ":" in host or host == "localhost"):
        host, path = _DOCKER_HUB, name
    if host in (_DOCKER_HUB, "docker.io", "index.docker.io"):
        host, path = _DOCKER_HUB, path if "/" in path else f"library/{path}"
    is_local = urllib.parse.urlsplit(f"//{host}").hostname in git_login.LOOPBACK
    rest = urllib.parse.quote(f"{path}/manifests/{tag or 'latest'}")
    return f"{'http' if is_local else 'https'}://{host}/v2/{rest}"


def _head(session: requests.Session, url: str, query: Query) -> requests.Response:
    """Answer the registry's challenge once. The library's own requests retry for two minutes."""
    reply = session.head(url, headers={"Accept": _ACCEPT}, allow_redirects=True)
    is_basic = reply.headers.get("WWW-Authenticate", "").lower().startswith("basic")
    if reply.status_code != 401 or (is_basic and not query.secret):
        return reply
    login = oras.auth.get_auth_backend("basic" if is_basic else "token", session)
    if query.secret:
        login.set_basic_auth(query.username, query.secret)
    headers, changed = login.authenticate_request(reply, {"Accept": _ACCEPT})
    return session.head(url, headers=headers, allow_redirects=True) if changed else reply
