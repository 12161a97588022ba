"""A gateway whose processes are killed, whose controller is down, or whose settings are bad."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from pulumi_skyserve.client.errors import RefusedError, UnreachableError
from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway import protocol
from pulumi_skyserve.gateway.errors import GoneError
from pulumi_skyserve.gateway.records import Listen, Settings
from tests.gateway.helpers import OWNER, Authority, Front
from tests.support import machine, wait_until

pytestmark = pytest.mark.slow


def test_the_agent_and_the_controller_can_die_under_traffic(home, front, service):
    chat = service("chat")
    front.put_route(chat.route())
    before = front.pids()
    with front.traffic("chat"), front.open_stream(chat):
        launcher.stop(home, stop_replicas=False)
        machine.kill(before["agent"])
        seen = front.observe("chat")
        assert "is not running" in seen.problem
        assert seen.routed == {1: 1}
        after = front.pids()
        assert after["agent"] != before["agent"]
        assert after["envoy"] == before["envoy"]

        machine.kill(after["supervisor"], after["agent"])
        assert front.serves("chat")
        front.add_key("late")
        assert front.pids()["envoy"] == before["envoy"]

    machine.kill(before["envoy"])  # It is not this agent's child, and the controller is still down.
    wait_until(lambda: front.serves("chat"))
    machine.kill(front.pids()["envoy"])
    wait_until(lambda: front.serves("chat"))


def test_rejected_settings_change_nothing_and_the_last_good_ones_survive(home, gateways, service):
    authority = Authority()
    front, chat = Front(home, authority.settings(), authority.context), service("chat")
    front.put_route(chat.route())
    good = front.describe().settings
    with front.traffic("chat"), socket.create_server(("127.0.0.1", 0)) as taken:
        mismatched = Settings(
            certificate=authority.certificate, private_key=Authority().private_key
        )
        with pytest.raises(RefusedError, match=r"Envoy rejected.*(?i:key)"):
            front.configure(mismatched)
        with pytest.raises(RefusedError, match="already in use"):
            front.configure(authority.settings(listen=Listen(*taken.getsockname())))

    machine.kill(*front.pids().values())
    assert front.describe().problem == "it is not running"
    assert not any(front.pids().values())
    front.observe("chat")
    assert front.describe().settings == good
    assert front.serves("chat")

    renewed = Authority()
    with front.open_stream(chat):
        front.configure(renewed.settings())
        front.verify = renewed.context
        assert front.client().get("/v1/models").is_success
        front.configure(renewed.settings(listen=Listen("127.0.0.2", 0)))
        socket.create_connection(("127.0.0.2", front.listen.port)).close()
        assert front.configure(renewed.settings()).settings.listen == front.listen
        assert front.client().get("/v1/models").is_success


def test_a_create_that_fails_leaves_nothing(home, gateways):
    taken = socket.create_server(("127.0.0.1", 0))
    with taken, pytest.raises(RefusedError, match="already in use"):
        Front(home, Settings(Listen(*taken.getsockname())))
    assert not list(home.gateways.iterdir())


def test_after_a_reboot_no_local_port_is_trusted(home, front, service):
    chat = service("chat")
    front.put_route(chat.route())
    launcher.stop(home, stop_replicas=False)
    machine.kill(*front.pids().values())
    remembered = json.loads(front.folder.replicas.read_text())
    front.folder.replicas.write_text(json.dumps(remembered | {"booted_at": 1}))
    assert front.observe("chat").routed == {}
    launcher.ensure_running(home)
    wait_until(lambda: front.serves("chat"))


def test_a_replica_behind_an_ingress_gets_its_host_and_path(home, front, service):
    chat = service("chat")
    front.put_route(chat.route())
    launcher.stop(home, stop_replicas=False)
    machine.kill(*front.pids().values())
    remembered = json.loads(front.folder.replicas.read_text())
    [known] = remembered["services"].values()
    known["replicas"][0]["url"] = "http://ingress.test/skypilot/chat-1/"
    front.folder.replicas.write_text(json.dumps(remembered))
    assert front.observe("chat").routed == {1: 1}
    got = front.http.get("/models/chat/a?b").json()
    assert (got["headers"]["host"], got["path"]) == ("ingress.test", "/skypilot/chat-1/a?b")

    machine.kill(got["pid"], front.pids()["agent"])
    [fault] = front.observe("chat").unreachable.values()
    assert fault == "replica 1 at http://ingress.test/skypilot/chat-1/: Connection refused"


def test_the_verbs(home, front, service, monkeypatch, tmp_path):
    chat = service("chat")
    front.put_route(chat.route())
    [shown] = machine.command_json("gateway", "status")
    assert (shown["serving"], shown["routes"][0]["replicas"]) == (True, {"1": 1})
    assert "1 of version 1" in machine.command("gateway", "status", "front").stdout
    assert "Name one of" in machine.command("gateway", "stop", "back", check=False).stderr

    run = [sys.executable, "-m", "pulumi_skyserve", "gateway", "run"]
    with subprocess.Popen(run) as foreground:
        try:
            with front.traffic("chat"):
                wait_until(lambda: front.pids()["supervisor"] == foreground.pid)
                machine.kill(front.pids()["agent"])
                assert front.observe("chat").live
                assert "already runs" in machine.command("gateway", "run", check=False).stderr
            running = front.pids().values()
        finally:
            os.kill(foreground.pid, signal.SIGTERM)
    assert foreground.returncode == 0
    assert not any(map(machine.alive, running))
    assert "doesn't serve: it is not running" in machine.command("gateway", "status").stdout

    front.remove_key("tests")  # A removal holds, and starts nothing.
    assert not any(front.pids().values())
    front.add_key("other")
    assert front.ask("chat").status_code == 401
    machine.command("gateway", "stop")
    assert not any(front.pids().values())

    stored = json.loads(front.folder.store.read_text())
    front.folder.store.write_text(json.dumps(stored | {"format_version": 99}))
    with pytest.raises(SkyServeError, match="a newer pulumi-skyserve"):
        front.describe()
    machine.command("gateway", "stop", "--purge")
    with pytest.raises(GoneError):
        front.call(protocol.Delete(OWNER, "org/tests/dev/"))
    monkeypatch.setenv("SKYSERVE_HOME", str(tmp_path / "another"))
    with pytest.raises(UnreachableError, match="another machine or with another SKYSERVE_HOME"):
        front.describe()
