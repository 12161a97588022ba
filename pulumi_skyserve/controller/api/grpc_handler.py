"""Serving a Python object as a gRPC service, with errors translated and calls counted."""

import contextlib
import re
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc
from google.protobuf import descriptor, message_factory

from pulumi_skyserve.controller.errors import RefusalError, StoreError
from pulumi_skyserve.controller.reconcile.runtime import log
from pulumi_skyserve.controller.telemetry import ControllerMeter
from pulumi_skyserve.errors import SkyServeError


def handler(
    file: descriptor.FileDescriptor, servicer: object, meter: ControllerMeter
) -> grpc.GenericRpcHandler:
    """The call `GetJobQueue` goes to the servicer's `get_job_queue(request)`."""
    (service,) = file.services_by_name.values()
    handlers = {}
    for method in service.methods:
        answer = getattr(servicer, re.sub("(?<!^)(?=[A-Z])", "_", method.name).lower())
        build = _streaming if method.server_streaming else _unary
        request = message_factory.GetMessageClass(method.input_type)
        handlers[method.name] = build(method.name, answer, request.FromString, meter)
    return grpc.method_handlers_generic_handler(service.full_name, handlers)


def _unary(
    name: str, answer: Callable[[Any], Any], parse: Callable[[bytes], Any], meter: ControllerMeter
) -> Any:
    async def call(request: Any, context: Any) -> Any:
        started = time.monotonic()
        try:
            async with _outcome(name, context, meter):
                return await answer(request)
        finally:
            meter.call_seconds.labels(name).observe(time.monotonic() - started)

    return grpc.unary_unary_rpc_method_handler(call, parse, _serialize)


def _streaming(
    name: str, answer: Callable[[Any], Any], parse: Callable[[bytes], Any], meter: ControllerMeter
) -> Any:
    async def call(request: Any, context: Any) -> None:
        async with _outcome(name, context, meter), contextlib.aclosing(answer(request)) as replies:
            async for reply in replies:
                await context.write(reply)

    return grpc.unary_stream_rpc_method_handler(call, parse, _serialize)


@contextlib.asynccontextmanager
async def _outcome(name: str, context: Any, meter: ControllerMeter) -> AsyncIterator[None]:
    code = grpc.StatusCode.CANCELLED
    try:
        yield
        code = grpc.StatusCode.OK
    except Exception as error:
        code, text = _status(error)
        await context.abort(code, text)
    finally:
        meter.calls.labels(name, code.name).inc()


def _status(error: Exception) -> tuple[grpc.StatusCode, str]:
    if isinstance(error, RefusalError):
        return error.code, str(error)
    if isinstance(error, StoreError):
        return grpc.StatusCode.FAILED_PRECONDITION, str(error)
    if isinstance(error, SkyServeError):
        return grpc.StatusCode.INVALID_ARGUMENT, str(error)
    if isinstance(error, OSError):
        return grpc.StatusCode.FAILED_PRECONDITION, f"The controller can't use its files: {error}"
    log.error("A call failed", exc_info=error)
    return grpc.StatusCode.INTERNAL, f"{type(error).__name__}; see the controller's log"


def _serialize(reply: Any) -> bytes:
    return bytes(reply.SerializeToString())
