"""How a real Envoy follows services: updates, holds, switches, priorities and autoscaling."""

import dataclasses
import threading

import pytest

from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway.agent import load
from tests.gateway.helpers import KEY, Authority
from tests.support import machine, wait_until

pytestmark = pytest.mark.slow


def test_a_held_version_gets_nothing(front, service):
    chat = service("chat")
    front.put_route(chat.route())
    gate = chat.flags / "checked"
    check = {
        "command": [
            "sh",
            "-c",
            'touch "$0.began"; until [ -e "$0" ]; do sleep 0.1; done',
            str(gate),
        ]
    }
    update = threading.Thread(target=chat.up, args=["second"], kwargs={"checks": [check]})
    update.start()
    try:
        wait_until(gate.with_suffix(".began").exists)
        held = front.observe("chat")
        assert (held.version, held.routed) == (2, {1: 1})
        assert set(front.labels("chat", 30)) == {"chat"}
    finally:
        gate.touch()
        update.join()
    assert front.observe("chat").routed == {3: 1}
    assert set(front.labels("chat", 5)) == {"second"}


@pytest.mark.parametrize("mode", ["rolling", pytest.param("blue_green", marks=pytest.mark.wide)])
def test_an_update_fails_no_request_and_cuts_no_stream(front, service, mode):
    chat = service("chat", secrets={"API_KEY": "first-key"}, update_mode=mode)
    front.put_route(chat.route(backend_key="API_KEY"), {1: "first-key", 2: "second-key"})
    old = front.ask("chat").json()["pid"]
    with front.traffic("chat") as labels, front.open_stream(chat):
        chat.up("second", secrets={"API_KEY": "second-key"})
        wait_until(lambda: front.observe("chat").open_requests.get(1) == 1)
        chat.up("second", replicas=2)
        assert front.observe("chat").routed == {3: 2}
    assert labels[-1] == "second"
    wait_until(lambda: not machine.alive(old))


def test_each_version_gets_its_own_backend_key(front, service):
    chat = service("chat", secrets={"API_KEY": "first %REQ(x)% key"})
    front.put_route(chat.route(backend_key="API_KEY"), {1: "first %REQ(x)% key"})
    front.put_route(chat.route(backend_key="API_KEY"), {2: "a key that was never sent"})
    assert front.labels("chat", 1) == ["chat"]

    chat.up("second", secrets={"API_KEY": "second-key"})  # Nobody tells the gateway.
    assert front.observe("chat").routed == {2: 1}
    assert front.labels("chat", 1) == ["second"]
    assert "first" not in str(front.folder.load().routes["chat"].backend_keys)
    with pytest.raises(SkyServeError, match="API_KEY has a line break"):
        front.put_route(chat.route(backend_key="API_KEY"), {3: "key\n"})


def test_a_switch_moves_the_traffic_and_lets_requests_end(front, service):
    old, new = service("old", secrets={"API_KEY": "old-key"}), service("new")
    front.put_route(old.route("chat"), {1: "old-key"})
    front.add_key("other", models=("other",))
    with front.traffic("chat") as labels:
        front.put_route(new.route("chat"), standby=True)
        waiting = front.observe("new")
        assert (waiting.ready, waiting.routed, waiting.unreachable) == ({1: 1}, {}, {})
        assert not new.trace()
        with front.open_stream(old, "chat"):
            front.switch("new", away_from=["old"])
            assert set(front.labels("chat", 10)) == {"new"}
            wait_until(lambda: front.observe("old").open_requests == {1: 1})
        wait_until(lambda: not front.observe("old").open_requests)
        assert front.remove_route("old") == []
        old.engine.destroy()
    assert (labels[0], labels[-1]) == ("old", "new")
    assert "old-key" not in str(new.trace())

    front.put_route(new.route("chat", token="takeover"), standby=True)
    assert front.remove_route("new") == []
    assert "new" not in [each.route.token for each in front.describe().routes]
    assert front.serves("chat")
    assert front.remove_route("takeover") == ["tests"]
    assert front.ask("chat").status_code == 404


def test_a_later_service_of_the_same_name_gets_nothing(front, service):
    chat = service("chat")
    front.put_route(chat.route(wait_seconds=0))
    chat.engine.destroy()
    chat.up("stranger")
    assert "no longer on local" in front.observe("chat").problem
    assert front.ask("chat").status_code == 503
    assert not chat.trace()


def test_the_loss_of_the_first_priority_fails_over(home, front, service):
    first, big, small = service("first", replicas=2), service("big"), service("small")
    front.put_route(first.route("chat", priority=3))
    front.put_route(big.route("chat", priority=70, weight=3))
    front.put_route(small.route("chat", priority=70))
    replies = [front.ask("chat").json() for _ in range(40)]
    assert {each["label"] for each in replies} == {"first"}

    launcher.stop(home, stop_replicas=False)  # So that Envoy has to find out by itself.
    one, other = {each["pid"] for each in replies}
    machine.kill(one)
    assert set(front.labels("chat", 40)) == {"first"}
    machine.kill(other)
    labels = front.labels("chat", 200)
    assert set(labels) == {"big", "small"}
    assert 2 < labels.count("big") / labels.count("small") < 4.5

    launcher.ensure_running(home)
    wait_until(lambda: front.labels("chat", 10) == ["first"] * 10)


def test_via_the_endpoint_with_its_own_certificate(front, service, tmp_path):
    authority = Authority()
    chat = service("chat", tls=authority.write(tmp_path), secrets={"API_KEY": "backend"})
    route = chat.route(via="endpoint", certificate=authority.certificate)
    front.put_route(route, {1: "backend"})
    assert "x-forwarded-for" in front.ask("chat").json()["headers"]
    with front.open_stream(chat):
        seen = front.observe("chat")
        assert (seen.routed, seen.open_requests, seen.unreachable) == ({1: 1}, {0: 1}, {})

    had = len(chat.trace())
    for certificate in (Authority().certificate, ""):
        front.put_route(dataclasses.replace(route, certificate=certificate))
        assert front.ask("chat").status_code == 503
    assert len(chat.trace()) == had


def test_a_task_that_scales_on_requests_still_does(front, service):
    policy = {"min_replicas": 0, "max_replicas": 2, "target_qps_per_replica": 0.5}
    chat = service("chat", replica_policy=policy | {"upscale_delay_seconds": 0})
    front.put_route(chat.route(backend_key="API_KEY", wait_seconds=0), {1: "backend-key"})
    assert not chat.live().target
    wait_until(lambda: front.serves("chat"))
    wait_until(lambda: front.serves("chat") and chat.live().ready_count == 2, timeout=120)
    cheap = [headers for _, path, headers in chat.trace() if path == load.PATH]
    assert cheap
    assert KEY not in str(cheap)
    assert "backend-key" not in str(cheap)
