"""The API server's conventions: versions, request ids, workspaces and uploads."""

import contextlib
import functools
import hashlib
import io
import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import IO, Any

import httpx

from pulumi_skyserve.client import errors
from pulumi_skyserve.client.retrying import CALL_TIMEOUT, Link
from pulumi_skyserve.client.skypilot import credentials, replies
from pulumi_skyserve.client.skypilot.rest.http import Http, parse
from pulumi_skyserve.model import sky_config
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.task.document import as_map

#: We identify as this version of SkyPilot. From API version 51, a status has no pickled handles.
API_VERSION = 69
SKYPILOT_VERSION = "0.14.3"
OLDEST_API_VERSION = 24
UPLOAD_API_VERSION = 41
API_VERSION_OF_0_14_1 = 62
ENTRYPOINT = "pulumi-skyserve"
#: A server's cap on uploads counts each piece as this large. Proxies commonly allow 100 MB.
PIECE_BYTES = 95_000_000

_API_HEADER = "X-SkyPilot-API-Version"
_ID_HEADER = "X-Skypilot-Request-ID"
_OVERRIDES = "override_skypilot_config"
_LISTED_FIELDS = ("request_id", "user_id", "request_body")


class Rest:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.link = Link()
        self._user_id = credentials.user_id()
        versions = {_API_HEADER: str(API_VERSION), "X-SkyPilot-Version": SKYPILOT_VERSION}
        self._http = Http(address, self.link, versions)
        self._api_version: int | None = None
        #: Services aren't kept apart by workspace, yet a server may want one for every call.
        self._any_workspace = ""
        #: The workspaces by their ids, as they were last listed.
        self._listed: dict[str, Any] = {}

    def read(self, path: str, fields: Mapping[str, Any], timeout: float | None) -> Any:
        """The result of a call that is harmless to repeat. `timeout` is as for `Link.repeat`."""
        return self.link.repeat(self.attempts(path, fields), timeout)

    def attempts(self, path: str, fields: Mapping[str, Any]) -> Callable[[float], Any]:
        """A function that tries `read` once. If called again, it waits for the same request."""
        request_id = None

        def attempt(seconds: float) -> Any:
            nonlocal request_id
            deadline = time.monotonic() + seconds
            self.check_version(seconds)
            request_id = request_id or self.post(path, fields, deadline - time.monotonic())
            response = self.ask(request_id, deadline - time.monotonic())
            ended, request_id = request_id, None  # If the server lost it, send a new one.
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
        """Make a repeatable call that the server answers directly, without queuing a request."""
        send = functools.partial(self._http.send, "POST", path, json=self._body(fields))
        self._http.json(self.link.repeat(send))

    def acting_in(self, workspace: str) -> dict[str, Any]:
        """The fields that put a call in a workspace. Given none, the server chooses one."""
        return {_OVERRIDES: {"active_workspace": workspace} if workspace else {}}

    def chosen_workspace(self) -> str:
        """The server's default workspace. An older server, or one without logins, won't say."""
        send = functools.partial(self._http.send, "GET", "/users/me/workspace")
        with contextlib.suppress(errors.RefusedError):
            chosen = as_map(parse(self.link.repeat(send).content)).get("workspace")
            return self.workspace_name(str(chosen or ""))
        return ""

    def workspace_name(self, key: str) -> str:
        """What users call the workspace with this id. Up to 0.14.1 the two are the same."""
        if key in ("", "default") or self.api_version() <= API_VERSION_OF_0_14_1:
            return key
        if key not in self._listed:
            self.link.repeat(self._workspaces)
        return str(as_map(self._listed.get(key)).get("name") or key)

    def has_plugins(self) -> bool:
        """True unless the server says that it has none."""
        response = self.link.repeat(functools.partial(self._http.send, "GET", "/api/plugins"))
        return as_map(parse(response.content)).get("plugins") != []

    def api_version(self) -> int:
        self.link.repeat(self.check_version)
        return self._api_version or 0

    def check_version(self, seconds: float) -> None:
        """Check once that the address is an API server of a version that we support."""
        self._require(OLDEST_API_VERSION, "this provider", seconds)

    def post(self, path: str, fields: Mapping[str, Any], seconds: float) -> str:
        """Send a call exactly once, and return its id."""
        response = self._http.send("POST", path, seconds, json=self._body(fields))
        self._http.json(response)
        if _ID_HEADER not in response.headers:
            raise self._http.not_an_api_server("a reply without a request id")
        return response.headers[_ID_HEADER]

    def ask(self, request_id: str, seconds: float) -> httpx.Response:
        """Wait once for a request to end. The wait is short, since proxies cut off long ones."""
        wait = min(seconds, CALL_TIMEOUT / 2)
        return self._http.send("GET", "/api/get", wait, params={"request_id": request_id})

    def outcome(self, response: httpx.Response, request_id: str) -> Any:
        """Read the reply to `ask`. It echoes all that we sent, so never quote it whole."""
        record = parse(response.content)
        if isinstance(record, dict) and not response.is_success:
            record = record.get("detail")
        if not isinstance(record, dict) or "status" not in record:
            forgotten = response.status_code == httpx.codes.NOT_FOUND
            kind = errors.TransientError if forgotten else errors.OutcomeUnknownError
            raise kind(
                f"The API server at {self.address} has no result for request {request_id} "
                f"(HTTP {response.status_code}). It may have restarted."
            )
        if isinstance(error := parse(record.get("error")), dict):
            raise replies.request_error(str(self.address), error)
        if record["status"] != "SUCCEEDED":
            raise errors.OutcomeUnknownError(
                f"Request {request_id} ended as {record['status']} on the API server at "
                f"{self.address}."
            )
        return parse(record.get("return_value"))

    def newest_requests(self, count: int, seconds: float) -> dict[str, str]:
        """The bodies of the newest requests by their ids, or nothing if the server won't say."""
        query = {"all_status": "true", "limit": count, "fields": _LISTED_FIELDS}
        rows = self._requests(query, seconds)
        return {str(row.get("request_id")): str(row.get("request_body")) for row in rows}

    def status_of(self, request_id: str, seconds: float) -> str:
        """A request's status, such as `RUNNING`. It is empty if the server won't say."""
        rows = self._requests({"request_ids": request_id}, seconds)
        return str(rows[0].get("status")) if rows else ""

    def output(self, request_id: str) -> str:
        """What a finished call printed."""
        query = {"request_id": request_id, "format": "plain", "follow": "false"}
        send = functools.partial(self._http.send, "GET", "/api/stream", params=query)
        try:
            response = self.link.repeat(send)
        except errors.RefusedError as error:  # Only the log was refused, not the call.
            raise errors.ControllerError(str(error)) from None
        if not response.is_success:
            raise errors.ControllerError(
                f"The API server at {self.address} has no log of request {request_id}."
            )
        return response.text

    def stream(self, path: str, fields: Mapping[str, Any]) -> Generator[str, None, None]:
        """Yield a log as it arrives. When following, the server may be silent for any time."""

        def start(seconds: float) -> httpx.Response:
            self.check_version(seconds)
            silence = None if fields["follow"] else 5 * CALL_TIMEOUT
            return self._http.open(path, self._body(fields), silence)

        with contextlib.closing(self.link.repeat(start)) as response, self._http.translating():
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
        self._http.close()

    def _open_workspace(self, seconds: float) -> str:
        """Pick a workspace that the user may write to, preferring the one that `sky` uses."""
        listed, own = self._workspaces(seconds), sky_config.workspace(self.address)
        names = sorted(listed, key=lambda n: (not as_map(listed[n]).get("writable", 1), n != own))
        return next(iter(names), "")

    def _workspaces(self, seconds: float) -> dict[str, Any]:
        request_id = self._http.send("GET", "/workspaces", seconds).headers.get(_ID_HEADER, "")
        self._listed = as_map(self.outcome(self.ask(request_id, seconds), request_id))
        return self._listed

    def _requests(self, query: Mapping[str, Any], seconds: float) -> list[dict[str, Any]]:
        rows = parse(self._http.send("GET", "/api/status", seconds, params=query).content)
        return [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []

    def _fetch(
        self, method: str, path: str, query: Mapping[str, Any], content: bytes | None = None
    ) -> dict[str, Any]:
        params = {"user_hash": self._user_id, **query}
        send = functools.partial(self._http.send, method, path, params=params, content=content)
        reply = self._http.json(self.link.repeat(lambda seconds: send(10 * seconds)))
        return reply if isinstance(reply, dict) else {}

    def _body(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Build a request's body. The server would fill any omitted field with its own value."""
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
            response = self._http.send("GET", "/api/health", timeout)
            if response.status_code == httpx.codes.NOT_FOUND:
                raise self._http.not_an_api_server("404 for /api/health")
            health = self._http.json(response)
            if not isinstance(health, dict) or "status" not in health:
                raise self._http.not_an_api_server("JSON of another kind")
            stated = str(response.headers.get(_API_HEADER, health.get("api_version")))
            self._api_version = int(stated) if stated.isdecimal() else 0
        if self._api_version < needed:
            raise errors.UnsupportedError(
                f"The API server at {self.address} is too old for {purpose}: it has API version "
                f"{self._api_version}, and {needed} is needed. Upgrade it to SkyPilot "
                f"{SKYPILOT_VERSION}."
            )


def _pieces(archive: IO[bytes]) -> Iterator[bytes]:
    archive.seek(0)
    return iter(functools.partial(archive.read, PIECE_BYTES), b"")
