"""Gives Envoy its configuration, by its REST discovery protocol, and knows what it has accepted.

Envoy polls for each subject with the version that it last accepted, and a poll is held until there
is another. So a subject is live exactly while a poll with its version is being held. Envoy keeps
what it has when the agent goes away. Files would need an inotify instance for each model.
"""

import asyncio
import collections
import contextlib
import hashlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import msgspec
from aiohttp import web

from pulumi_skyserve.gateway.envoy.config import Subject
from pulumi_skyserve.gateway.envoy.vocabulary import Json

#: A version is rejected once Envoy has refused it this often. A port may take a moment to close.
_ATTEMPTS = 4
_PAUSE_SECONDS = 0.1


class _Poll(msgspec.Struct):
    version_info: str = ""
    resource_names: list[str] = []


class _Signal:
    """Wakes those who wait for a condition, whenever it may have become true."""

    def __init__(self) -> None:
        self._next = asyncio.Event()

    def notify(self) -> None:
        self._next.set()
        self._next = asyncio.Event()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._next.wait()


class Discovery:
    def __init__(self) -> None:
        #: Each subject's version and resources.
        self._wanted: dict[Subject, tuple[str, bytes]] = {}
        #: The version that was sent, until the next poll shows what became of it.
        self._sent: dict[Subject, str] = {}
        self._held: collections.Counter[tuple[Subject, str]] = collections.Counter()
        self._refusals: collections.Counter[tuple[Subject, str]] = collections.Counter()
        self._published, self._polled = _Signal(), _Signal()

    async def serve(self, socket: Path, others: Iterable[web.RouteDef]) -> None:
        """`others` are what else Envoy asks the agent for."""
        app = web.Application()
        app.add_routes(others)
        app.router.add_post("/v3/discovery:{kind}", self._answer)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        await runner.setup()
        await web.UnixSite(runner, str(socket), backlog=1024).start()

    def publish(self, resources: Mapping[Subject, list[Json]]) -> None:
        texts = {subject: msgspec.json.encode(each) for subject, each in resources.items()}
        self._wanted = {
            s: (hashlib.sha256(text).hexdigest()[:16], text) for s, text in texts.items()
        }
        self._published.notify()
        self._polled.notify()

    @property
    def is_live(self) -> bool:
        """Whether Envoy has accepted all that was published."""
        return all(self._held[subject, version] for subject, (version, _) in self._wanted.items())

    @property
    def rejected(self) -> list[Subject]:
        return [s for s, (v, _) in self._wanted.items() if self._refusals[s, v] >= _ATTEMPTS]

    async def settled(self, seconds: float) -> None:
        """Wait until all is live or something is rejected, for `seconds` at most."""
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(
                self._polled.until(lambda: self.is_live or bool(self.rejected)), seconds
            )

    async def _answer(self, request: web.Request) -> web.Response:
        poll = msgspec.json.decode(await request.read(), type=_Poll)
        subject, has = (request.match_info["kind"], "".join(poll.resource_names)), poll.version_info
        if (sent := self._sent.pop(subject, has)) == has:
            await self._hold(subject, has)
        else:  # Envoy may have applied a part of it, so even its old version is sent again.
            self._refusals[subject, sent] += 1
            self._polled.notify()
            await asyncio.sleep(min(1, _PAUSE_SECONDS * self._refusals[subject, sent]))
            await self._published.until(lambda: subject in self._wanted)
        version, resources = self._wanted[subject]
        self._sent[subject] = version
        body = msgspec.json.encode({"version_info": version, "resources": msgspec.Raw(resources)})
        return web.Response(body=body, content_type="application/json")

    async def _hold(self, subject: Subject, has: str) -> None:
        for each in [each for each in self._refusals if each[0] == subject]:
            del self._refusals[each]
        self._held[subject, has] += 1
        self._polled.notify()
        try:
            await self._published.until(lambda: self._wanted.get(subject, (has,))[0] != has)
        finally:
            self._held[subject, has] -= 1
            if not self._held[subject, has]:
                del self._held[subject, has]
