"""The requests that a gateway's machine answers, each with the type of its reply.

A request and a reply are each one line of JSON: in a call on this machine, over ssh, and on to the
agent's socket. Every request is safe to send again.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from pulumi_skyserve.about import VERSION
from pulumi_skyserve.client import errors
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway.errors import GoneError
from pulumi_skyserve.gateway.records import Owner, Settings, Summary
from pulumi_skyserve.model.gateway import Key, RouteStatus, ServiceRoute
from pulumi_skyserve.model.lease import Batch, Cursor, Lease

Reply = TypeVar("Reply")

_ERRORS: dict[str, type[SkyServeError]] = {
    "gone": GoneError,
    "unreachable": errors.UnreachableError,
    "refused": errors.RefusedError,
}


@dataclasses.dataclass(frozen=True)
class Description:
    name: str
    owner: Owner
    settings: Summary
    routes: list[RouteStatus]
    keys: list[Key]
    #: Why it doesn't serve, if it doesn't.
    problem: str = ""


class Request(msgspec.Struct, Generic[Reply], tag=True):
    reply: ClassVar[Any] = None


class CheckHost(Request[None]):
    """Raise if this machine can't run a gateway."""


class Create(Request[Description]):
    """Make a gateway, or take over the one that an earlier creation of this resource made."""

    resource_name: str
    owner: Owner
    settings: Settings
    reply = Description


class Configure(Request[Description]):
    #: The owner's name that the gateway must have, unless it has the new one already.
    was: str
    owner: Owner
    settings: Settings
    reply = Description


class Delete(Request[bool]):
    """The reply is false if the gateway has passed to another creation, and so stays."""

    owner: Owner
    #: How the owners of the same stack begin. Their routes and keys go with the gateway.
    stack: str
    reply = bool


class Describe(Request[Description]):
    reply = Description


class PutRoute(Request[None]):
    route: ServiceRoute
    backend_keys: dict[int, str]
    standby: bool


class Switch(Request[None]):
    to: str | None
    away_from: list[str]


class Observe(Request[RouteStatus | None]):
    token: str
    reply = RouteStatus | None


class RemoveRoute(Request[list[str]]):
    token: str
    reply = list[str]


class RenewLease(Request[Batch]):
    lease: Lease
    since: Cursor
    reply = Batch


class EndLease(Request[None]):
    lease: Lease


class OpenTunnel(Request[str]):
    """The reply is the path of the agent's socket for connections to replicas."""

    reply = str


class PutKey(Request[None]):
    key: Key


class RemoveKey(Request[None]):
    token: str


class _Asked(msgspec.Struct):
    gateway: str
    request: dict[str, Any]


class _Answered(msgspec.Struct):
    value: Any = None
    error: str = ""
    message: str = ""


def ask(send: Callable[[bytes], bytes], gateway: str, request: Request[Reply]) -> Reply:
    line = send(msgspec.json.encode({"gateway": gateway, "request": request}) + b"\n")
    try:
        answered = msgspec.json.decode(line, type=_Answered)
        if answered.error:
            raise _ERRORS.get(answered.error, errors.ControllerError)(answered.message)
        value: Reply = msgspec.convert(answered.value, request.reply, str_keys=True)
    except msgspec.DecodeError:
        raise errors.ControllerError(
            f"The gateway's reply can't be read. Install pulumi-skyserve {VERSION} on its machine."
        ) from None
    return value


def read(line: bytes) -> tuple[str, Request[Any]]:
    """Return the gateway's name and the request."""
    try:
        asked = msgspec.json.decode(line, type=_Asked)
        kind = {each.__name__: each for each in Request.__subclasses__()}[asked.request["type"]]
        return asked.gateway, msgspec.convert(asked.request, kind, str_keys=True)
    except (KeyError, msgspec.DecodeError):
        raise errors.RefusedError(
            f"The gateway runs pulumi-skyserve {VERSION}, which can't read this request. Upgrade "
            "the package on its machine, and start the gateway again."
        ) from None


def answer(value: object) -> bytes:
    return msgspec.json.encode(_Answered(value)) + b"\n"


def failure(error: SkyServeError) -> bytes:
    kind = next((word for word, cls in _ERRORS.items() if isinstance(error, cls)), "failed")
    return msgspec.json.encode(_Answered(None, kind, str(error))) + b"\n"
