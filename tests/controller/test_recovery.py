"""The daemon killed, rebooted, upgraded, raced, and out of disk."""

import concurrent.futures
import contextlib
import json
import os
import resource
import shutil
import signal
import socket
import sqlite3
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.home import Home
from tests.support import RUN, machine, traffic, wait_until
from tests.support.engine import QUICK, Engine


def kill(home):
    """The load balancer goes too, or it would start the daemon again."""
    running = launcher.describe(home)
    machine.kill(running.pid, running.balancer_pid)


def find(local):
    return local.find("llm", "service")


def test_racing_callers_start_one_daemon(home):
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda _: machine.command_json("controller", "start"), range(6)))

    assert len({each["pid"] for each in found}) == 1
    assert home.log.read_text().count("is serving") == 1


def test_after_a_kill_the_next_call_takes_back_the_same_replicas(engine, local, home):
    made = engine.up(**QUICK, name="llm", replicas=2)
    pids = traffic.pids(made["replica_info"])

    kill(home)
    engine.refresh()

    assert engine.outputs == made
    assert {traffic.get(made["endpoint"])["pid"] for _ in range(4)} == set(pids.values())
    os.kill(pids[1], signal.SIGKILL)  # The new daemon watches them as its own.
    wait_until(lambda: [row.replica_id for row in find(local).replicas if row.ready] == [2, 3])


def test_a_kill_in_mid_rollout_finishes_it_and_leaves_no_orphan(engine, local, home, tmp_path):
    for label in "12":
        made = engine.up(**QUICK, name="llm", replicas=2, envs={"LABEL": label})
    slow = f"until [ -e {tmp_path}/go ]; do sleep 0.05; done"
    with concurrent.futures.ThreadPoolExecutor() as pool:
        update = pool.submit(
            engine.up, **QUICK, name="llm", replicas=2, envs={"LABEL": "3"}, setup=slow
        )
        wait_until(lambda: sum("setup" in row.detail for row in find(local).replicas) == 2)
        kill(home)
        (tmp_path / "go").touch()
        after = update.result()

    assert (after["endpoint"], after["active_versions"]) == (made["endpoint"], [3])
    assert [row["replica_id"] for row in after["replica_info"]] == [5, 6]
    assert len(machine.replica_processes(home)) == 4
    assert engine.up(**QUICK, name="llm")["version"] == 4


def test_a_kill_in_mid_teardown_finishes_it(engine, local, home, tmp_path):
    slow = f"trap 'until [ -e {tmp_path}/go ]; do sleep 0.05; done' TERM; ({RUN})"
    engine.up(**QUICK | {"run": slow}, name="llm")
    local.terminate("llm", "service")
    wait_until(lambda: find(local).replicas[0].status == "SHUTTING_DOWN")

    kill(home)
    (tmp_path / "go").touch()
    engine.destroy()

    assert not local.status("service")
    assert not machine.replica_processes(home)


def test_a_job_that_ends_while_the_daemon_is_dead_keeps_its_outcome(engine, local, home, tmp_path):
    Engine(kind="pool").up(name="p", workers=1)
    script = f"touch {tmp_path}/began; until [ -e {tmp_path}/go ]; do sleep 0.05; done; exit 7"
    machine.command("jobs", "submit", "p", "--", script)
    machine.command("jobs", "submit", "p", "--", "true")
    wait_until((tmp_path / "began").exists)

    kill(home)
    (tmp_path / "go").touch()

    assert "exited with code 7" in machine.command("jobs", "logs", 1, check=False).stdout
    assert machine.command("jobs", "logs", 2).returncode == 0


def test_after_a_reboot_replicas_return_and_a_reused_pid_is_never_signalled(engine, local, home):
    made = engine.up(**QUICK, name="llm", secrets={"KEY": "kept"})
    kill(home)
    for process in machine.replica_processes(home):
        process.kill()
    wait_until(lambda: not machine.replica_processes(home))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        (progress,) = home.services.glob("*/replicas/1/progress")
        progress.write_text(json.dumps({"pid": stranger.pid, "step": "run", "code": None}))

        wait_until(lambda: [(r.replica_id, r.ready) for r in find(local).replicas] == [(2, True)])

        assert traffic.get(made["endpoint"], "/env", name="KEY") == "kept"
        assert stranger.poll() is None


def test_a_replica_whose_supervisor_is_killed_leaves_no_orphan(engine, local):
    pid = traffic.get(engine.up(**QUICK, name="llm")["endpoint"])["pid"]

    psutil.Process(pid).parent().kill()

    wait_until(lambda: not machine.alive(pid))
    wait_until(lambda: find(local).ready_count == 1)


def test_an_endpoints_port_that_was_taken_meanwhile_moves(engine, home):
    port = int(engine.up(**QUICK, name="llm")["endpoint"].rpartition(":")[2])
    kill(home)

    with socket.create_server(("127.0.0.1", port)):
        engine.refresh()

    assert traffic.get(engine.outputs["endpoint"])["replica"] == 1


def test_an_upgraded_package_replaces_the_daemon_and_no_replica(engine, home, monkeypatch):
    made = engine.up(**QUICK, name="llm")
    daemon, pid = launcher.describe(home).pid, traffic.get(made["endpoint"])["pid"]

    with monkeypatch.context() as patch:
        patch.setattr(launcher, "VERSION", "99.0.0")
        launcher.ensure_running(home)

    assert launcher.describe(home).pid != daemon
    assert traffic.get(made["endpoint"])["pid"] == pid


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can set another process's limits")
def test_a_disk_that_takes_no_more_fails_clearly_and_loses_nothing(engine, local, home):
    made = engine.up(**QUICK, name="llm", envs={"LABEL": "old"})
    daemon = launcher.describe(home).pid
    limits = resource.prlimit(daemon, resource.RLIMIT_FSIZE)

    resource.prlimit(daemon, resource.RLIMIT_FSIZE, (0, limits[1]))
    for change in (lambda: engine.up(**QUICK, name="llm"), engine.destroy):
        with pytest.raises(SkyServeError, match=r"Nothing was changed.*free space"):
            change()
    assert traffic.get(made["endpoint"])["label"] == "old"
    resource.prlimit(daemon, resource.RLIMIT_FSIZE, limits)

    assert engine.up(**QUICK, name="llm", envs={"LABEL": "new"})["version"] == 2


@pytest.mark.parametrize(
    ("damage", "words"), [("newer", "Upgrade the package"), ("garbage", "backup")]
)
def test_a_database_that_cannot_be_read_is_an_error_and_is_left_alone(engine, home, damage, words):
    engine.up(**QUICK, name="llm")
    launcher.stop(home, stop_replicas=True)
    with contextlib.closing(sqlite3.connect(home.database)) as database:
        database.execute("PRAGMA user_version = 999")
    if damage == "garbage":
        home.database.write_bytes(b"not a database" * 100)
    before = home.database.read_bytes()

    with pytest.raises(SkyServeError, match=words):
        engine.refresh()

    assert home.database.read_bytes() == before


@pytest.mark.parametrize("daemon_lives", [True, False])
def test_deleting_the_home_stops_everything(engine, home, daemon_lives):
    engine.up(**QUICK, name="llm")
    daemon = launcher.describe(home).pid
    if not daemon_lives:
        kill(home)

    shutil.rmtree(home.root)

    wait_until(lambda: not machine.alive(daemon) and not machine.replica_processes(home))
    shutil.rmtree(home.root, ignore_errors=True)


@pytest.mark.parametrize("folder", ["a home: 100% #1", "long" * 40])
def test_any_home_works_and_is_closed_to_other_users(tmp_path, folder):
    odd = Home(tmp_path.resolve() / folder)
    odd.root.mkdir(mode=0o755)
    try:
        launcher.ensure_running(odd)
        assert launcher.describe(odd).services == 0
        for path in (odd.root, odd.socket.parent, odd.database, odd.log):
            assert not stat.S_IMODE(path.stat().st_mode) & 0o077
    finally:
        launcher.stop(odd, stop_replicas=True)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_reaches_neither_the_controller_nor_its_secrets(monkeypatch):
    script = """
import os, socket, sys
os.setgroups([]); os.setgid(65534); os.setuid(65534)
open(sys.argv[1]).close()
for attempt in (lambda: socket.socket(socket.AF_UNIX).connect(sys.argv[2]),
                *(lambda path=path: open(path).read(1) for path in sys.argv[3:])):
    try:
        attempt()
    except PermissionError:
        print("denied")
"""
    with tempfile.TemporaryDirectory() as shared:
        os.chmod(shared, 0o755)
        public, mine = Path(shared, "public"), Home(Path(shared, "home").resolve())
        public.touch(0o644)
        monkeypatch.setenv("SKYSERVE_HOME", str(mine.root))
        try:
            pid = traffic.get(Engine().up(**QUICK, secrets={"KEY": "private"})["endpoint"])["pid"]
            paths = [mine.socket, mine.database, mine.log, f"/proc/{pid}/environ"]
            answers = subprocess.check_output([sys.executable, "-c", script, public, *paths])
        finally:
            launcher.stop(mine, stop_replicas=True)
    assert answers.split() == [b"denied"] * len(paths)


def test_a_secret_is_on_no_command_line_and_leaves_the_disk_with_its_service(engine, home):
    secret = "hunter2-hunter2"
    engine.up(**QUICK | {"run": f"true {secret}; ({RUN})"}, secrets={"KEY": secret})

    lines = [" ".join(process.cmdline()) for process in machine.replica_processes(home)]
    engine.destroy()

    assert len(lines) == 3
    assert secret not in "".join(lines)
    assert not [
        p for p in home.root.rglob("*") if p.is_file() and secret.encode() in p.read_bytes()
    ]
