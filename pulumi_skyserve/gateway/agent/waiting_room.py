"""Holds the requests of a model that has no replica.

The agent is then that model's one endpoint. So a single update moves the traffic between it and
the replicas, and no request can fall in between. It passes nothing on: Envoy keeps each request,
and sends it again when the agent's answer says so.
"""

import asyncio
import contextlib
import http
import time
from pathlib import Path

from pulumi_skyserve import events
from pulumi_skyserve.gateway.agent import waiting
from pulumi_skyserve.gateway.agent.waiting import Rules, Ticket
from pulumi_skyserve.gateway.envoy import refusals
from pulumi_skyserve.gateway.envoy.discovery import Discovery
from pulumi_skyserve.gateway.envoy.refusals import Refusal
from pulumi_skyserve.gateway.envoy.vocabulary import RETRY_HEADER

#: Once a model has a replica, its requests wait at most this long for Envoy to take that in.
_CONFIRM_SECONDS = 5
_BLOCK_BYTES = 1 << 16


class WaitingRoom:
    def __init__(self, discovery: Discovery) -> None:
        self._discovery, self._rules = discovery, Rules()
        self._tickets: set[Ticket] = set()
        self._changed = asyncio.Event()

    async def serve(self, socket: Path) -> None:
        await asyncio.start_unix_server(self._answer, socket, backlog=waiting.MOST_REQUESTS)

    def follow(self, rules: Rules) -> None:
        if rules != self._rules:
            self._rules = rules
            self._changed.set()
            self._changed = asyncio.Event()

    def count(self, cluster: str) -> int:
        return sum(each.cluster == cluster for each in self._tickets)

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Only the first line matters. Envoy closes once it has an answer, or its client leaves."""
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, EOFError):
            _, path, _ = (await reader.readuntil(b"\n")).decode().split()
            replying = events.spawn(self._reply(Ticket.parse(path), writer))
            try:
                while await reader.read(_BLOCK_BYTES):
                    pass
            finally:
                replying.cancel()

    async def _reply(self, ticket: Ticket, writer: asyncio.StreamWriter) -> None:
        if refusal := await self._wait(ticket):
            writer.write(_response(refusal, {}))
        else:  # A client gets this only if the request has used up its retries.
            await self._discovery.settled(_CONFIRM_SECONDS)
            writer.write(_response(refusals.NO_ANSWER, {RETRY_HEADER: "0"}))

    async def _wait(self, ticket: Ticket) -> Refusal | None:
        began = time.monotonic()
        try:
            while left := self._rules.seconds_left(ticket, time.monotonic() - began):
                if isinstance(left, Refusal):
                    return left
                if ticket not in self._tickets and not waiting.has_room(self._tickets, ticket):
                    return refusals.NO_ROOM
                self._tickets.add(ticket)
                await events.wait(self._changed, left)
            return None
        finally:
            self._tickets.discard(ticket)


def _response(refusal: Refusal, extra: dict[str, str]) -> bytes:
    headers = refusal.headers | extra | {"content-length": len(refusal.body), "connection": "close"}
    lines = [f"HTTP/1.1 {refusal.status} {http.HTTPStatus(refusal.status).phrase}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", refusal.body]).encode()
