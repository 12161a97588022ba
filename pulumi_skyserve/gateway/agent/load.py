"""Tells SkyServe's autoscaler of the load that went straight to the replicas, and of schedules.

It counts only the requests that reach its own load balancer, so that gets cheap ones. They carry no
secret, and a replica answers 404.
"""

import asyncio
import contextlib
import time

import aiohttp

from pulumi_skyserve import events
from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.gateway import signal
from pulumi_skyserve.gateway.agent import demand, peers, reach
from pulumi_skyserve.gateway.agent.routing import Routing
from pulumi_skyserve.gateway.backends import Service
from pulumi_skyserve.model.gateway import ServiceRoute, SignalStatus

PATH = "/pulumi-skyserve-load"
_TICK_SECONDS = 2
#: An endpoint that is sent nothing is tried this often, with a connection that it doesn't count.
_PROBE_SECONDS = 10
_TIMEOUT = aiohttp.ClientTimeout(connect=3, sock_read=5)


class Signals:
    def __init__(self, routing: Routing) -> None:
        self._routing, self._demand = routing, demand.Demand(routing)
        #: By `ServiceRoute.token`.
        self._senders: dict[str, _Sender] = {}

    def status(self, token: str) -> SignalStatus | None:
        sender = self._senders.get(token)
        return SignalStatus(sender.problem, sender.holds_schedule) if sender else None

    def loads(self) -> dict[str, float]:
        """What other gateways are told. They take over from one whose signal is lost."""
        return {t: each.signal.load for t, each in self._senders.items() if not each.problem}

    async def run(self) -> None:
        connector = aiohttp.TCPConnector(
            ssl=False, limit=0, limit_per_host=256, keepalive_timeout=1
        )
        async with aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT) as session:
            while True:
                await asyncio.gather(asyncio.sleep(_TICK_SECONDS), self._tick(session))

    async def _tick(self, session: aiohttp.ClientSession) -> None:
        try:
            samples = await self._demand.read()
        except ControllerError:  # Envoy is restarting.
            return
        routing, senders, steps = self._routing, {}, []
        for token, entry in routing.stored.routes.items():
            route, service = entry.route, routing.service(entry)
            if token in samples and demand.full_rate(route, service):
                senders[token] = self._senders.get(token) or _Sender(session, routing.folder.name)
                steps.append(senders[token].step(route, service, samples[token]))
        self._senders = senders
        await asyncio.gather(*steps)


class _Sender:
    def __init__(self, session: aiohttp.ClientSession, gateway: str) -> None:
        self.signal, self.problem, self.holds_schedule = signal.Signal(), "", False
        self._session, self._gateway = session, gateway
        self._tried_at = -float(_PROBE_SECONDS)
        self._unanswered_since: float | None = None

    async def step(self, route: ServiceRoute, service: Service, sample: signal.Sample) -> None:
        scheduled = route.scaling.scheduled(time.time()) if route.scaling else 0
        answers = await peers.ask(self._session, route, self._gateway) if scheduled else {}
        alive = {name: each.load for name, each in answers.items() if each.load is not None}
        self.holds_schedule = bool(scheduled) and all(self._gateway < name for name in alive)
        targets = signal.Targets(
            service.target_qps or route.target_qps or 1,
            demand.full_rate(route, service),
            route.scaling.target_concurrency if route.scaling else None,
            None if self.problem else service.chosen,
            service.upscale_delay_seconds,
        )
        floor = min(scheduled, targets.max_replicas) if self.holds_schedule else 0
        count = self.signal.step(sample, targets, floor, sum(alive.values()))
        if service.endpoint is None:
            self.problem = "the controller gives no endpoint"
            return
        for number in range(count):  # A burst would make the count of each minute waver.
            events.spawn(self._send(service, delay=number * _TICK_SECONDS / count))
        if not count and time.monotonic() > self._tried_at + _PROBE_SECONDS:
            events.spawn(self._probe(service))

    async def _send(self, service: Service, delay: float) -> None:
        assert service.endpoint
        await asyncio.sleep(delay)
        self._tried_at, url = time.monotonic(), service.endpoint.url
        try:
            async with self._session.get(url.rstrip("/") + PATH, allow_redirects=False) as response:
                self.problem, self._unanswered_since = "", None
                with contextlib.suppress(aiohttp.ClientError):
                    await response.content.read(1 << 16)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            self.problem = f"the endpoint at {url} takes no connection"
            self.signal.undelivered()
        except aiohttp.ClientError:
            self._note_no_answer(service, url)

    def _note_no_answer(self, service: Service, url: str) -> None:
        """A load balancer counts a request even if it then keeps it waiting for a replica."""
        now = time.monotonic()
        self._unanswered_since = (self._unanswered_since or now) if service.replicas else now
        is_stuck = now - self._unanswered_since > signal.WINDOW_SECONDS
        self.problem = f"the endpoint at {url} answers no request" if is_stuck else ""

    async def _probe(self, service: Service) -> None:
        assert service.endpoint
        self._tried_at = time.monotonic()
        fault = await reach.fault(service.endpoint)
        self.problem = fault and f"the endpoint at {service.endpoint.url} takes no connection"
        self._unanswered_since = None
