"""Waiting for gateways, whose requests reach a replica without passing the load balancer."""

import asyncio
import time

from pulumi_skyserve.home import Home

_PAUSE_SECONDS = 0.05


async def released(home: Home, port: int, seconds: float) -> None:
    """Return once no gateway has a request at this port or may send one, or after `seconds`."""
    deadline = time.monotonic() + seconds
    while home.is_claimed(port) and time.monotonic() < deadline:
        await asyncio.sleep(_PAUSE_SECONDS)
