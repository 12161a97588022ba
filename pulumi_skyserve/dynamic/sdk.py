"""Adapting to the SDK's dynamic provider process.

`tune` patches the SDK's internals. Each patch is guarded: if the SDK is built differently, we run
four calls at a time, print a traceback with an error, or miss a cancel, but still work.
"""

import contextlib
import functools
import sys
import threading
import traceback
import types
from concurrent import futures
from typing import TYPE_CHECKING, Any

from google.protobuf import empty_pb2
from pulumi.output import Unknown
from pulumi.runtime import rpc

from pulumi_skyserve.dynamic import engine_watch
from pulumi_skyserve.errors import SkyServeError

if TYPE_CHECKING:
    from pulumi_skyserve.lifecycle.context import Context, Run

#: The SDK serves four calls at a time, and each of ours may wait minutes for GPUs.
_CONCURRENT_CALLS = 256
_starting = threading.Lock()


@functools.cache
def tune() -> None:
    _widen_pool()
    _shorten_errors()
    _heed_cancel()


def context(urn: str) -> "Context":
    """A context that reports on the resource's own row."""
    from pulumi_skyserve.lifecycle.context import Context
    from pulumi_skyserve.resources.engine import EngineReporter
    from pulumi_skyserve.resources.stack_state import StackState

    # The engine's address is the process's last argument.
    return Context(EngineReporter(sys.argv[-1], urn), run=_run(), stack=StackState(urn))


def context_of(outputs: dict[str, Any]) -> "Context":
    from pulumi_skyserve.resources import state_format

    return context(state_format.urn_in(outputs))


def _run() -> "Run":
    """Return this process's one `Run`. It takes a lock, as the first calls arrive together."""
    with _starting:
        return _start_run()


@functools.cache
def _start_run() -> "Run":
    from pulumi_skyserve.lifecycle.context import Run

    return Run(engine_watch.start(sys.argv[-1]))


def plain(properties: dict[str, Any]) -> dict[str, Any]:
    """The properties as handlers take them."""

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

    _override("traceback", format_exc=format_exc)


def _heed_cancel() -> None:
    """Detect `Cancel` when it builds its empty reply, as gRPC has already bound the method."""

    def reply() -> empty_pb2.Empty:
        if sys._getframe(1).f_code.co_name == "Cancel":
            _run().cancelled.set()
        return empty_pb2.Empty()

    _override("empty_pb2", Empty=reply)


def _override(module: str, **attributes: object) -> None:
    """Change what the SDK's servicer, and nobody else, sees of a module."""
    main = vars(sys.modules["__main__"])
    if "DynamicResourceProviderServicer" in main and module in main:
        main[module] = types.SimpleNamespace(**{**vars(main[module]), **attributes})
