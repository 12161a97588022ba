"""Reporting on a resource's own row in Pulumi's display."""

import contextlib
import dataclasses
import functools

import grpc
from pulumi.runtime.proto import engine_pb2, engine_pb2_grpc

from pulumi_skyserve.task.errors import printable


@dataclasses.dataclass(frozen=True)
class EngineReporter:
    address: str
    urn: str

    def progress(self, text: str) -> None:
        self._log(engine_pb2.INFO, text, ephemeral=True)

    def info(self, text: str) -> None:
        self._log(engine_pb2.INFO, self._named(text))

    def warn(self, text: str) -> None:
        self._log(engine_pb2.WARNING, self._named(text))

    def _named(self, text: str) -> str:
        """Prefix the resource's name, which `--diff` doesn't print with a message."""
        return f"{printable(self.urn.split('::', 3)[-1])}: {text}"

    def _log(
        self, severity: "engine_pb2.LogSeverity.ValueType", text: str, ephemeral: bool = False
    ) -> None:
        inert = text.replace("<{%", "<{ %")  # The engine would read that as a colour code.
        request = engine_pb2.LogRequest(
            severity=severity, message=inert, urn=self.urn, ephemeral=ephemeral
        )
        with contextlib.suppress(grpc.RpcError):  # A lost line must not fail a rollout.
            _engine(self.address).Log(request, timeout=10)


@functools.cache
def _engine(address: str) -> engine_pb2_grpc.EngineStub:
    channel = grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)])
    return engine_pb2_grpc.EngineStub(channel)
