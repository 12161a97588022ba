"""Traffic goes on while the daemon is killed, stuck or upgraded, and while one service suffers."""

import contextlib
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys

import httpx
import pytest
import trustme

from pulumi_skyserve import about, processes
from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.home import Home
from tests.support import ROOT, RUN, machine, traffic, wait_until
from tests.support.engine import QUICK, Engine


def successor(home, pid):
    """Wait, with no call that could start one, for a daemon other than this."""

    def found():
        running = launcher.describe(home) if not machine.alive(pid) else None
        return running and running.pid != pid and running

    return wait_until(found)


def connect(endpoint):
    return socket.create_connection(("127.0.0.1", int(endpoint.rpartition(":")[2])), 30)


@pytest.mark.parametrize("kills", [2, pytest.param(10, marks=[pytest.mark.slow, pytest.mark.wide])])
def test_killing_the_daemon_fails_no_request(engine, home, kills):
    made = engine.up(**QUICK, replicas=2, envs={"LABEL": "v1"})
    first = running = launcher.describe(home)
    pids = traffic.pids(made["replica_info"])

    with traffic.Traffic(made["endpoint"]) as load:
        for _ in range(kills):
            machine.kill(running.pid)
            running = successor(home, running.pid)
        wait_until(lambda: load.streamed)

    assert load.labels and not load.failures
    assert running.balancer_pid == first.balancer_pid
    engine.refresh()
    assert traffic.pids(engine.outputs["replica_info"]) == pids


def test_a_killed_balancer_is_replaced_and_no_connection_is_refused(engine, home):
    made = engine.up(**QUICK)
    machine.kill(daemon := launcher.describe(home).pid)
    running = successor(home, daemon)  # This one got the endpoint's socket from the balancer.

    for _ in range(2):
        machine.kill(launcher.describe(home).balancer_pid)
        assert traffic.get(made["endpoint"])["replica"] == 1

    assert launcher.describe(home).pid == running.pid


def test_the_balancer_has_priority_where_it_may_and_a_daemon_that_it_starts_does_not(engine, home):
    engine.up(**QUICK)
    usual = os.getpriority(os.PRIO_PROCESS, 0)
    allowed = int(subprocess.check_output(["nice", "-n", "-10", "nice"])) == -10

    machine.kill(daemon := launcher.describe(home).pid)
    running = successor(home, daemon)

    assert os.getpriority(os.PRIO_PROCESS, running.balancer_pid) == (-10 if allowed else usual)
    assert os.getpriority(os.PRIO_PROCESS, running.pid) == usual


def test_a_stuck_daemon_delays_no_request(engine, home):
    made, daemon = engine.up(**QUICK), launcher.describe(home).pid

    os.kill(daemon, signal.SIGSTOP)
    try:
        assert {traffic.get(made["endpoint"])["replica"] for _ in range(20)} == {1}
    finally:
        os.kill(daemon, signal.SIGCONT)


def test_a_draining_replica_finishes_its_stream_under_a_new_daemon(engine, local, home):
    made = engine.up(**QUICK, name="llm", envs={"LABEL": "v1"})
    url = f"{made['endpoint']}/stream?chunks=40&pause=0.1"

    with httpx.stream("GET", url, trust_env=False) as reply:
        local.terminate_replica("llm", 1)
        machine.kill(launcher.describe(home).pid)
        assert local.find("llm", "service").replica(1).status == "SHUTTING_DOWN"
        assert reply.read().split() == [b"v1"] * 40 + [b"end"]


def test_an_upgrade_replaces_both_and_fails_no_request(engine, home, tmp_path):
    made = engine.up(**QUICK, envs={"LABEL": "v1"})
    before, pid = launcher.describe(home), traffic.get(made["endpoint"])["pid"]
    later = shutil.copytree(ROOT / "pulumi_skyserve", tmp_path / "later/pulumi_skyserve")
    source = (later / "about.py").read_text()
    (later / "about.py").write_text(source.replace(about.VERSION, "99.0"))

    with traffic.Traffic(made["endpoint"]) as load:
        wait_until(lambda: load.streamed)
        machine.command("controller", "start", env=os.environ | {"PYTHONPATH": str(later.parent)})
        wait_until(lambda: not machine.alive(before.balancer_pid))

    after = launcher.describe(home)
    assert not load.failures
    assert after.package_version == "99.0"
    assert machine.daemons(home) == [("controller", after.pid), ("traffic", after.balancer_pid)]
    assert traffic.get(made["endpoint"])["pid"] == pid


@pytest.mark.parametrize("daemon_lives", [True, False])
def test_stop_ends_both(engine, home, daemon_lives):
    made = engine.up(**QUICK)
    if not daemon_lives:
        machine.kill(launcher.describe(home).pid)

    launcher.stop(home, stop_replicas=False)

    assert not machine.daemons(home)
    with pytest.raises(httpx.ConnectError):
        traffic.get(made["endpoint"])


@pytest.mark.parametrize("first_bytes", [b"", b"GET / HTTP/1.1\r\nHo"], ids=["idle", "slow"])
def test_more_connections_than_descriptors_slow_one_service_alone(engine, home, first_bytes):
    limited = 'ulimit -n 1024 && exec "$0" -m pulumi_skyserve controller start'
    subprocess.run(["bash", "-c", limited, sys.executable], check=True)
    crowded, other = (Engine().up(**QUICK, name=name)["endpoint"] for name in ("crowded", "other"))
    before = launcher.describe(home)
    assert processes.raise_file_limit() > 1500

    with contextlib.ExitStack() as crowd:
        for _ in range(1100):
            crowd.enter_context(connect(crowded)).sendall(first_bytes)
        assert traffic.get(other)["replica"] == traffic.get(crowded)["replica"] == 1

    assert traffic.get(crowded)["replica"] == 1
    assert launcher.describe(home) == before


def test_more_streams_than_descriptors_leave_room_for_another_service(engine, home):
    limited = 'ulimit -n 256 && exec "$0" -m pulumi_skyserve controller start'
    subprocess.run(["bash", "-c", limited, sys.executable], check=True)
    crowded, other = (Engine().up(**QUICK, name=name)["endpoint"] for name in ("crowded", "other"))

    with contextlib.ExitStack() as cleanup:
        crowd = [cleanup.enter_context(connect(crowded)) for _ in range(150)]
        for each in crowd:
            each.sendall(b"GET /stream?chunks=999&pause=0.2 HTTP/1.1\r\nHost: h\r\n\r\n")
        assert traffic.get(other)["replica"] == 1
        for each in crowd:  # Each that leaves lets in one that waits.
            assert each.recv(12) == b"HTTP/1.1 200"
            each.close()


def execute(home, statement):
    with contextlib.closing(sqlite3.connect(home.database)) as database, database:
        database.execute(statement)


def lose_certificate(home):
    for path in home.services.glob("bad-*/content/*"):
        path.unlink()


def replace_folder(home):
    (folder,) = home.services.glob("bad-*")
    shutil.rmtree(folder)
    folder.touch()


DAMAGE = {
    "TLS files": (lose_certificate, "service.tls are missing"),
    "folder": (replace_folder, "Not a directory"),
    "task": (
        lambda home: execute(
            home,
            "UPDATE versions SET body = json_set(body, '$.task_yaml', '[') WHERE service='bad'",
        ),
        "can't be read",
    ),
    "row": (lambda home: execute(home, "UPDATE services SET body='{' WHERE name='bad'"), "be read"),
}


@pytest.mark.parametrize("what", DAMAGE)
def test_a_damaged_service_is_reported_and_stops_no_other(engine, local, home, tmp_path, what):
    issued = trustme.CA().issue_cert("127.0.0.1")
    issued.private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    program = QUICK | {"name": "bad", "tls": {"keyfile": "pem", "certfile": "pem"}}
    engine.up(**program)
    good = Engine().up(**QUICK, name="good")["endpoint"]
    launcher.stop(home, stop_replicas=False)
    damage, words = DAMAGE[what]

    damage(home)
    seen = local.find("bad", "service")

    assert seen.status == "CONTROLLER_FAILED"
    assert words in seen.rollout_error
    assert traffic.get(good)["replica"] == 1
    if what == "row":  # Its annotation is lost with it, so no stack can claim the service.
        machine.command("down", "bad")
    engine.refresh()
    assert engine.up(**program)["ready_replicas"] == 1
    wait_until(lambda: len(machine.replica_processes(home)) == 4)


def test_a_failing_heartbeat_stops_nothing(engine, local, home, tmp_path):
    fault = (
        "from pulumi_skyserve.controller.process import usage\n"
        "def sample(*_): raise OSError('injected')\n"
        "usage.Sampler.sample = sample\n"
    )
    (tmp_path / "sitecustomize.py").write_text(fault)
    machine.command("controller", "start", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    daemon = launcher.describe(home).pid
    wait_until(lambda: "injected" in home.log.read_text())
    policy = {"min_replicas": 1, "max_replicas": 2, "target_qps_per_replica": 0.01}

    made = engine.up(**QUICK, replica_policy=policy | {"upscale_delay_seconds": 0})
    traffic.get(made["endpoint"])

    wait_until(lambda: local.find(made["name"], "service").ready_count == 2)
    assert launcher.describe(home).pid == daemon
    assert home.log.read_text().count("A heartbeat failed") == 1
    home.log.write_text("")


def test_deleting_the_home_ends_a_replica_that_logs_and_makes_its_folder_again(engine, home):
    chatter = 'while true; do echo busy; mkdir -p "$HOME"; sleep 0.1; done'
    escaped = "python3 -c 'import os, time; os.setsid(); time.sleep(600)'"
    engine.up(**QUICK | {"run": f"{escaped} &\n({chatter}) &\n{RUN}"})
    launcher.stop(home, stop_replicas=False)
    assert len(machine.replica_processes(home)) >= 4

    home.root.rename(trash := home.root.with_name("trash"))
    running = machine.replica_processes(Home(trash))
    shutil.rmtree(trash, ignore_errors=True)

    wait_until(lambda: running and not any(map(processes.running, running)))


def test_deleting_the_home_ends_a_balancer_whose_daemon_is_dead(engine, home):
    engine.up(**QUICK)

    with processes.locked(home.start_lock):
        machine.kill(launcher.describe(home).pid)
        shutil.rmtree(home.root)

    wait_until(lambda: not machine.daemons(home) and not machine.replica_processes(home))
    assert not home.root.exists()
