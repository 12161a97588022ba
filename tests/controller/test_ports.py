"""Replicas on one machine's ports: none is ever mistaken for another."""

import asyncio
import os
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.controller.process import free_ports, port_listeners
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.traffic import listening
from tests.support import RUN, machine, traffic, wait_until
from tests.support.engine import QUICK, Engine

PROGRAM = shlex.join([sys.executable, "-I", "-S", str(Path(__file__).with_name("program.py"))])
BASE = {"ports": 8080, "settle_seconds": 0}
SHARING = r"(?s)needs port {}, where replica 1 of .*\$SKYSERVE_PORT"


def free_port():
    """One that neither the kernel nor a controller gives out."""
    with free_ports.bind_any(range(2000, 8000)) as listener:
        return listener.getsockname()[1]


def hidden(port):
    """A port that can't be read from the script, as one in a program's code can't."""
    return f"$((0x{port:x}))"


def labels(made):
    return [traffic.get(row["endpoint"])["label"] for row in made["replica_info"]]


def test_skypilots_own_example_runs_twice_and_its_log_shows_the_rewrite(engine, local):
    made = engine.up(**BASE, run="python3 -m http.server 8080 --bind 127.0.0.1", replicas=2)

    port = made["replica_info"][0]["endpoint"].rpartition(":")[2]
    log = "".join(local.logs(local.find(made["name"], "service"), "replica", 1))
    assert f"port 8080 rewritten to {port}: python3 -m http.server {port}" in log


@pytest.mark.parametrize(
    ("run", "envs", "said"),
    [
        ('port="$PORT"', {"PORT": 8080, "LABEL": 8080}, "8080"),
        ("port='$APP_PORT'", {"APP_PORT": 8080, "LABEL": "x"}, "x"),
        ("8080", {"BARE": "port", "LABEL": "x"}, "x"),
        ("8080", {}, "8080"),
        ("--max-batch 8080", {}, "8080"),
        ("say=$N", {"N": 8080}, "8080"),
    ],
    ids=[
        "in a variable",
        "read by the program",
        "bare",
        "no port",
        "a flag",
        "a variable, no port",
    ],
)
def test_two_replicas_serve_and_no_other_number_changes(engine, run, envs, said):
    made = engine.up(**BASE, run=f"{PROGRAM} {run}", envs=envs, replicas=2)

    assert labels(made) == [said, said]


def test_a_guess_that_crashes_the_server_is_taken_back_even_under_checks(engine):
    program = BASE | {"checks": [{"command": ["true"]}], "envs": {"LABEL": "old"}}
    engine.up(**program, run=PROGRAM)

    made = engine.up(**program, run=f"n=8080; [ $n = $((0x1f90)) ] && {PROGRAM} $n")

    assert labels(made) == ["8080"]


def test_one_replica_may_bind_the_declared_port_and_a_second_is_told_why_not(engine):
    port = free_port()
    program = QUICK | {"run": f"SKYSERVE_PORT=$FIXED {RUN}", "envs": {"FIXED": port}, "ports": port}

    made = engine.up(**program)
    assert made["replica_info"][0]["endpoint"] == f"http://127.0.0.1:{port}"
    with pytest.raises(SkyServeError, match=r"port in \$SKYSERVE_PORT"):
        engine.up(**program, replicas=2)
    assert traffic.get(made["endpoint"])["replica"] == 1


def test_a_stranger_on_the_declared_port_is_never_served(engine):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        port = stranger.getsockname()[1]
        made = engine.up(**QUICK | {"ports": port}, envs={"BOOT": 0.5})
    assert not made["replica_info"][0]["endpoint"].endswith(f":{port}")


def test_a_stranger_on_a_replicas_own_port_is_never_probed(engine, local):
    name = engine.up(**BASE, run="sleep 600", setup="sleep 0.3", wait=False)["name"]
    row = wait_until(lambda: local.find(name, "service").replicas)[0]

    with socket.create_server(("127.0.0.1", int(row.endpoint.rpartition(":")[2]))) as stranger:
        wait_until(lambda: "not this replica's" in local.find(name, "service").replicas[0].detail)
        stranger.setblocking(False)
        with pytest.raises(BlockingIOError):
            stranger.accept()


def test_the_balancer_alone_sends_nothing_to_a_dead_replicas_port(engine, home):
    made = engine.up(**QUICK, replicas=2)
    pids, daemon = traffic.pids(made["replica_info"]), launcher.describe(home).pid
    port = int(made["replica_info"][0]["endpoint"].rpartition(":")[2])
    os.kill(daemon, signal.SIGSTOP)
    try:
        machine.kill(pids[1])
        with socket.create_server(("127.0.0.1", port)) as stranger:
            assert {traffic.get(made["endpoint"])["pid"] for _ in range(4)} == {pids[2]}
            with stranger.accept()[0] as tried:
                assert tried.recv(1) == b""
    finally:
        os.kill(daemon, signal.SIGCONT)


@pytest.mark.parametrize(
    ("spelling", "more"),
    [(str, ""), (hidden, ""), (hidden, "2>/dev/null"), (hidden, "reuse=1")],
    ids=["spelled out", "hidden", "hidden and silent", "hidden and shared"],
)
def test_a_new_version_never_passes_through_the_old_ones_second_server(engine, spelling, more):
    port = free_port()
    run = f"{PROGRAM} port={spelling(port)} {more} &\n{PROGRAM} ask={spelling(port)} 2>/dev/null"
    made = engine.up(**BASE, run=run, envs={"LABEL": "v1"})

    with pytest.raises(SkyServeError, match=SHARING.format(port)):
        engine.up(**BASE, run=run + " edited=1", envs={"LABEL": "v2"})

    assert traffic.get(made["endpoint"])["label"] == "v1"


def test_nor_does_another_service_and_making_room_is_the_way_out(engine):
    port = free_port()
    program = BASE | {"run": f"{PROGRAM} port={port} &\n{PROGRAM} ask={port} 2>/dev/null"}
    made = engine.up(**program, envs={"LABEL": "v1"})

    with pytest.raises(SkyServeError, match=SHARING.format(port)):
        Engine().up(**program, name="other", envs={"LABEL": "other"})
    engine.up(**program, envs={"LABEL": "v2"}, max_unavailable=1)

    assert traffic.get(made["endpoint"])["label"] == "v2"


def test_second_servers_on_ports_of_their_own_roll_out(engine):
    port = f"$(({free_port()} + SKYPILOT_SERVE_REPLICA_ID))"
    run = f"{PROGRAM} port={port} &\n{PROGRAM} ask={port} 2>/dev/null"

    for label in ("v1", "v2"):
        made = engine.up(**BASE, run=run, envs={"LABEL": label}, replicas=2)

    assert labels(made) == ["v2", "v2"]


@pytest.mark.parametrize("service", ["the same", "another"])
def test_a_port_that_two_can_bind_gives_no_request_to_the_newcomer(engine, service):
    port = free_port()
    program = BASE | {"ports": port, "run": f"{PROGRAM} port={hidden(port)} reuse=1"}
    made = engine.up(**program, envs={"LABEL": "v1"})
    second = engine if service == "the same" else Engine()

    refusal = pytest.raises(SkyServeError, match=SHARING.format(port))
    with traffic.Traffic(made["endpoint"], streams=False, pause=0) as load, refusal:
        second.up(**program, envs={"LABEL": "v2"})

    assert (set(load.labels), load.failures) == ({"v1"}, [])


def test_a_replica_that_listens_anew_keeps_its_traffic(engine):
    made = engine.up(**QUICK | {"run": f"while true; do ({RUN}); done"})
    first = traffic.get(made["endpoint"])["pid"]
    machine.kill(first)

    def answer():
        reply = httpx.get(made["endpoint"], trust_env=False, timeout=30)
        return reply.is_success and reply.json()

    assert wait_until(answer)["replica"] == 1


def test_a_port_that_is_shared_only_as_the_probe_passes_is_seen(engine):
    port = free_port()
    program = BASE | {"run": f"{PROGRAM} reuse=1 late={hidden(port)}"}
    made = engine.up(**program, envs={"LABEL": "v1"})

    with pytest.raises(SkyServeError, match=SHARING.format(port)):
        engine.up(**program, envs={"LABEL": "v2"})

    assert traffic.get(made["endpoint"])["label"] == "v1"


@pytest.mark.parametrize("way", ["the kernel's list", "each process"])
def test_the_lookup_names_a_listeners_replica(engine, monkeypatch, way):
    (row,) = engine.up(**QUICK)["replica_info"]
    if way == "each process":
        monkeypatch.setattr(listening, "sockets", lambda: None)

    table = asyncio.run(port_listeners.ListenerLookup().current())

    (found,) = table.on(int(row["endpoint"].rpartition(":")[2]))
    assert found.process.pid == traffic.get(row["endpoint"])["pid"]
    assert found.process.uid == traffic.get(row["endpoint"], "/env", name="SKYSERVE_PROCESS_UID")


@pytest.mark.parametrize("way", ["the kernel's list", "each process"])
def test_a_socket_that_a_new_replica_had_until_it_started_is_not_its_own(monkeypatch, way):
    if way == "each process":
        monkeypatch.setattr(listening, "sockets", lambda: None)
    look = port_listeners._describe

    def look_once_started(process):
        if process.pid == child.pid and not child.stdin.closed:
            child.stdin.close()
            child.stdout.readline()
        return look(process)

    monkeypatch.setattr(port_listeners, "_describe", look_once_started)
    monkeypatch.setattr(psutil, "pids", lambda: [os.getpid(), child.pid])  # Ids can wrap around.
    with free_ports.bind_any(free_ports.FOR_BALANCERS) as ours:
        script = f"read; exec {ours.fileno()}>&-; echo started; exec sleep 600"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "pass_fds": [ours.fileno()]}
        env = os.environ | {"SKYSERVE_PROCESS_UID": "new"}
        with subprocess.Popen(["bash", "-c", script], env=env, **pipes) as child:
            try:
                table = asyncio.run(port_listeners.ListenerLookup().current())
                assert child.stdin.closed
            finally:
                child.kill()

        assert table.of("new") == []
        assert [each.process.pid for each in table.on(ours.getsockname()[1])] == [os.getpid()]
