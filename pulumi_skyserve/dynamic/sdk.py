"""Living in the SDK's dynamic provider process.

`tune` reaches into the SDK's insides. Each part is guarded: under an SDK that is built otherwise
we run four calls at a time, run slower, or print a traceback with an error, and still work.
"""

import asyncio
import base64
import contextlib
import functools
import gc
import sys
import threading
import traceback
import types
from concurrent import futures
from typing import TYPE_CHECKING, Any

from google.protobuf import struct_pb2
from pulumi.output import Unknown
from pulumi.runtime import rpc

from pulumi_skyserve.dynamic import engine_watch
from pulumi_skyserve.errors import SkyServeError

if TYPE_CHECKING:
    from pulumi_skyserve.lifecycle.context import Context, Run

#: The SDK serves four calls at a time, and each of ours may wait minutes for GPUs.
_CONCURRENT_CALLS = 256
_PROVIDER = "__provider"
_starting = threading.Lock()


@functools.cache
def tune() -> None:
    gc.freeze()  # Else loading our modules sets off several collections of all of the SDK's.
    gc.set_threshold(50_000)
    _widen_pool()
    _shorten_errors()
    _convert_directly()
    _reuse_loops()


class Plain(dict[str, Any]):
    """Properties of ours, which hold no `Output`, asset or resource."""


def context(urn: str) -> "Context":
    """A context that reports on the resource's own row."""
    from pulumi_skyserve.lifecycle.context import Context
    from pulumi_skyserve.resources.engine import EngineReporter
    from pulumi_skyserve.resources.stack_state import StackState

    # The engine's address is the process's last argument.
    return Context(EngineReporter(sys.argv[-1], urn), run=_run(), stack=StackState(urn))


def context_of(outputs: dict[str, Any]) -> "Context":
    from pulumi_skyserve.resources import layout

    return context(layout.urn_in(outputs))


def _run() -> "Run":
    """Pulumi starts one provider process for each run, whose first calls come all at once."""
    with _starting:
        return _start_run()


@functools.cache
def _start_run() -> "Run":
    from pulumi_skyserve.lifecycle.context import Run

    return Run(engine_watch.start(sys.argv[-1]))


def plain(properties: dict[str, Any]) -> dict[str, Any]:
    """The properties as handlers take them."""
    if isinstance(properties, Plain):
        return {name: value for name, value in properties.items() if name != _PROVIDER}

    def convert(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: convert(item) for name, item in value.items()}
        if isinstance(value, list):
            return [convert(item) for item in value]
        if isinstance(value, float) and value.is_integer():
            return int(value)
        return rpc.UNKNOWN if isinstance(value, Unknown) else value

    return {name: convert(value) for name, value in properties.items() if name[:2] != "__"}


def _widen_pool() -> None:
    with contextlib.suppress(AttributeError, IndexError, TypeError):
        worker: Any = threading.current_thread()
        pool: Any = worker._args[0]()
        if isinstance(pool, futures.ThreadPoolExecutor):
            pool._max_workers = max(pool._max_workers, _CONCURRENT_CALLS)
            # A thread starts only on a submit, and some calls are waiting already.
            with pool._shutdown_lock:
                for _ in range(pool._work_queue.qsize()):
                    pool._adjust_thread_count()


def _shorten_errors() -> None:
    """The SDK fails a call with `traceback.format_exc()`. For our errors, give it the message."""

    def format_exc() -> str:
        error = sys.exc_info()[1]
        return str(error) if isinstance(error, SkyServeError) else traceback.format_exc()

    _override(traceback, format_exc=format_exc)


def _convert_directly() -> None:
    """The SDK's general conversion of properties takes longer than all our own work on them."""
    from pulumi_skyserve.resources import values

    def deserialize(struct: Any, *args: Any, **kwargs: Any) -> Any:
        if _PROVIDER not in struct.fields or not _is_ours(struct[_PROVIDER]):
            return rpc.deserialize_properties(struct, *args, **kwargs)
        return Plain(values.decode(struct, as_sdk=True), __provider=struct[_PROVIDER])

    async def serialize(properties: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(properties, Plain):
            return await rpc.serialize_properties(properties, *args, **kwargs)
        struct = struct_pb2.Struct()
        struct.update({name: value for name, value in properties.items() if value is not None})
        return struct

    _override(rpc, deserialize_properties=deserialize, serialize_properties=serialize)


def _reuse_loops() -> None:
    """The SDK makes an event loop for each answer, which is a quarter of a quick call's time."""

    class Reused(asyncio.SelectorEventLoop):
        def close(self) -> None:
            idle.append(self)

    def new_event_loop() -> Reused:
        try:
            return idle.pop()
        except IndexError:
            return Reused()

    idle: list[Reused] = []
    _override(asyncio, new_event_loop=new_event_loop)


def _override(module: types.ModuleType, **functions: object) -> None:
    """Change what the SDK's servicer, and nobody else, sees of a module."""
    main, name = vars(sys.modules["__main__"]), module.__name__.rpartition(".")[2]
    if "DynamicResourceProviderServicer" in main and main.get(name) is module:
        main[name] = types.SimpleNamespace(**{**vars(module), **functions})


@functools.cache
def _is_ours(provider: str) -> bool:
    """The process serves the program's other dynamic providers too."""
    with contextlib.suppress(ValueError):  # A provider can be unknown in a preview.
        return b"pulumi_skyserve.dynamic.providers" in base64.b64decode(provider)[:64]
    return False
