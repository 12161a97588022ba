"""Living in the SDK's dynamic provider process.

`tune` reaches into the SDK's insides. Each part is guarded: under an SDK that is built otherwise
we run four calls at a time, or print a traceback with an error, and still work.
"""

import contextlib
import functools
import gc
import json
import sys
import threading
import traceback
import types
from concurrent import futures
from typing import TYPE_CHECKING, Any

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
    gc.freeze()  # Else loading our modules sets off several collections of all of the SDK's.
    gc.set_threshold(50_000)
    _widen_pool()
    _shorten_errors()


def enter(
    properties: dict[str, Any], other: dict[str, Any] | None = None
) -> tuple["Context", dict[str, Any], dict[str, Any]]:
    """A context that reports on the resource's row, and the properties as handlers take them."""
    from pulumi_skyserve.lifecycle.context import Context
    from pulumi_skyserve.resources.engine import EngineReporter
    from pulumi_skyserve.resources.stack_state import StackState

    urn = ""
    with contextlib.suppress(KeyError, TypeError, ValueError):  # The handler reports that better.
        urn = json.loads(properties["sealed"])["urn"]
    # The engine's address is the process's last argument.
    return (
        Context(EngineReporter(sys.argv[-1], urn), run=_run(), stack=StackState(urn)),
        _plain(properties),
        _plain(other or {}),
    )


def _run() -> "Run":
    """Pulumi starts one provider process for each run, whose first calls come all at once."""
    with _starting:
        return _start_run()


@functools.cache
def _start_run() -> "Run":
    from pulumi_skyserve.lifecycle.context import Run

    return Run(engine_watch.start(sys.argv[-1]))


def _plain(properties: dict[str, Any]) -> dict[str, Any]:
    from pulumi_skyserve.task.document import leaves, replaced, whole

    found: dict[str, Any] = whole({n: v for n, v in properties.items() if not n.startswith("__")})
    for key in [key for key, leaf in leaves(found) if isinstance(leaf, Unknown)]:
        found = replaced(found, key, rpc.UNKNOWN)
    return found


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

    main: Any = sys.modules["__main__"]
    if (
        hasattr(main, "DynamicResourceProviderServicer")
        and vars(main).get("traceback") is traceback
    ):
        main.traceback = types.SimpleNamespace(**{**vars(traceback), "format_exc": format_exc})
