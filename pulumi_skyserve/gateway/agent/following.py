"""When each controller is asked about its services. One request covers all of them."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterable
from concurrent import futures

from pulumi_skyserve import events
from pulumi_skyserve.gateway import records
from pulumi_skyserve.gateway.agent.reading import Reader, Reading
from pulumi_skyserve.gateway.agent.routing import Routing
from pulumi_skyserve.model.gateway import ServiceRoute

_QUICK_SECONDS, _USUAL_SECONDS = 1, 5
#: A controller is asked at the quick pace for this long after someone has asked about its routes.
_WATCH_SECONDS = 30


class Followers:
    def __init__(self, routing: Routing) -> None:
        self._routing = routing
        self._by_controller: dict[str, _Follower] = {}
        self._failed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        """Follow each controller that has a route, until one of them meets a bug."""
        while not self._failed.done():
            for each in self._routing.stored.routes.values():
                self._of(each.route.controller)
            await asyncio.wait([self._failed], timeout=_QUICK_SECONDS)
        self._failed.result()

    def problem(self, route: ServiceRoute) -> str:
        unasked = f"{route.controller} has not answered the gateway yet"
        return self._of(route.controller).problems.get(route.service_id, unasked)

    async def refresh(self, routes: Iterable[ServiceRoute], seconds: float) -> None:
        """Ask these routes' controllers now, and wait for their answers for `seconds` at most."""
        asked = [self._of(each).hurry() for each in {route.controller for route in routes}]
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(each.wait() for each in asked)), seconds)

    def _of(self, controller: str) -> "_Follower":
        if controller not in self._by_controller:
            self._by_controller[controller] = follower = _Follower(self._routing, controller)
            events.spawn(self._follow(follower))
        return self._by_controller[controller]

    async def _follow(self, follower: "_Follower") -> None:
        try:
            await follower.run()
        except Exception as error:
            self._failed.set_exception(error)


class _Follower:
    def __init__(self, routing: Routing, controller: str) -> None:
        #: By `ServiceRoute.service_id`.
        self.problems: dict[str, str] = {}
        self._routing, self._controller = routing, controller
        self._reader = Reader(controller)
        self._thread = futures.ThreadPoolExecutor(1)  # A slow controller holds up no other.
        self._due, self._next_answer = asyncio.Event(), asyncio.Event()
        self._watched_until = 0.0

    def hurry(self) -> asyncio.Event:
        """Return an event that is set once a request that starts after this call has ended."""
        self._watched_until = time.monotonic() + _WATCH_SECONDS
        self._due.set()
        return self._next_answer

    async def run(self) -> None:
        while True:
            answered, self._next_answer = self._next_answer, asyncio.Event()
            self._due.clear()
            await self._ask()
            answered.set()
            is_quick = self._controller == "local" or time.monotonic() < self._watched_until
            await events.wait(self._due, _QUICK_SECONDS if is_quick else _USUAL_SECONDS)

    async def _ask(self) -> None:
        stored, loop = self._routing.stored, asyncio.get_running_loop()
        entries = [
            each for each in stored.routes.values() if each.route.controller == self._controller
        ]
        if not entries:
            await loop.run_in_executor(self._thread, self._reader.close)
            return
        token = stored.settings.credentials.get(self._controller, "")
        readings = await loop.run_in_executor(
            self._thread, self._reader.read, entries, self._routing.services, token
        )
        found = {each.route: reading for each, reading in zip(entries, readings, strict=True)}
        services = {r.service_id: each.service for r, each in found.items() if each.service}
        self._routing.learn(services, lambda stored: _with_keys(stored, found))
        problems = {route.service_id: each.problem for route, each in found.items()}
        for text in {*problems.values()} - {"", *self.problems.values()}:
            logging.warning("%s", text)
        self.problems = problems


def _with_keys(stored: records.Stored, found: dict[ServiceRoute, Reading]) -> records.Stored:
    for route, reading in found.items():
        entry = stored.routes.get(route.token)
        if entry and entry.route == route:
            for version, key in sorted(reading.backend_keys.items()):
                stored = records.with_backend_key(stored, route.token, version, key)
            stored = records.without_old_backend_keys(stored, route.token, reading.oldest_version)
    return stored
