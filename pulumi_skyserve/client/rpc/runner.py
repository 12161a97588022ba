"""The gRPC runner: every call of `serve.v1`, and the shared code for `jobs.v1` and `local.v1`."""

import contextlib
import re
import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message
from grpc import StatusCode

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import errors
from pulumi_skyserve.client.retrying import CALL_TIMEOUT, Link
from pulumi_skyserve.client.rpc import pickles
from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.submission import Mode
from pulumi_skyserve.wire import serve_pb2

Reply = TypeVar("Reply", bound=Message)

#: A status reply past this size is refused.
MAX_REPLY_BYTES = 256 << 20
_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_REPLY_BYTES),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),
)
_SERVICES = {"serve.v1": "ServeService", "jobs.v1": "JobsService", "local.v1": "LocalService"}
_NO_ANSWER = (StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED, StatusCode.CANCELLED)
#: Only gRPC's error text distinguishes a call that never connected from a lost connection.
_NEVER_CONNECTED = re.compile("failed to connect to all addresses|DNS resolution|errors resolving")
_REFUSALS = (
    StatusCode.INVALID_ARGUMENT,
    StatusCode.NOT_FOUND,
    StatusCode.ALREADY_EXISTS,
    StatusCode.FAILED_PRECONDITION,
)


class Runner:
    """Calls with deadlines and typed errors, repeated only when that is safe."""

    def __init__(self, label: str, reach: Callable[[], str], link: Link | None = None) -> None:
        """`label` names the controller in errors.

        `reach` starts a daemon or a tunnel if need be, and returns a gRPC target. It is called
        before the first call, and again after the connection is lost.
        """
        self.label = label
        self._reach = reach
        self.link = link or Link()
        self._lock = threading.Lock()
        self._channel: grpc.Channel | None = None

    def get_service_status(
        self, kind: tasks.Kind, names: Sequence[str] | None, timeout: float | None = None
    ) -> list[pickles.Record]:
        if names is not None and not names:
            return []
        return self.link.repeat(lambda seconds: self.try_status(kind, names, seconds), timeout)

    def try_status(
        self, kind: tasks.Kind, names: Sequence[str] | None, seconds: float
    ) -> list[pickles.Record]:
        """One attempt at `get_service_status`."""
        request = serve_pb2.GetServiceStatusRequest(pool=kind == "pool")
        if names is not None:
            request.service_names.names.extend(names)
        reply = self.call(request, serve_pb2.GetServiceStatusResponse, seconds)
        return [pickles.Record(entry.status) for entry in reply.statuses]

    def add_version(self, name: str) -> int:
        """Reserve a version. If the reply is lost, it is skipped like any unfinished update."""
        request = serve_pb2.AddVersionRequest(service_name=name)
        return self.repeat(request, serve_pb2.AddVersionResponse).version

    def update_service(self, name: str, kind: tasks.Kind, version: int, mode: Mode) -> None:
        request = serve_pb2.UpdateServiceRequest(
            service_name=name, version=version, mode=mode, pool=kind == "pool"
        )

        def arrived() -> bool:
            record = self.record(name, kind)
            return bool(record.get("version") == version and record.get("yaml_content"))

        self.write(request, serve_pb2.UpdateServiceResponse, arrived, self.look_for(name))

    def restate_version(self, name: str, kind: tasks.Kind, version: int) -> None:
        """Have SkyPilot store its current version's task again, which rolls nothing out."""
        request = serve_pb2.UpdateServiceRequest(
            service_name=name, version=version, mode="rolling", pool=kind == "pool"
        )
        self.repeat(request, serve_pb2.UpdateServiceResponse)

    def terminate_service(self, name: str, kind: tasks.Kind, purge: bool) -> str:
        """Tear down one service. The name is required, as a request without names means all."""
        if not name:
            raise errors.RefusedError("A teardown needs a name.")
        request = serve_pb2.TerminateServicesRequest(
            service_names=serve_pb2.ServiceNames(names=[name]), purge=purge, pool=kind == "pool"
        )

        def arrived() -> bool:
            record = self.record(name, kind)
            return not record or (record.get("status") == statuses.SHUTTING_DOWN and not purge)

        reply = serve_pb2.TerminateServicesResponse
        return self.write(request, reply, arrived, self.look_for(name)).message

    def terminate_replica(self, name: str, replica_id: int, purge: bool) -> str:
        request = serve_pb2.TerminateReplicaRequest(
            service_name=name, replica_id=replica_id, purge=purge
        )

        def arrived() -> bool:
            records = self.get_service_status("service", [name])
            records = records or self.get_service_status("pool", [name])
            rows = [row for record in records for row in record.get("replica_info") or ()]
            left = [row["status"] for row in rows if row["replica_id"] == replica_id]
            return left in ([], [statuses.SHUTTING_DOWN])

        reply = serve_pb2.TerminateReplicaResponse
        return self.write(request, reply, arrived, self.look_for(name)).message

    def wait_service_registration(self, name: str, kind: tasks.Kind, job_id: int) -> int:
        """Return the load balancer's port, for a service that has registered or is about to."""
        request = serve_pb2.WaitServiceRegistrationRequest(
            service_name=name, job_id=job_id, pool=kind == "pool"
        )
        return self.repeat(request, serve_pb2.WaitServiceRegistrationResponse).lb_port

    def record(self, name: str, kind: tasks.Kind) -> Mapping[str, Any]:
        """A service's status, which is empty if there is no such service."""
        return next(iter(self.get_service_status(kind, [name])), {})

    def look_for(self, name: str) -> str:
        return f"Look for {name!r} on {self.label} with `pulumi-skyserve status {name}`."

    def repeat(self, request: Message, reply: type[Reply], timeout: float | None = None) -> Reply:
        """Make a call that is harmless to repeat. `timeout` is as for `Link.repeat`."""
        return self.link.repeat(lambda seconds: self.call(request, reply, seconds), timeout)

    def write(
        self, request: Message, reply: type[Reply], arrived: Callable[[], bool], look_for: str
    ) -> Reply:
        """Make a change once. After a lost reply, ask `arrived`, and return an empty reply."""
        return self.link.send_once(
            lambda seconds: self.call(request, reply, seconds),
            lambda: reply() if arrived() else None,
            look_for,
        )

    def call(self, request: Message, reply: type[Reply], timeout: float = CALL_TIMEOUT) -> Reply:
        """Make one attempt at a call."""
        channel = self._connect()
        call = channel.unary_unary(_path(request), _serialize, reply.FromString)
        with self._translating(request, channel):
            answer: Reply = call(request, timeout=timeout)
        self.link.answered = True
        return answer

    def stream(
        self, request: Message, reply: type[Reply], timeout: float | None
    ) -> Iterator[Reply]:
        """Yield a stream's replies. It is retried only before the first, so none comes twice."""

        def start(_: float) -> tuple[Reply | None, Generator[Reply, None, None]]:
            replies = self._stream_once(request, reply, timeout)
            return next(replies, None), replies

        first, others = self.link.repeat(start)
        with contextlib.closing(others):
            if first is not None:
                yield first
            yield from others

    def close(self) -> None:
        with self._lock:
            channel, self._channel = self._channel, None
        if channel:
            channel.close()

    def _stream_once(
        self, request: Message, reply: type[Reply], timeout: float | None
    ) -> Generator[Reply, None, None]:
        channel = self._connect()
        call = channel.unary_stream(_path(request), _serialize, reply.FromString)
        replies = call(request, timeout=timeout)
        try:
            with self._translating(request, channel):
                yield from replies
        finally:
            replies.cancel()

    def _connect(self) -> grpc.Channel:
        with self._lock:
            if self._channel is None:
                try:
                    target = self._reach()
                except errors.UnreachableError as error:
                    raise errors.NotDeliveredError(str(error)) from None
                self._channel = grpc.insecure_channel(target, options=_OPTIONS)
            return self._channel

    @contextlib.contextmanager
    def _translating(self, request: Message, channel: grpc.Channel) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            raise self._translate(error, request, channel) from None

    def _translate(
        self, error: Any, request: Message, channel: grpc.Channel
    ) -> errors.ControllerError:
        code, details = error.code(), (error.details() or "").strip()
        if code == StatusCode.UNAVAILABLE:
            with self._lock:
                # The channel is not closed, because other threads may still have calls on it.
                if self._channel is channel:
                    self._channel = None
        method = _path(request).rpartition("/")[2]
        if code in _NO_ANSWER:
            return _transient_error(code, details)(
                f"The controller at {self.label} did not answer {method}: {details}. "
                "Check that it is running and can be reached from here."
            )
        if code == StatusCode.UNIMPLEMENTED:
            return errors.UnsupportedError(
                f"The server at {self.label} has no call {method}. "
                "It is no SkyServe controller, or one that is too old."
            )
        if code in _REFUSALS:
            return errors.RefusedError(details)
        return errors.ControllerError(f"{method} failed on {self.label}: {details}")


def _transient_error(code: StatusCode, details: str) -> type[errors.TransientError]:
    if code == StatusCode.DEADLINE_EXCEEDED:
        return errors.NoReplyError
    return errors.NotDeliveredError if _NEVER_CONNECTED.search(details) else errors.TransientError


def _serialize(request: Message) -> bytes:
    return request.SerializeToString()


def _path(request: Message) -> str:
    """In all three services, the call `X` takes an `XRequest`."""
    package, _, name = request.DESCRIPTOR.full_name.rpartition(".")
    return f"/{package}.{_SERVICES[package]}/{name.removesuffix('Request')}"
