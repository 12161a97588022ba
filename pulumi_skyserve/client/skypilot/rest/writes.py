"""One change on an API server: sent once, and then followed to its end or cancelled."""

import concurrent.futures
import contextlib
import functools
import threading
import uuid
from collections.abc import Mapping
from typing import Any

import httpx

from pulumi_skyserve.client import errors, retrying
from pulumi_skyserve.client.skypilot.rest.api import ENTRYPOINT, Rest
from pulumi_skyserve.errors import SkyServeError

#: How many of the server's newest requests are searched for one whose reply was lost.
_SEARCHED = 1000
_CANCEL_SECONDS = 15
#: How long a request in each status may continue before we cancel it. The server cancels by
#: interrupting a worker that it then reuses. Early in a request that can leave a module half
#: imported, and the worker then fails everyone's requests until the server restarts.
_GRACE_SECONDS = {"PENDING": 2, "RUNNING": 20}
_NAME_FIELDS = ("service_name", "pool_name", "service_names", "pool_names")


class Change:
    def __init__(self, rest: Rest, path: str, fields: Mapping[str, Any]) -> None:
        self._rest, self._path = rest, path
        # The server has no idempotency key, but it shows this tag in its list of requests.
        self._tag = f"{ENTRYPOINT} {uuid.uuid4().hex}"
        self._fields = {**fields, "entrypoint": self._tag}
        #: The newest request that the server knew just before this one was sent.
        self._predecessor: str | None = None
        named = next(fields[key] for key in _NAME_FIELDS if key in fields)
        name = named if isinstance(named, str) else named[0]
        self._look_for = (
            f"Look for {name!r} with `pulumi-skyserve status {name} --controller {rest.address}`."
        )

    def send(self) -> str:
        """Return the id of the request."""
        return self._rest.link.send_once(self._post, self._trace, self._look_for)

    def follow(self, request_id: str, timeout: float) -> None:
        """Return once the request has succeeded. One that can't be followed is cancelled."""
        try:
            ended = self._await(request_id, timeout)
        except (SkyServeError, KeyboardInterrupt) as error:
            cause = str(error) if isinstance(error, errors.ControllerError) else "Interrupted."
            ended = self._cancel(request_id, cause)
        try:
            self._rest.outcome(ended, request_id)
        except (errors.TransientError, errors.OutcomeUnknownError) as error:
            raise retrying.unknown(str(error), self._look_for) from None

    def _post(self, seconds: float) -> str:
        """Note the newest request, then post. The first call also detects a server still down."""
        try:
            self._rest.check_version(seconds)
            newest = self._rest.newest_requests(1, seconds)
        except errors.TransientError as error:
            raise errors.NotDeliveredError(str(error), error.retry_after) from None
        self._predecessor = next(iter(newest), None)
        return self._rest.post(self._path, self._fields, seconds)

    def _trace(self) -> str | None:
        """Find our request. Its absence counts only if the list goes back to before we sent it."""
        listed = self._rest.newest_requests(_SEARCHED, retrying.CALL_TIMEOUT)
        for request_id, body in listed.items():
            if self._tag in body:
                return request_id
        if self._predecessor not in listed:
            raise errors.ControllerError(
                "The server's list of requests doesn't go back that far, as after a restart."
            )
        return None

    def _await(self, request_id: str, timeout: float) -> httpx.Response:
        policy = retrying.current()
        deadline = policy.now() + timeout
        while policy.now() < deadline:
            ended = self._rest.link.repeat(lambda seconds: self._ask(request_id, seconds))
            if ended is not None:
                return ended
            policy.pause(retrying.TICK_SECONDS)
        raise errors.ControllerError(
            f"The API server at {self._rest.address} did not finish {self._path} in {timeout:g} s."
        )

    def _ask(self, request_id: str, seconds: float) -> httpx.Response | None:
        """The reply, or None if the request still runs. A thread makes the blocking call."""
        reply: concurrent.futures.Future[httpx.Response] = concurrent.futures.Future()

        def ask() -> None:
            try:
                reply.set_result(self._rest.ask(request_id, seconds))
            except Exception as error:
                reply.set_exception(error)

        threading.Thread(target=ask, daemon=True).start()
        while not concurrent.futures.wait([reply], retrying.TICK_SECONDS).done:
            retrying.current().check_cancelled()
        try:
            return reply.result()
        except errors.NoReplyError:  # A slow request and a dead server are both silent.
            self._rest.newest_requests(1, seconds)
            return None

    def _cancel(self, request_id: str, cause: str) -> httpx.Response:
        """Cancel the request and raise, unless it turns out to have ended by itself."""
        rest = self._rest
        fate = (
            f"Request {request_id} could not be cancelled, so it may still run: "
            f"`sky api logs {request_id}` follows it, and `sky api cancel {request_id}` ends it."
        )
        with contextlib.suppress(errors.ControllerError):
            self._give_grace(request_id)
            # With no ids, the server would cancel every request.
            cancelled = rest.read("/api/cancel", {"request_ids": [request_id]}, _CANCEL_SECONDS)
            if request_id not in (cancelled or ()):
                return rest.link.repeat(lambda left: rest.ask(request_id, left), _CANCEL_SECONDS)
            fate = f"Request {request_id} was cancelled, which undoes nothing that it had done."
        raise retrying.unknown(f"{cause}\n{fate}", self._look_for) from None

    def _give_grace(self, request_id: str) -> None:
        policy, ask = retrying.current(), functools.partial(self._rest.status_of, request_id)
        began = policy.now()
        while True:
            status = self._rest.link.repeat(ask, _CANCEL_SECONDS)
            if policy.now() - began >= _GRACE_SECONDS.get(status, 0):
                return
            policy.sleep(retrying.TICK_SECONDS)
