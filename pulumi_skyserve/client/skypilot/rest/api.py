"""The API server's conventions: versions, request ids, uploads, and its errors turned into ours."""

import contextlib
import email.utils
import functools
import hashlib
import io
import json
import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import IO, Any

import httpx

from pulumi_skyserve.client import colours, errors
from pulumi_skyserve.client.retrying import CALL_TIMEOUT, Link
from pulumi_skyserve.client.skypilot import credentials, replies
from pulumi_skyserve.model import sky_config
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.task.document import as_map

#: We call as this version of SkyPilot. From API version 51, a status has no pickled handles.
API_VERSION = 62
SKYPILOT_VERSION = "0.14.1"
OLDEST_API_VERSION = 24
UPLOAD_API_VERSION = 41
ENTRYPOINT = "pulumi-skyserve"
#: A server's cap on uploads counts each piece as this large. Proxies commonly allow 100 MB.
PIECE_BYTES = 95_000_000

_API_HEADER = "X-SkyPilot-API-Version"
_ID_HEADER = "X-Skypilot-Request-ID"
_OVERRIDES = "override_skypilot_config"
_LISTED_FIELDS = ("request_id", "user_id", "request_body")
_CONNECT_SECONDS = 10
#: A 502 can come after the server has read the call, and a 504 even before it does.
_BLIPS = {
    429: errors.UnreadError,
    502: errors.BlipError,
    503: errors.UnreadError,
    504: errors.SilenceError,
}


class Rest:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.link = Link()
        self._user_id = credentials.user_id()
        self._login = credentials.find(address)
        self._api_version: int | None = None
        #: Services aren't kept apart by workspace, yet a server may want one for every call.
        self._any_workspace = ""
        headers = {_API_HEADER: str(API_VERSION), "X-SkyPilot-Version": SKYPILOT_VERSION}
        if self._login.authorization:
            headers["Authorization"] = self._login.authorization
        self._client = httpx.Client(
            base_url=str(address),
            headers=headers,
            cookies=self._login.cookies,
            limits=httpx.Limits(max_connections=None),
        )

    def read(self, path: str, fields: Mapping[str, Any], timeout: float | None) -> Any:
        """The result of a call that is harmless to repeat. `timeout` is as for `Link.repeat`."""
        return self.link.repeat(self.attempts(path, fields), timeout)

    def attempts(self, path: str, fields: Mapping[str, Any]) -> Callable[[float], Any]:
        """A function that tries `read` once. Called again, it goes on waiting for its request."""
        request_id = None

        def attempt(seconds: float) -> Any:
            nonlocal request_id
            deadline = time.monotonic() + seconds
            self.greet(seconds)
            request_id = request_id or self.post(path, fields, deadline - time.monotonic())
            response = self.ask(request_id, deadline - time.monotonic())
            ended, request_id = request_id, None  # A server that lost it is sent a new one.
            return self.outcome(response, ended)

        def in_some_workspace(seconds: float) -> Any:
            may_choose = not self._any_workspace and _OVERRIDES not in fields
            try:
                return attempt(seconds)
            except errors.NoWorkspaceError:
                if not may_choose:
                    raise
            self._any_workspace = self._any_workspace or self._open_workspace(seconds)
            return attempt(seconds)

        return in_some_workspace

    def call(self, path: str, fields: Mapping[str, Any]) -> None:
        """Make a harmless call that the server answers at once, with no request of its own."""
        send = functools.partial(self._send, "POST", path, json=self._body(fields))
        self._json(self.link.repeat(send))

    def acting_in(self, workspace: str) -> dict[str, Any]:
        """The fields that put a call in a workspace. With none, it is for the server to choose."""
        return {_OVERRIDES: {"active_workspace": workspace} if workspace else {}}

    def chosen_workspace(self) -> str:
        """The server's own choice. An older server, or one without logins, won't say."""
        send = functools.partial(self._send, "GET", "/users/me/workspace")
        with contextlib.suppress(errors.RefusedError):
            return str(as_map(_parse(self.link.repeat(send).content)).get("workspace") or "")
        return ""

    def has_plugins(self) -> bool:
        """True unless the server says that it has none."""
        response = self.link.repeat(functools.partial(self._send, "GET", "/api/plugins"))
        return as_map(_parse(response.content)).get("plugins") != []

    def api_version(self) -> int:
        self.link.repeat(self.greet)
        return self._api_version or 0

    def greet(self, seconds: float) -> None:
        """Make sure, once, that this is an API server that we can talk to."""
        self._require(OLDEST_API_VERSION, "this provider", seconds)

    def post(self, path: str, fields: Mapping[str, Any], seconds: float) -> str:
        """Send a call exactly once, and return its id."""
        response = self._send("POST", path, seconds, json=self._body(fields))
        self._json(response)
        if _ID_HEADER not in response.headers:
            raise self._not_an_api_server("a reply without a request id")
        return response.headers[_ID_HEADER]

    def ask(self, request_id: str, seconds: float) -> httpx.Response:
        """Wait once for a request to end. Proxies cut long waits short, so this one is short."""
        wait = min(seconds, CALL_TIMEOUT / 2)
        return self._send("GET", "/api/get", wait, params={"request_id": request_id})

    def outcome(self, response: httpx.Response, request_id: str) -> Any:
        """Read the reply to `ask`. It holds all that we sent, so no message may quote it whole."""
        record = _parse(response.content)
        if isinstance(record, dict) and not response.is_success:
            record = record.get("detail")
        if not isinstance(record, dict) or "status" not in record:
            forgotten = response.status_code == httpx.codes.NOT_FOUND
            kind = errors.BlipError if forgotten else errors.OutcomeUnknownError
            raise kind(
                f"The API server at {self.address} has no result for request {request_id} "
                f"(HTTP {response.status_code}). It may have restarted."
            )
        if isinstance(error := _parse(record.get("error")), dict):
            raise replies.request_error(str(self.address), error)
        if record["status"] != "SUCCEEDED":
            raise errors.OutcomeUnknownError(
                f"Request {request_id} ended as {record['status']} on the API server at "
                f"{self.address}."
            )
        return _parse(record.get("return_value"))

    def newest_requests(self, count: int, seconds: float) -> dict[str, str]:
        """The bodies of the newest requests by their ids, or nothing if the server won't say."""
        query = {"all_status": "true", "limit": count, "fields": _LISTED_FIELDS}
        rows = self._requests(query, seconds)
        return {str(row.get("request_id")): str(row.get("request_body")) for row in rows}

    def status_of(self, request_id: str, seconds: float) -> str:
        """A word such as `RUNNING`, or none if the server won't say."""
        rows = self._requests({"request_ids": request_id}, seconds)
        return str(rows[0].get("status")) if rows else ""

    def output(self, request_id: str) -> str:
        """What a finished call printed."""
        query = {"request_id": request_id, "format": "plain", "follow": "false"}
        send = functools.partial(self._send, "GET", "/api/stream", params=query)
        try:
            response = self.link.repeat(send)
        except errors.RefusedError as error:  # It is the log that was refused, and not the call.
            raise errors.ControllerError(str(error)) from None
        if not response.is_success:
            raise errors.ControllerError(
                f"The API server at {self.address} has no log of request {request_id}."
            )
        return response.text

    def stream(self, path: str, fields: Mapping[str, Any]) -> Generator[str, None, None]:
        """Yield a log as it comes. A call that follows one may stay silent for any time."""
        timeout = httpx.Timeout(CALL_TIMEOUT, read=None if fields["follow"] else 5 * CALL_TIMEOUT)
        call = self._client.build_request("POST", path, json=self._body(fields), timeout=timeout)

        def start(seconds: float) -> httpx.Response:
            self.greet(seconds)
            with self._translating():
                response = self._client.send(call, stream=True)
                if not response.is_success or _is_html(response):
                    response.read()
                    self._check(response)
                    self._json(response)
            return response

        with contextlib.closing(self.link.repeat(start)) as response, self._translating():
            yield from response.iter_text()
        if request_id := response.headers.get(_ID_HEADER):  # A failed call just ends its output.
            self.outcome(self.link.repeat(functools.partial(self.ask, request_id)), request_id)

    def upload(self, archive: IO[bytes]) -> str:
        """Send a zip unless the server has it, and return the id that a call names it by."""
        purpose = "uploading a workdir or files"
        self.link.repeat(functools.partial(self._require, UPLOAD_API_VERSION, purpose))
        digest = hashlib.sha256()
        for piece in _pieces(archive):
            digest.update(piece)
        blob = digest.hexdigest()
        if self._fetch("GET", "/upload_v2/blob", {"blob_id": blob}).get("exists"):
            return blob
        total = math.ceil(archive.seek(0, io.SEEK_END) / PIECE_BYTES)
        reply = {}
        for index, piece in enumerate(_pieces(archive)):
            query = {"upload_id": blob, "chunk_index": index, "total_chunks": total}
            reply = self._fetch("POST", "/upload_v2", query, piece)
        if reply.get("status") != "completed":
            raise errors.RefusedError(
                f"The API server at {self.address} did not get the whole upload. Try again."
            )
        return blob

    def close(self) -> None:
        self._client.close()

    def _open_workspace(self, seconds: float) -> str:
        """One that the user may work in: that of `sky` if it will do."""
        request_id = self._send("GET", "/workspaces", seconds).headers.get(_ID_HEADER, "")
        listed = as_map(self.outcome(self.ask(request_id, seconds), request_id))
        own = sky_config.workspace(self.address)
        names = sorted(listed, key=lambda n: (not as_map(listed[n]).get("writable", 1), n != own))
        return next(iter(names), "")

    def _requests(self, query: Mapping[str, Any], seconds: float) -> list[dict[str, Any]]:
        rows = _parse(self._send("GET", "/api/status", seconds, params=query).content)
        return [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []

    def _fetch(
        self, method: str, path: str, query: Mapping[str, Any], content: bytes | None = None
    ) -> dict[str, Any]:
        params = {"user_hash": self._user_id, **query}
        send = functools.partial(self._send, method, path, params=params, content=content)
        reply = self._json(self.link.repeat(lambda seconds: send(10 * seconds)))
        return reply if isinstance(reply, dict) else {}

    def _body(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """The server fills whatever is left out with values of its own."""
        user = {"SKYPILOT_USER_ID": self._user_id, "SKYPILOT_USER": credentials.user_name()}
        return {
            "env_vars": user,
            "entrypoint": ENTRYPOINT,
            "entrypoint_command": ENTRYPOINT,
            "using_remote_api_server": True,
            **self.acting_in(self._any_workspace),
            "override_skypilot_config_path": None,
            **fields,
        }

    def _require(self, needed: int, purpose: str, timeout: float) -> None:
        if self._api_version is None:
            response = self._send("GET", "/api/health", timeout)
            if response.status_code == httpx.codes.NOT_FOUND:
                raise self._not_an_api_server("404 for /api/health")
            health = self._json(response)
            if not isinstance(health, dict) or "status" not in health:
                raise self._not_an_api_server("JSON of another kind")
            stated = str(response.headers.get(_API_HEADER, health.get("api_version")))
            self._api_version = int(stated) if stated.isdecimal() else 0
        if self._api_version < needed:
            raise errors.UnsupportedError(
                f"The API server at {self.address} is too old for {purpose}: it has API version "
                f"{self._api_version}, and {needed} is needed. Upgrade it to SkyPilot "
                f"{SKYPILOT_VERSION}."
            )

    def _send(self, method: str, path: str, timeout: float, **options: Any) -> httpx.Response:
        seconds = max(timeout, 0.01)
        limits = httpx.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS))
        with self._translating():
            response = self._client.request(method, path, timeout=limits, **options)
        self.link.answered = True
        self._check(response)
        return response

    @contextlib.contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            raise _kind_of(error)(
                f"The API server at {self.address} did not answer: "
                f"{str(error) or type(error).__name__}. "
                "Check that it is running and can be reached from here."
            ) from None

    def _check(self, response: httpx.Response) -> None:
        """Raise for the answers that mean the same on every route."""
        code = response.status_code
        if code in _BLIPS:
            pause = _retry_after(response.headers)
            asked = f", and asks for a pause of {pause:.0f} s" if pause else ""
            raise _BLIPS[code](
                f"The API server at {self.address} is not available (HTTP {code}){asked}. "
                "It may be restarting or overloaded.",
                pause,
            )
        if code == httpx.codes.UNAUTHORIZED:
            raise self._not_logged_in("answered 401")
        secure = f"https://{self.address.host}{response.url.path}"
        location = response.headers["Location"] if response.has_redirect_location else ""
        if self.address.scheme == "http" and location.startswith(secure):
            raise errors.RefusedError(f"The server at {self.address} wants https://.")
        if response.is_redirect or (_is_html(response) and code in (200, 403)):
            raise self._not_logged_in("sent a login page, or another web page, in place of JSON")

    def _not_logged_in(self, evidence: str) -> errors.RefusedError:
        cause = f"it rejected {self._login.origin}" if self._login.origin else "it needs a login"
        return errors.RefusedError(
            f"The API server at {self.address} {evidence}: {cause}. "
            + credentials.how_to_log_in(self.address)
        )

    def _json(self, response: httpx.Response) -> Any:
        body = _parse(response.content)
        if response.is_success:
            if body is None and response.content.strip() != b"null":
                raise self._not_an_api_server("text that is not JSON")
            return body
        kind = errors.RefusedError if response.is_client_error else errors.ControllerError
        raise kind(
            f"The API server at {self.address} answered {response.status_code} to "
            f"{response.url.path}: {_explanation(body) or response.reason_phrase}"
        )

    def _not_an_api_server(self, evidence: str) -> errors.ControllerError:
        return errors.ControllerError(
            f"The server at {self.address} sent {evidence}. "
            "Check that the address is a SkyPilot API server's."
        )


def _kind_of(error: httpx.HTTPError) -> type[errors.BlipError]:
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
        return errors.UnreadError
    return errors.SilenceError if isinstance(error, httpx.TimeoutException) else errors.BlipError


def _retry_after(headers: httpx.Headers) -> float:
    """The header gives seconds or a date. A date is read by the server's own clock."""
    text = headers.get("Retry-After", "")
    if text.isdecimal():
        return float(text)
    until, sent = (email.utils.parsedate_tz(each) for each in (text, headers.get("Date", "")))
    now = email.utils.mktime_tz(sent) if sent else time.time()
    return max(0, email.utils.mktime_tz(until) - now) if until else 0


def _pieces(archive: IO[bytes]) -> Iterator[bytes]:
    archive.seek(0)
    return iter(functools.partial(archive.read, PIECE_BYTES), b"")


def _is_html(response: httpx.Response) -> bool:
    return "html" in response.headers.get("Content-Type", "")


def _parse(text: Any) -> Any:
    try:
        return json.loads(text)
    except (TypeError, ValueError, RecursionError):
        return None


def _explanation(body: Any) -> str:
    """The words of an error. A 422 also echoes the request, which is left out."""
    if not isinstance(body, dict):
        return ""
    detail = body.get("message") or body.get("detail")
    if isinstance(detail, dict):  # An exception of the server's.
        detail = detail.get("message")
    if isinstance(detail, list):
        problems = [item for item in detail if isinstance(item, dict)]
        return "; ".join(f"{problem.get('loc')}: {problem.get('msg')}" for problem in problems)
    return colours.plain(detail) if isinstance(detail, str) else ""
