"""Answers another gateway that asks for a route's load. Envoy has checked its token."""

from aiohttp import web

from pulumi_skyserve.gateway.agent.routing import Routing
from pulumi_skyserve.gateway.envoy.vocabulary import LOAD_PATH
from pulumi_skyserve.model.gateway import key_digest


def route(routing: Routing) -> web.RouteDef:
    async def answer(request: web.Request) -> web.Response:
        for token, load in routing.loads.items():
            if key_digest(token) == request.match_info["digest"]:
                return web.json_response({"load": load})
        return web.Response(status=503)

    return web.get(LOAD_PATH + "/{digest}", answer)
