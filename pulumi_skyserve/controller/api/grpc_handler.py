"""Serving a Python object as a gRPC service, with errors translated and calls counted."""

import contextlib
import functools
import re
from collections.abc import AsyncIterator
from typing import Any

import grpc
from google.protobuf import descriptor, message, message_factory

from pulumi_skyserve.controller.errors import RefusalError, StoreError
from pulumi_skyserve.controller.reconcile.runtime import Runtime, log
from pulumi_skyserve.controller.telemetry import ControllerMetrics
from pulumi_skyserve.errors import SkyServeError


def handler(
    file: descriptor.FileDescriptor, servicer: object, runtime: Runtime
) -> grpc.GenericRpcHandler:
    """Serve a proto's service. The call `GetJobQueue` goes to `servicer.get_job_queue`.

    A method that returns nothing sends an empty reply.
    """
    (service,) = file.services_by_name.values()
    handlers = {}
    for method in service.methods:
        answer = getattr(servicer, re.sub("(?<!^)(?=[A-Z])", "_", method.name).lower())
        parse = message_factory.GetMessageClass(method.input_type).FromString
        if method.server_streaming:
            stream = functools.partial(_stream, method.name, answer, runtime.metrics)
            handlers[method.name] = grpc.unary_stream_rpc_method_handler(stream, parse, _write)
        else:
            unary = functools.partial(_unary, method.name, answer, runtime)
            handlers[method.name] = grpc.unary_unary_rpc_method_handler(unary, parse, _write)
    return grpc.method_handlers_generic_handler(service.full_name, handlers)


def _write(reply: message.Message | None) -> bytes:
    return b"" if reply is None else reply.SerializeToString()


async def _unary(name: str, answer: Any, runtime: Runtime, request: Any, context: Any) -> Any:
    with runtime.metrics.call_seconds.labels(name).time():
        async with _outcome(name, context, runtime.metrics):
            reply = await answer(request)
            await runtime.balancer.sync()  # The caller's next request must see the new routes.
            return reply


async def _stream(
    name: str, answer: Any, metrics: ControllerMetrics, request: Any, context: Any
) -> None:
    async with _outcome(name, context, metrics), contextlib.aclosing(answer(request)) as replies:
        async for reply in replies:
            await context.write(reply)


@contextlib.asynccontextmanager
async def _outcome(name: str, context: Any, metrics: ControllerMetrics) -> AsyncIterator[None]:
    code = grpc.StatusCode.CANCELLED
    try:
        yield
        code = grpc.StatusCode.OK
    except Exception as error:
        code, text = _status(error)
        await context.abort(code, text)
    finally:
        metrics.calls.labels(name, code.name).inc()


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
