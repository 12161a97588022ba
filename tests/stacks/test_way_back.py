"""There is always a way back: the real CLI, on every controller, under traffic."""
# ruff: noqa: F811 - fixtures are imported

import json
import os
import random
import re
import signal
import subprocess
import sys

import pytest

from tests.lifecycle.drivers import end_orphans, interrupt
from tests.stacks import scenarios
from tests.stacks.test_skypilot import over, stack  # noqa: F401
from tests.support import SERVER, machine, traffic, wait_until

#: A check that says that it has come, and waits, for as long as the file `gate` exists.
GATE = "while [ -e gate ]; do touch waiting/$0; sleep 0.1; done"
#: Each replica leaves its pid in $STARTED, and stays unready while the file $SLOW exists.
RUN = 'touch "$STARTED/$$"; while [ -e "$SLOW" ]; do sleep 0.1; done; exec python3 server.py'


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def declare(stack, services, label, key="hidden-first", **envs):
    """The workdir of the service `large` is too large to travel inside its task."""
    lines = []
    for name, own in services.items():
        stack.write(f"{name}/server.py", SERVER.read_text())
        stack.write(f"{name}/version", label)
        if name == "large":
            (stack.folder / name / "weights").write_bytes(random.Random(label).randbytes(300_000))
        started = stack.folder / "started" / name
        started.mkdir(parents=True, exist_ok=True)
        arguments = scenarios.GOOD | {
            "name": name,
            "workdir": name,
            "run": RUN,
            "settle_seconds": 0,
            "envs": {"LABEL": label, "STARTED": str(started), "SLOW": f"{stack.folder}/slow"}
            | envs,
            "secrets": {"TOKEN": key},
            "checks": [*scenarios.GOOD["checks"], {"command": ["sh", "-c", GATE, name]}],
        }
        lines.append(f"skyserve.Service({name!r}, **{arguments | own!r})")
    stack.program("\n".join(lines))


def kill_in_the_hold(stack, names):
    orphans, waiting = [], stack.folder / "waiting"
    waiting.mkdir(exist_ok=True)
    stack.write("gate", "")

    def all_wait():
        return set(os.listdir(waiting)) == set(names)

    killed = interrupt(stack, ["up", "--yes", "--skip-preview"], signal.SIGKILL, all_wait, orphans)
    assert killed.reached, killed.text
    end_orphans(orphans)
    for path in (stack.folder / "gate", *waiting.iterdir()):
        path.unlink()


def alive(stack, name):
    """The service's replica processes, whatever its controller says of them."""
    return set(filter(machine.alive, map(int, os.listdir(stack.folder / "started" / name))))


def ready(stack, name):
    return traffic.pids(scenarios.live(stack, name)["replica_info"])


def serving(stack, name):
    """The label, the files and the secret of each ready replica, and of the endpoint."""
    service = scenarios.live(stack, name)
    urls = [row["endpoint"] for row in service["replica_info"] if row["status"] == "READY"]
    wait_until(lambda: traffic.answers(service["endpoint"]), interval=0.5)
    return {
        (
            traffic.get(url)["label"],
            traffic.get(url, "/file", path="version"),
            traffic.get(url, "/env", name="TOKEN"),
        )
        for url in [*urls, service["endpoint"]]
    }


def assert_undisturbed(load, transport, labels):
    assert set(load.labels) == labels
    print(f"{len(load.labels)} plain replies; failed: {load.failures}")
    # See "SkyPilot's races" in docs/contributing/lab.md.
    assert transport == "http" or not load.failures


@over("grpc", wide=["ssh", "http"], group="way-back", local=True)
def test_after_three_killed_updates_and_a_failed_one_the_first_version_serves_and_heals(
    stack, transport
):
    # SkyPilot can't keep a replica that has large files, so the held one is a further machine.
    peaks = {"small": 4, "large": 4 if transport == "local" else 5}
    services = {
        name: {"resources": {"accelerators": "L4:1"}, "max_gpus": peak}
        for name, peak in peaks.items()
    }
    declare(stack, services, "first")
    stack.up()
    before = {name: ready(stack, name) for name in services}
    small, large = (scenarios.live(stack, name)["endpoint"] for name in services)

    with (
        traffic.Traffic(small, pause=0.2, seconds=900) as load,
        traffic.Traffic(large, streams=False, pause=0.2, seconds=900) as large_load,
        scenarios.sampled(lambda: {n: len(alive(stack, n)) for n in services}, 0.1) as counts,
    ):
        for label in ("second", "third", "fourth"):
            declare(stack, services, label, f"hidden-{label}")
            kill_in_the_hold(stack, services)

        stack.write("held.yaml", scenarios.command(stack, "get", "small").stdout)
        refused = scenarios.command(stack, "apply", "small", "held.yaml", check=False)
        assert refused.returncode and "would give it traffic untried" in refused.stderr

        declare(stack, services, "bad", "hidden-bad", ANSWER="bad")
        errors = scenarios.failures(stack)

    for name, peak in peaks.items():
        assert "without the text 'good'" in errors[name] and "Rolled back" in errors[name], errors
        assert re.search(rf"{name}: .*; peak {peak} replicas", stack.transcript), stack.transcript
        assert 2 < max(count[name] for count in counts) <= peak, name
    for name in services if transport == "local" else ["small"]:
        assert ready(stack, name) == before[name]
    assert_undisturbed(load, transport, {"first"})
    assert_undisturbed(large_load, transport, {"first"})

    lost = {name: min(ready(stack, name).values()) for name in services}
    machine.kill(*lost.values())
    for name in services:
        wait_until(lambda name=name: healed(stack, name), 120, interval=1)
        assert serving(stack, name) == {("first", "first", "hidden-first")}
    assert "hidden-" not in stack.transcript


def healed(stack, name):
    """Two replicas are ready and answer, and no other runs."""
    rows = scenarios.live(stack, name)["replica_info"]
    up = [row for row in rows if row["status"] == "READY"]
    answer = all(traffic.answers(row["endpoint"]) for row in up)
    return answer and len(up) == len(alive(stack, name)) == 2


class Runner:
    """A machine that has no checkout, and off the local controller no home or cache either."""

    def __init__(self, stack, folder, transport):
        folder.mkdir()
        env = {**os.environ, **stack.env, "XDG_CACHE_HOME": str(folder / "cache")}
        env |= {} if transport == "local" else {"SKYSERVE_HOME": str(folder / "home")}
        self.options = {"env": env, "cwd": folder}
        self.transcript = ""

    def run(self, *words):
        done = machine.command(*words, **self.options)
        self.transcript += done.stdout + done.stderr
        return done.stdout

    def kill(self, *words, when):
        argv = [sys.executable, "-m", "pulumi_skyserve", *words]
        with subprocess.Popen(argv, stdin=subprocess.DEVNULL, **self.options) as process:
            try:
                wait_until(lambda: process.poll() is not None or when(), 120)
            finally:
                process.kill()
        assert process.returncode == -signal.SIGKILL

    def history(self, name):
        return [entry["status"] for entry in json.loads(self.run("history", name, "--json"))]


@over("http", wide=["grpc", "ssh"], group="way-back", local=True)
def test_a_rollback_from_anywhere_keeps_the_new_secret_and_holds(stack, transport, tmp_path):
    # An API server can't give large files back, so only a runner with git or the cache has them.
    name = "small" if transport == "http" else "large"
    services, key = {name: {"replicas": 1}}, "hidden-second"
    runner = Runner(stack, tmp_path / "elsewhere", transport)
    declare(stack, services, "a")
    stack.up()

    with traffic.Traffic(scenarios.live(stack, name)["endpoint"], pause=0.2, seconds=900) as load:
        declare(stack, services, "b", key)
        stack.up()
        assert serving(stack, name) == {("b", "b", key)}

        runner.run("rollback", name)
        assert 'envs.LABEL: "b" → "a"' in runner.transcript
        assert serving(stack, name) == {("a", "a", key)}
        assert runner.history(name) == ["serving", "rolled back", "superseded"]
        shown = runner.run("get", name, "--version", 1)
        assert "LABEL: a" in shown and "TOKEN: '[secret]'" in shown
        assert "rolled back" in runner.run("history", name)

        assert "That stays until you fix the program's task" in stack.preview()
        text = stack.up("--refresh", ok=False)
        assert f"left with `pulumi-skyserve rollback {name}`" in text and "overwrites" not in text
        assert serving(stack, name) == {("a", "a", key)}
        declare(stack, services, "c", key)
        stack.up()
        assert serving(stack, name) == {("c", "c", key)}

        before = ready(stack, name)
        declare(stack, services, "held", key)
        kill_in_the_hold(stack, services)
        runner.run("rollback", name)
        assert serving(stack, name) == {("c", "c", key)}
        if transport in ("local", "http"):
            assert ready(stack, name) == before
        wait_until(lambda: len(alive(stack, name)) == 1)

        stack.write("slow", "")
        runner.kill("rollback", name, when=lambda: len(alive(stack, name)) == 2)
        (stack.folder / "slow").unlink()
        runner.run("rollback", name)
        assert serving(stack, name) == {("a", "a", key)}
        assert runner.history(name)[:2] == ["serving", "rolled back"]

    assert_undisturbed(load, transport, {"a", "b", "c"})
    assert "hidden-" not in runner.transcript + stack.transcript
