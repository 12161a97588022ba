"""A service's gateways tell each other their load, so that only one adds what a schedule needs."""

import asyncio
import dataclasses
from collections.abc import Callable, Mapping
from typing import Annotated

import aiohttp
import msgspec
from aiohttp import web

from pulumi_skyserve.gateway.envoy.vocabulary import LOAD_PATH
from pulumi_skyserve.model.gateway import ServiceRoute, key_digest

_TIMEOUT = aiohttp.ClientTimeout(total=1.5)


class _Reply(msgspec.Struct):
    load: Annotated[float, msgspec.Meta(ge=0)]


@dataclasses.dataclass(frozen=True)
class Answer:
    #: None unless that gateway's own signal is getting through.
    load: float | None = None
    #: Why no gateway with this route was reached, if none was.
    fault: str = ""


def answering(loads: Callable[[], Mapping[str, float]]) -> web.RouteDef:
    """`loads` gives each route's, by its token. Envoy has checked the token of whoever asks."""

    async def answer(request: web.Request) -> web.Response:
        for token, load in loads().items():
            if key_digest(token) == request.match_info["digest"]:
                return web.json_response({"load": load})
        return web.Response(status=503)

    return web.get(LOAD_PATH + "/{digest}", answer)


async def ask(session: aiohttp.ClientSession, route: ServiceRoute, me: str) -> dict[str, Answer]:
    """The answer of each other gateway, by its name."""
    others = {name: url for name, url in route.peers if name != me}
    answers = await asyncio.gather(*(_ask(session, url, route.token) for url in others.values()))
    return dict(zip(others, answers, strict=True))


async def faults(route: ServiceRoute, me: str) -> dict[str, str]:
    """As `RouteStatus.unreachable_peers`."""
    async with aiohttp.ClientSession() as session:
        answers = await ask(session, route, me)
    return {name: each.fault for name, each in answers.items() if each.fault}


async def _ask(session: aiohttp.ClientSession, url: str, token: str) -> Answer:
    """The certificate is for the name that clients use, so it isn't checked. Nothing is secret."""
    try:
        async with session.get(
            url + LOAD_PATH,
            headers={"x-api-key": token},
            timeout=_TIMEOUT,
            ssl=False,
            allow_redirects=False,
        ) as response:
            if response.status == 503:
                return Answer()
            return Answer(msgspec.json.decode(await response.content.read(1024), type=_Reply).load)
    except (aiohttp.ClientError, asyncio.TimeoutError):
        return Answer(fault=f"nothing answers at {url}")
    except msgspec.DecodeError:
        return Answer(fault=f"what answers at {url} doesn't have this route")
