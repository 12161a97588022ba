"""Helpers for asyncio: background tasks, and waiting on an event with a time limit."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine
from typing import Any

_TASKS: set[asyncio.Task[None]] = set()


def spawn(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """Run in the background. We keep a reference until it ends, since asyncio keeps none."""
    task = asyncio.create_task(work)
    _TASKS.add(task)
    task.add_done_callback(_finished)
    return task


def _finished(task: asyncio.Task[None]) -> None:
    _TASKS.discard(task)
    if not task.cancelled() and task.exception():
        logging.error("A background task failed", exc_info=task.exception())


async def wait(event: asyncio.Event, seconds: float | None) -> None:
    """Return when the event is set, or after `seconds`, whichever comes first."""
    if not event.is_set():
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(event.wait(), seconds)
