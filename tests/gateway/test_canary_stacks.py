"""Canaries, and checks through the gateway, under the real CLI: locally and on SkyPilot."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from pulumi_skyserve.home import Home
from tests.gateway import helpers
from tests.gateway.canaries import LENIENT, Clients, Team
from tests.gateway.namespace import Namespace
from tests.lab import sshd
from tests.native.helpers import NATIVE
from tests.stacks import scenarios
from tests.support import machine, wait_until

pytestmark = pytest.mark.usefixtures("gateways")
slow, wide, in_lab = pytest.mark.slow, pytest.mark.wide, pytest.mark.lab


def on(*transports, in_ci=""):
    marks = {each: [slow if each == "local" else in_lab] for each in transports}
    marks |= {each: [*marks[each], wide] for each in transports if each != in_ci}
    cases = [pytest.param(each, marks=marks[each]) for each in transports]
    return pytest.mark.parametrize("controller", cases, indirect=True)


@pytest.fixture
def controller(request):
    if request.param == "local":
        return "local"
    return request.getfixturevalue("lab").address(request.param)


@pytest.fixture
def sshd_port(lab, stack, tmp_path):
    """The port of an sshd whose machine has the package, and reaches the lab's replicas."""

    def listens():
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
            return True

    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    home, folder = Home(tmp_path / "far" / "skyserve"), tmp_path / "ssh"
    home.root.parent.mkdir()
    stack.env["PATH"] = f"{sshd.write_client(folder, port)}{os.pathsep}{os.environ['PATH']}"
    env = {"HOME": str(home.root.parent), "SKYSERVE_HOME": str(home.root)}
    env["PATH"] = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    command = sshd.write_server(folder, port, lab.ports, env)
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        wait_until(listens)
        yield port
        server.terminate()
    helpers.purge_all(home)


@on("local", "http", "grpc", in_ci="grpc")
def test_real_traffic_stops_bad_versions_and_lets_a_good_one_out(stack, controller):
    team = Team(stack, {}, controller=controller, canary=LENIENT)
    assert "canary" not in team.up("first").replace("canary: {", "")

    with Clients(team.client) as clients:
        old = clients.next(20)
        text = team.up("failing", ok=False, envs={"FAILING": "0.5"})
        assert "fails more requests" in text and "Rolled back" in text, text
        assert "50% of the requests go to 1 new replica, for at most 30 min" in text, text
        print(f"{clients.counts[500]} requests failed")
        assert 0 < clients.counts[500] < 50
        assert clients.counts.keys() <= {"first", "failing", 500}
        assert clients.next(40) == old

    with Clients(team.client) as clients:
        text = team.up("slow", ok=False, envs={"DELAY": "1"})
        assert "is slower than the live version" in text and "Rolled back" in text, text
        assert clients.next(40) == old

        text = team.up("good")
        assert "the canary passed" in text, text
        assert {label for label, _ in clients.next(40)} == {"good"}
    assert clients.counts.keys() == {"first", "slow", "good"}

    text = team.up("unasked", ok=False, canary={"max_seconds": 3})
    assert "reached no verdict" in text and "Rolled back" in text, text
    assert team.labels() == {"good"}

    arguments = [team.made["name"], "--controller", controller, "--json"]
    newest, first = json.loads(scenarios.command(stack, "history", *arguments).stdout)
    assert newest["canary"]["passed"] and newest["canary"]["canary"]["requests"] >= 20
    assert first["canary"] is None
    stack.destroy()


@slow
@wide
def test_the_plugin_runs_a_canary_with_every_default(stack):
    stack.module = NATIVE
    team = Team(stack, {}, controller="local", canary={}, replicas=3)
    team.up("first")
    with Clients(team.client) as clients:
        assert "fails more requests" in team.up("failing", ok=False, envs={"FAILING": "0.5"})
    assert 0 < clients.counts[500] < 50
    with Clients(team.client) as clients:
        assert "the canary passed" in team.up("good")
    assert clients.counts.keys() == {"first", "good"}
    stack.destroy()


@on("local", "grpc")
def test_a_killed_runs_share_lapses_and_its_version_still_needs_a_canary(stack, controller):
    team = Team(stack, {}, controller=controller)
    team.up("first")
    team.declare("second", canary=LENIENT | {"max_error_increase": 0.0001})

    with Clients(team.client) as clients:
        with stack.start("up", "--yes", "--skip-preview") as run:
            wait_until(lambda: clients.counts["second"] > 10, timeout=200)
            children = psutil.Process(run.pid).children(recursive=True)
            machine.kill(run.pid, *(each.pid for each in children))
        killed = time.monotonic()
        wait_until(lambda: len(clients.next(60)) == 1, timeout=30)
        print(f"the share had lapsed after {time.monotonic() - killed:.0f} s")
        assert {label for label, _ in clients.next(60)} == {"first"}
    assert clients.counts.keys() == {"first", "second"}

    stack.run("cancel", "--yes")
    text = team.up("second", ok=False, canary={"max_seconds": 2})
    assert "reached no verdict" in text and "Rolled back" in text, text
    assert team.labels() == {"first"}
    stack.destroy()


@pytest.mark.parametrize(
    ("controller", "host"),
    [
        pytest.param("local", "local", marks=slow),
        pytest.param("http", "ssh", marks=[in_lab, wide]),
    ],
    indirect=["controller"],
)
def test_a_run_that_cannot_reach_replicas_stops_a_bad_version_before_traffic(
    stack, tmp_path, request, controller, host
):
    lab = request.getfixturevalue("lab") if host == "ssh" else None
    ports = [lab.port("http"), request.getfixturevalue("sshd_port")] if lab else []
    gateway = {"host": f"ssh://{sshd.HOST}"} if lab else {}
    fetch = "import os, urllib.request as r; [r.urlopen(os.environ[f'SKYSERVE_{n}_URL']) for n in "
    checks = [
        {"path": "/", "same_as_live": ["path"]},
        {"command": ["python", "-c", f"{fetch}('NEW', 'LIVE')]"]},
    ]
    team = Team(stack, gateway, controller=controller)
    team.up("first")

    with (
        Namespace() as namespace,
        namespace.forwarding(ports),
        team.inside(namespace, tmp_path),
        Clients(team.client, count=1) as clients,
    ):
        text = team.up("bad", ok=False, envs={"FAILING": "1"}, checks=checks)
        assert "reaching the replicas through the gateway" in text, text
        assert "failed a check" in text and "it got no traffic" in text, text
        assert clients.counts.keys() == {"first"}

        text = team.up("good", checks=checks, canary=LENIENT)
        assert text.count("passed in") >= 2 and "the canary passed" in text, text
        assert {label for label, _ in clients.next(10)} == {"good"}
        wait_until(lambda: not namespace.pids())
    assert clients.counts.keys() == {"first", "good"}
    stack.destroy()
