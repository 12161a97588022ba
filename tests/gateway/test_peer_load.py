"""One gateway asks another for a route's load. The agent's parts run here, with a real Envoy."""

import asyncio
import dataclasses

import pytest

from pulumi_skyserve.gateway import launcher, records
from pulumi_skyserve.gateway.agent import peers
from pulumi_skyserve.gateway.agent.routing import Routing
from pulumi_skyserve.gateway.envoy.vocabulary import LOAD_PATH
from pulumi_skyserve.model.gateway import Route, ServiceRoute
from tests.gateway.helpers import KEY

pytestmark = pytest.mark.slow


def test_only_the_token_of_a_route_with_peers_gets_its_load_and_nothing_else(front):
    alone = ServiceRoute("owner", "alone", "local", "alone", "h", Route("alone"))
    chat = dataclasses.replace(alone, token="secret", service="chat", peers=(("b", "http://b"),))
    launcher.stop(front.folder)
    loads = {}

    def get(token, path=LOAD_PATH, method="GET"):
        return front.client(None).request(method, path, headers={"x-api-key": token})

    def ask():
        assert get("secret").status_code == 503
        loads.update(secret=2.5, alone=1)
        assert get("secret").json() == {"load": 2.5}
        assert get(KEY).status_code == 404
        refused = [get("alone"), get("s" * 100), get("secret", method="POST")]
        refused += [get("secret", path) for path in ("/v1/models", "/models/alone/")]
        assert {each.json()["error"]["code"] for each in refused} == {"invalid_api_key"}

    async def be_the_agent():
        routing = Routing(front.folder)
        await routing.discovery.serve(front.folder.discovery_socket, [peers.answering(loads.copy)])
        routing.envoy.start()
        for route in (alone, chat):
            await routing.change(lambda stored, r=route: records.with_route(stored, r, {}, False))
        await asyncio.to_thread(ask)

    asyncio.run(be_the_agent())
    front.folder.discovery_socket.unlink(missing_ok=True)
    assert get("secret").status_code == 503
    assert front.http.get("/v1/models").is_success
    lines = front.log(lambda found: any(each["status"] == 200 for each in found))
    assert sorted(each["status"] for each in lines) == [200, *[401] * 5, 404]
