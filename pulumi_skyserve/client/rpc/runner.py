"""The gRPC runner: every call of `serve.v1`, and the plumbing for the other two services."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message
from grpc import StatusCode

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import errors
from pulumi_skyserve.client.retrying import repeating
from pulumi_skyserve.client.rpc import pickles
from pulumi_skyserve.model.submission import Mode
from pulumi_skyserve.wire import serve_pb2

Reply = TypeVar("Reply", bound=Message)

CALL_TIMEOUT = 60.0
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
_REFUSALS = (
    StatusCode.INVALID_ARGUMENT,
    StatusCode.NOT_FOUND,
    StatusCode.ALREADY_EXISTS,
    StatusCode.FAILED_PRECONDITION,
)


class Runner:
    """Calls with deadlines and typed errors, repeated only when that is safe."""

    def __init__(self, label: str, reach: Callable[[], str]) -> None:
        """`label` names the controller in errors.

        `reach` starts a daemon or a tunnel if need be, and returns a gRPC target. It is called
        before the first call, and again after the connection is lost.
        """
        self.label = label
        self._reach = reach
        self._lock = threading.Lock()
        self._channel: grpc.Channel | None = None

    def get_service_status(
        self, kind: tasks.Kind, names: Sequence[str] | None, timeout: float = CALL_TIMEOUT
    ) -> list[pickles.Record]:
        if names is not None and not names:
            return []
        request = serve_pb2.GetServiceStatusRequest(pool=kind == "pool")
        if names is not None:
            request.service_names.names.extend(names)
        reply = self.read(request, serve_pb2.GetServiceStatusResponse, timeout)
        return [pickles.Record(entry.status) for entry in reply.statuses]

    def add_version(self, name: str) -> int:
        request = serve_pb2.AddVersionRequest(service_name=name)
        return self.write(request, serve_pb2.AddVersionResponse).version

    def update_service(self, name: str, kind: tasks.Kind, version: int, mode: Mode) -> None:
        request = serve_pb2.UpdateServiceRequest(
            service_name=name, version=version, mode=mode, pool=kind == "pool"
        )
        self.write(request, serve_pb2.UpdateServiceResponse)

    def terminate_service(self, name: str, kind: tasks.Kind, purge: bool) -> str:
        """It takes exactly one name, because on the wire an absent list means every service."""
        if not name:
            raise errors.RefusedError("A teardown needs a name.")
        request = serve_pb2.TerminateServicesRequest(
            service_names=serve_pb2.ServiceNames(names=[name]), purge=purge, pool=kind == "pool"
        )
        return self.write(request, serve_pb2.TerminateServicesResponse).message

    def terminate_replica(self, name: str, replica_id: int, purge: bool) -> str:
        request = serve_pb2.TerminateReplicaRequest(
            service_name=name, replica_id=replica_id, purge=purge
        )
        return self.write(request, serve_pb2.TerminateReplicaResponse).message

    def wait_service_registration(self, name: str, kind: tasks.Kind, job_id: int) -> int:
        """Return the load balancer's port. SkyPilot itself gives up after six minutes."""
        request = serve_pb2.WaitServiceRegistrationRequest(
            service_name=name, job_id=job_id, pool=kind == "pool"
        )
        return self.read(request, serve_pb2.WaitServiceRegistrationResponse, 400).lb_port

    def read(self, request: Message, reply: type[Reply], timeout: float = CALL_TIMEOUT) -> Reply:
        """Make a call that changes nothing, and so can be repeated, within `timeout` in all."""
        return repeating(lambda left: self.write(request, reply, left), timeout)

    def write(self, request: Message, reply: type[Reply], timeout: float = CALL_TIMEOUT) -> Reply:
        """Make a call exactly once."""
        channel = self._connect()
        call = channel.unary_unary(_path(request), _serialize, reply.FromString)
        try:
            return call(request, timeout=timeout)
        except grpc.RpcError as error:
            raise self._translate(error, request, channel) from None

    def stream(
        self, request: Message, reply: type[Reply], timeout: float | None
    ) -> Iterator[Reply]:
        channel = self._connect()
        call = channel.unary_stream(_path(request), _serialize, reply.FromString)
        replies = call(request, timeout=timeout)
        try:
            yield from replies
        except grpc.RpcError as error:
            raise self._translate(error, request, channel) from None
        finally:
            replies.cancel()

    def close(self) -> None:
        with self._lock:
            channel, self._channel = self._channel, None
        if channel:
            channel.close()

    def _connect(self) -> grpc.Channel:
        with self._lock:
            if self._channel is None:
                self._channel = grpc.insecure_channel(self._reach(), options=_OPTIONS)
            return self._channel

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
            return errors.UnreachableError(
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


def _serialize(request: Message) -> bytes:
    return request.SerializeToString()


def _path(request: Message) -> str:
    """In all three services, the call `X` takes an `XRequest`."""
    package, _, name = request.DESCRIPTOR.full_name.rpartition(".")
    return f"/{package}.{_SERVICES[package]}/{name.removesuffix('Request')}"
