"""The same stories against real SkyPilot, in the lab, with the real Pulumi CLI."""

import contextlib
import json
import random
import shlex

import pytest

from pulumi_skyserve.client.connect import connect
from pulumi_skyserve.model import address
from tests.stacks import scenarios
from tests.stacks.scenarios import GOOD
from tests.support import machine, traffic, wait_until
from tests.support.stack import Stack

pytestmark = pytest.mark.lab


def over(*transports, wide=(), group="stacks", local=False):
    """Tests of one controller go to one worker, so that no other has to start it."""

    def case(transport, *marks):
        side = "server" if transport == "http" else "skylet"
        grouped = pytest.mark.xdist_group(f"{group}-{side}")
        return pytest.param(transport, marks=[pytest.mark.lab, grouped, *marks])

    cases = [*map(case, transports), *(case(each, pytest.mark.wide) for each in wide)]
    here = [pytest.param("local", marks=pytest.mark.slow)] if local else []
    return pytest.mark.parametrize("transport", [*here, *cases])


@pytest.fixture
def stack(request, transport, tmp_path):
    if transport == "local":
        request.getfixturevalue("home")
        env = {"SKYSERVE_CONTROLLER": "local"}
    else:
        lab = request.getfixturevalue("lab")
        env = {**lab.env, "SKYSERVE_CONTROLLER": lab.address(transport)}
    made = Stack(tmp_path / "stack", env=env)
    yield made
    made.run("destroy", "--yes", "--skip-preview", ok=None)


@over("http", wide=["grpc", "ssh"])
def test_main_job(stack, lab):
    scenarios.prepare(stack)
    assert "create on " in stack.preview()

    with lab.limited(bucket=False):
        seen = scenarios.main_job(stack)

    wait_until(lambda: not any(map(machine.alive, seen)))


@over("grpc")
def test_updates_fail_no_request_and_bad_versions_are_rolled_back(stack, tmp_path):
    stack.service(**GOOD | {"envs": {"LABEL": "first"}, "ports": 9000})
    stack.up()
    with traffic.Traffic(stack.outputs()["endpoint"]) as load:
        stack.service(**GOOD | {"envs": {"LABEL": "second"}})
        assert "blue-green update" in stack.up()
        stack.service(**GOOD)
        assert "rolling update" in stack.up()
        scenarios.bad_version(stack, "crash", tmp_path / "trace")
    assert not load.failures
    assert set(load.labels) == {"first", "second", "good"}
    assert not (tmp_path / "trace").exists()

    scenarios.bad_version(stack, "unready", tmp_path / "trace")


@over("grpc", "http", wide=["ssh"])
def test_a_workdir_is_updated_rolled_back_and_scaled_within_a_quota(
    stack, lab, transport, monkeypatch
):
    monkeypatch.setenv("PATH", lab.env["PATH"])
    with (
        contextlib.closing(connect(address.parse(lab.address(transport)))) as controller,
        lab.limited(capacity=3, bucket=False),
    ):
        load = scenarios.within_a_quota(
            stack, lambda name: controller.find(name, "service").ready_count, every=1.5
        )

    if transport == "http":
        assert "warning: svc: possible outage" in stack.transcript
        stack.run("config", "set", "skyserve:inline_files_kib", "0")
        assert stack.unchanged()
        stack.service(**scenarios.IN_A_QUOTA)
        assert "can't keep any: skyserve:inline_files_kib is 0" in stack.preview()
    else:
        assert not load.failures
    name = stack.outputs()["name"]
    log = scenarios.command(stack, "logs", name, "--target", "controller").stdout
    assert "Updating replica" in log
    exported = stack.run("stack", "export", "--show-secrets").text
    assert "H4sI" not in log + exported + stack.transcript  # Every archive starts with this.


def with_large_files(stack, version, **arguments):
    stack.write("app/weights", random.Random(version).randbytes(300_000).hex())
    stack.write("app/version", version)
    stack.service(**GOOD | {"workdir": "app", "replicas": 1} | arguments)


@over(wide=["ssh"])
def test_large_files_are_rolled_back_after_skypilot_has_deleted_them(stack, lab):
    """The bad version fails only its check, which runs once the old replica has gone."""
    with_large_files(stack, "first")
    stack.up()
    with_large_files(stack, "second", envs={"ANSWER": "bad"}, checks_run="after_traffic")

    text = stack.up(ok=False)

    assert "Rolled back" in text and "no rollback" not in text, text
    assert traffic.get(stack.outputs()["endpoint"], "/file", path="version") == "first"
    kept = lab.home("ssh") / ".sky/pulumi-skyserve" / stack.outputs()["name"].replace("-", "_")
    assert list(kept.glob("*"))
    stack.destroy()
    wait_until(lambda: not list(kept.glob("*")))


@over("http")
def test_large_files_are_rolled_back_from_the_cache_or_the_update_is_refused(stack, tmp_path):
    stack.env["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    with_large_files(stack, "first")
    stack.up()
    first = stack.outputs()
    with_large_files(stack, "second", envs={"BEHAVIOUR": "crash"})

    stack.env["XDG_CACHE_HOME"] = str(tmp_path / "a fresh runner's")
    text = stack.up(ok=False)
    assert "could not be brought back" in text and 'on_failure="keep"' in text, text
    assert scenarios.live(stack, first["name"])["version"] == 1

    stack.env["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    text = stack.up(ok=False)
    assert "out of cheese" in text and "Rolled back" in text, text
    assert traffic.get(first["endpoint"], "/file", path="version") == "first"


@over("ssh")
def test_a_killed_create_leaves_exactly_one_service(stack, tmp_path):
    scenarios.killed_create(stack, tmp_path)


@over(wide=["http", "grpc"])
def test_no_contest_alters_the_live_replicas(stack, tmp_path, transport):
    rival = Stack(
        tmp_path / "rival",
        name="prod",
        env={"SKYSERVE_CONTROLLER": stack.env["SKYSERVE_CONTROLLER"]},
    )

    after = scenarios.contested(stack, rival, "contested")

    # The API server can store the new token only with a version, which keeps the replicas.
    assert after["version"] == {"grpc": 1, "http": 2}[transport]


@over(wide=["grpc", "http"])
def test_a_retained_service_is_released_and_adopted_with_its_replica(stack):
    program = GOOD | {"name": "kept", "replicas": 1, "secrets": {"TOKEN": "kept-s3cret"}}
    stack.service("old", "opts=pulumi.ResourceOptions(retain_on_delete=True)", **program)
    stack.up()
    before = traffic.pids(stack.outputs()["replica_info"])
    stack.destroy()
    stack.service("new", adopt=True, **program)
    assert "pulumi-skyserve release kept" in stack.up(ok=False)

    assert "no longer belongs to" in scenarios.command(stack, "release", "kept").stdout
    stack.up()

    assert traffic.pids(stack.outputs()["replica_info"]) == before
    stack.destroy()
    assert scenarios.command(stack, "status", "kept", "--json").stdout.strip() == "[]"


@over(wide=["grpc"])
def test_a_trigger_recycles_that_replica_alone(stack):
    name = scenarios.recycle(stack)

    stack.destroy()
    assert name not in scenarios.command(stack, "status").stdout


@over("http")
def test_skypilots_own_client_sees_our_service_and_its_changes_are_drift(stack, lab):
    def update(name, file):
        assert name in lab.sky(["serve", "status"])
        lab.sky(["serve", "update", "--yes", name, str(file)])
        wait_until(lambda: scenarios.live(stack, name)["ready_replicas"] == 2, 120, interval=1)

    name = scenarios.drift_by_hand(stack, update)

    lab.sky(["serve", "down", "--yes", name])
    wait_until(lambda: not stack.unchanged("--refresh"), 120)


@over("grpc", wide=["http"])
def test_a_pool_is_resized_and_outlives_a_stopped_controller(stack, lab, transport):
    stack.service(cls="Pool", workers=1)
    stack.up()
    stack.service(cls="Pool", workers=2)
    assert "workers 1 → 2: 1 kept, 1 added" in stack.up()
    assert [row["replica_id"] for row in stack.outputs()["replica_info"]] == [1, 2]
    stack.service(cls="Pool", workers=2, setup="true", max_unavailable=1)
    with lab.limited(capacity=2):
        assert "2 workers replaced; at least 1 ready" in stack.up()
    ready = [row for row in stack.outputs()["replica_info"] if row["status"] == "READY"]
    assert [row["replica_id"] for row in ready] == [3, 4]
    where, before = lab.address(transport), stack.resources()

    with lab.stopped(transport):
        assert where in stack.refresh(ok=False)
        assert where in stack.destroy(ok=False)
        assert "`up` can't tell that" in stack.up(ok=False)
        assert stack.unchanged()

    assert [r["outputs"]["name"] for r in stack.resources()] == [before[0]["outputs"]["name"]]
    stack.destroy()
    assert json.loads(scenarios.command(stack, "status", "--json").stdout) == []


@pytest.mark.xdist_group("stacks-skylet")
@pytest.mark.parametrize("order", ["sky, pulumi_skyserve", "pulumi_skyserve, sky"])
def test_a_program_may_import_skypilot_too(lab, home, tmp_path, order):
    """The program runs in the lab's interpreter, and loads both sets of descriptors."""
    launcher = tmp_path / "python"
    guarded = [f"{name}={value}" for name, value in lab.sky_env(with_project=True).items()]
    launcher.write_text(f'#!/bin/sh\nexec env {shlex.join([*guarded, str(lab.python)])} "$@"\n')
    launcher.chmod(0o755)
    stack = Stack(tmp_path / "stack", env={"PULUMI_PYTHON_CMD": str(launcher)})
    stack.write("Pulumi.yaml", "name: tests\nruntime: python\n")
    modules = {
        "sky": "sky.schemas.generated.servev1_pb2",
        "pulumi_skyserve": "pulumi_skyserve.client.rpc.runner",
    }
    imports = "; ".join(f"import {modules[name]}" for name in order.split(", "))
    stack.write(
        "__main__.py",
        f"""\
        {imports}
        import pulumi
        made = pulumi_skyserve.Service("svc", run={GOOD["run"]!r}, ports=8080, settle_seconds=0)
        pulumi.export("endpoint", made.endpoint)
        """,
    )

    stack.up()

    assert traffic.get(stack.outputs()["endpoint"])["replica"] == 1
    stack.destroy()
