"""Waiting on an asyncio event with a time limit."""

import asyncio
import contextlib


async def wait(event: asyncio.Event, seconds: float | None) -> None:
    """Return when the event is set, or after `seconds`, whichever comes first."""
    if not event.is_set():
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(event.wait(), seconds)
