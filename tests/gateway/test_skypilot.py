"""A real Envoy in front of real SkyPilot."""

import contextlib
import threading

import pytest

from pulumi_skyserve.gateway.records import Settings
from tests.support import wait_until

pytestmark = pytest.mark.lab


@contextlib.contextmanager
def observed(front, token):
    """Ask about a route throughout a block, as a rollout does. Yields what was seen."""
    seen, stop = [], threading.Event()

    def loop():
        while not stop.wait(2):
            seen.append(front.observe(token))

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield seen
    finally:
        stop.set()
        thread.join()


@pytest.mark.wide
@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_holds_updates_and_an_outage_fail_no_request(lab, front, service, transport):
    controller = lab.address(transport)
    chat = service(f"gw-{transport}", controller=controller, secrets={"API_KEY": "first-key"})
    try:
        if transport == "http":
            front.configure(Settings(credentials={controller: "sky_not-a-token"}))
            front.put_route(chat.route("chat"))
            wait_until(lambda: "401" in front.observe(chat.name).problem)
            # The server hides the task from this account, so the gateway can't read its secret.
            front.configure(Settings(credentials={controller: lab.service_account("gateway")[1]}))
        route = chat.route("chat", backend_key="API_KEY", wait_seconds=0)
        front.put_route(route, {1: "first-key"})
        wait_until(lambda: front.serves("chat"))

        with front.traffic("chat") as labels, observed(front, chat.name) as seen:
            front.put_route(route, {2: "second-key"})
            check = {"command": ["sh", "-c", "sleep 5; exit 1"]}
            with pytest.raises(Exception, match="Rolled back"):
                chat.up("bad", secrets={"API_KEY": "second-key"}, checks=[check])
            assert any(each.version == 2 for each in seen)
            assert "bad" not in labels

            front.put_route(route, {4: "second-key"})
            chat.up("second", checks=[])
            chat.up("second", replicas=2)
            wait_until(lambda: front.observe(chat.name).routed == {5: 2})
        assert labels[-1] == "second"

        with front.traffic("chat"), lab.stopped(transport):
            wait_until(lambda: front.observe(chat.name).problem)
    finally:
        chat.engine.destroy()
    wait_until(lambda: "no longer" in front.observe(chat.name).problem)
    assert front.ask("chat").status_code == 503
