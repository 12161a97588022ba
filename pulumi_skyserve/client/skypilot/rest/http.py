"""Makes single HTTP calls to an API server with the user's login, and translates the failures."""

import contextlib
import email.utils
import json
import time
from collections.abc import Iterator, Mapping
from typing import Any

import httpx

from pulumi_skyserve.client import colours, errors
from pulumi_skyserve.client.retrying import CALL_TIMEOUT, Link
from pulumi_skyserve.client.skypilot import credentials
from pulumi_skyserve.model.address import Address

_CONNECT_SECONDS = 10
#: A 502 can come after the server has read the call, and a 504 even before it does.
_TRANSIENT = {
    429: errors.NotDeliveredError,
    502: errors.TransientError,
    503: errors.NotDeliveredError,
    504: errors.NoReplyError,
}


class Http:
    def __init__(self, address: Address, link: Link, headers: Mapping[str, str]) -> None:
        self._address, self._link = address, link
        self._login = credentials.find(address)
        if self._login.authorization:
            headers = {**headers, "Authorization": self._login.authorization}
        self._client = httpx.Client(
            base_url=str(address),
            headers=headers,
            cookies=self._login.cookies,
            limits=httpx.Limits(max_connections=None),
        )

    def send(self, method: str, path: str, timeout: float, **options: Any) -> httpx.Response:
        seconds = max(timeout, 0.01)
        limits = httpx.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS))
        with self.translating():
            response = self._client.request(method, path, timeout=limits, **options)
        self._link.answered = True
        self._check(response)
        return response

    def open(self, path: str, body: Mapping[str, Any], silence: float | None) -> httpx.Response:
        """Post, and return the reply unread. The server may pause for `silence` seconds."""
        timeout = httpx.Timeout(CALL_TIMEOUT, read=silence)
        call = self._client.build_request("POST", path, json=body, timeout=timeout)
        with self.translating():
            response = self._client.send(call, stream=True)
            if not response.is_success or _is_html(response):
                response.read()
                self._check(response)
                self.json(response)
        return response

    def close(self) -> None:
        self._client.close()

    @contextlib.contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            raise _kind_of(error)(
                f"The API server at {self._address} did not answer: "
                f"{str(error) or type(error).__name__}. "
                "Check that it is running and can be reached from here."
            ) from None

    def _check(self, response: httpx.Response) -> None:
        """Raise for the answers that mean the same on every route."""
        code = response.status_code
        if code in _TRANSIENT:
            pause = _retry_after(response.headers)
            asked = f", and asks for a pause of {pause:.0f} s" if pause else ""
            raise _TRANSIENT[code](
                f"The API server at {self._address} is not available (HTTP {code}){asked}. "
                "It may be restarting or overloaded.",
                pause,
            )
        if code == httpx.codes.UNAUTHORIZED:
            raise self._not_logged_in("answered 401")
        secure = f"https://{self._address.host}{response.url.path}"
        location = response.headers["Location"] if response.has_redirect_location else ""
        if self._address.scheme == "http" and location.startswith(secure):
            raise errors.RefusedError(f"The server at {self._address} wants https://.")
        if response.is_redirect or (_is_html(response) and code in (200, 403)):
            raise self._not_logged_in("sent a login page, or another web page, in place of JSON")

    def _not_logged_in(self, evidence: str) -> errors.RefusedError:
        cause = f"it rejected {self._login.origin}" if self._login.origin else "it needs a login"
        return errors.RefusedError(
            f"The API server at {self._address} {evidence}: {cause}. "
            + credentials.how_to_log_in(self._address)
        )

    def json(self, response: httpx.Response) -> Any:
        body = parse(response.content)
        if response.is_success:
            if body is None and response.content.strip() != b"null":
                raise self.not_an_api_server("text that is not JSON")
            return body
        kind = errors.RefusedError if response.is_client_error else errors.ControllerError
        raise kind(
            f"The API server at {self._address} answered {response.status_code} to "
            f"{response.url.path}: {_explanation(body) or response.reason_phrase}"
        )

    def not_an_api_server(self, evidence: str) -> errors.ControllerError:
        return errors.ControllerError(
            f"The server at {self._address} sent {evidence}. "
            "Check that the address is a SkyPilot API server's."
        )


def _kind_of(error: httpx.HTTPError) -> type[errors.TransientError]:
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
        return errors.NotDeliveredError
    return (
        errors.NoReplyError if isinstance(error, httpx.TimeoutException) else errors.TransientError
    )


def _retry_after(headers: httpx.Headers) -> float:
    """Read `Retry-After`, which gives seconds, or a date by the server's own clock."""
    text = headers.get("Retry-After", "")
    if text.isdecimal():
        return float(text)
    until, sent = (email.utils.parsedate_tz(each) for each in (text, headers.get("Date", "")))
    now = email.utils.mktime_tz(sent) if sent else time.time()
    return max(0, email.utils.mktime_tz(until) - now) if until else 0


def _is_html(response: httpx.Response) -> bool:
    return "html" in response.headers.get("Content-Type", "")


def parse(text: Any) -> Any:
    try:
        return json.loads(text)
    except (TypeError, ValueError, RecursionError):
        return None


def _explanation(body: Any) -> str:
    """The message in an error reply. A 422 also echoes the request, which is left out."""
    if not isinstance(body, dict):
        return ""
    detail = body.get("message") or body.get("detail")
    if isinstance(detail, dict):  # The server raised an exception.
        detail = detail.get("message")
    if isinstance(detail, list):
        problems = [item for item in detail if isinstance(item, dict)]
        return "; ".join(f"{problem.get('loc')}: {problem.get('msg')}" for problem in problems)
    return colours.plain(detail) if isinstance(detail, str) else ""
