"""Replicas as real processes."""

import os
import signal

import httpx
import pytest

from pulumi_skyserve import log_writer
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.rollout.steps.check import TryProbe
from tests.support import RUN, machine, traffic, wait_until
from tests.support.engine import QUICK


def rows(local, engine):
    return local.find(engine.outputs["name"], "service").replicas


def log(local, engine, replica_id=1, **options):
    seen = local.find(engine.outputs["name"], "service")
    return "".join(local.logs(seen, "replica", replica_id, **options))


def test_each_replica_has_its_own_files_and_none_of_pulumis_variables(
    engine, tmp_path, monkeypatch
):
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "private")
    (tmp_path / "app").mkdir()
    (tmp_path / "weights").write_text("w")
    made = engine.up(
        **QUICK,
        replicas=2,
        workdir="app",
        file_mounts={"~/models/w": "weights", "relative": "weights"},
        setup="echo $SKYPILOT_SERVE_REPLICA_ID >> ~/sky_workdir/id; cat ~/models/w relative >> id",
    )

    for row in made["replica_info"]:
        assert traffic.get(row["endpoint"], "/file", path="id") == f"{row['replica_id']}\nww"
    assert traffic.get(made["endpoint"], "/env", name="PULUMI_CONFIG_PASSPHRASE") is None
    assert not list((tmp_path / "app").iterdir())


def test_a_post_probe_sends_its_body_and_headers(engine):
    probe = {"path": "/", "post_data": {"a": 1}, "headers": {"Authorization": "Bearer $KEY"}}
    program = QUICK | {"readiness_probe": probe | {"initial_delay_seconds": 3}}
    program |= {"envs": {"AUTHORIZATION": "Bearer right"}}

    assert engine.up(**program, secrets={"KEY": "right"})["ready_replicas"] == 1
    with pytest.raises(SkyServeError, match=r"FAILED_INITIAL_DELAY.*POST / answered 401"):
        engine.up(**program, secrets={"KEY": "wrong"})


def test_a_killed_replica_costs_no_request_and_is_replaced(engine, local):
    made = engine.up(**QUICK, replicas=2, envs={"BOOT": 1})
    pids = traffic.pids(made["replica_info"])

    os.kill(pids[1], signal.SIGKILL)
    wait_until(lambda: not machine.alive(pids[1]))

    assert {traffic.get(made["endpoint"])["pid"] for _ in range(10)} == {pids[2]}
    wait_until(lambda: rows(local, engine)[0].status == "FAILED")
    engine.refresh()
    assert engine.outputs["ready_replicas"] == 1
    assert not engine.preview(**QUICK, replicas=2, envs={"BOOT": 1}).changed
    wait_until(lambda: [r.replica_id for r in rows(local, engine) if r.ready] == [2, 3])


def test_a_replica_that_stops_answering_leaves_the_rotation_and_is_replaced(engine, local):
    probe = {"path": "/health", "endpoint_probe_interval_seconds": 0.2, "timeout_seconds": 0.5}
    probe["consecutive_failure_threshold_timeout"] = 1
    made = engine.up(**QUICK | {"readiness_probe": probe})
    pid = traffic.get(made["endpoint"])["pid"]

    os.kill(pid, signal.SIGSTOP)

    wait_until(lambda: rows(local, engine)[0].status == "NOT_READY")
    wait_until(lambda: [r.status for r in rows(local, engine)] == ["FAILED_PROBING", "READY"])
    wait_until(lambda: not machine.alive(pid))


def test_restarts_back_off(engine, local, tmp_path):
    made = engine.up(**QUICK, setup=f"test ! -e {tmp_path}/broken")
    (tmp_path / "broken").touch()
    os.kill(traffic.get(made["endpoint"])["pid"], signal.SIGKILL)

    wait_until(lambda: any(row.replica_id == 4 and row.failed for row in rows(local, engine)))
    launches = {row.replica_id: row.launched_at for row in rows(local, engine)}
    assert launches[3] - launches[2] >= 1
    assert launches[4] - launches[3] >= 2


def test_a_run_that_leaves_its_server_in_the_background_serves_and_is_cleaned_up(engine, home):
    escape = "python3 -c 'import os, sys; os.setsid(); os.execvp(\"bash\", sys.argv[1:])' bash -c"
    made = engine.up(**QUICK | {"run": f'{escape} "$SERVE" &'}, envs={"SERVE": RUN})
    pid = traffic.get(made["endpoint"])["pid"]

    engine.destroy()

    assert not machine.alive(pid)
    assert not machine.replica_processes(home)


def test_overprovision_comes_on_top_and_can_change(engine):
    for extra in (1, 2):
        made = engine.up(**QUICK, replica_policy={"min_replicas": 1, "num_overprovision": extra})
        assert made["ready_replicas"] == 1 + extra


@pytest.mark.parametrize("fault", [{"setup": "echo $PASSWORD; false"}, {"num_nodes": "hunter2"}])
def test_a_secret_is_in_no_error_of_a_failing_setup_or_a_rejected_task(engine, fault):
    with pytest.raises(SkyServeError, match=next(iter(fault))) as failure:
        engine.up(**QUICK, **fault, secrets={"PASSWORD": "hunter2"})
    assert "hunter2" not in str(failure.value)


def test_a_setup_that_never_returns_is_named_at_the_timeout(engine):
    with pytest.raises(SkyServeError, match=r"(?s)timeout_seconds.*running setup.*downloading"):
        engine.up(**QUICK, setup="echo downloading; sleep 600", timeout_seconds=2)
    assert any("provisioning (running setup)" in line for line in engine.report.progress_lines)


def test_quick_updates_leave_only_the_last_version(engine, local, home, tmp_path):
    engine.up(**QUICK, envs={"LABEL": "0"})
    slow = f"until [ -e {tmp_path}/go ]; do sleep 0.1; done"
    for label in "123":
        engine.up(**QUICK, envs={"LABEL": label}, setup=slow, wait=False)
    wait_until(lambda: [row.version for row in rows(local, engine) if row.live] == [1, 4])

    (tmp_path / "go").touch()

    wait_until(lambda: [(r.version, r.status) for r in rows(local, engine)] == [(4, "READY")])
    assert len(machine.replica_processes(home)) == 2


def test_a_version_that_fails_unwatched_shows_at_the_next_refresh(engine, local):
    engine.up(**QUICK)
    bad = QUICK | {"envs": {"BEHAVIOUR": "crash"}, "wait": False}
    engine.up(**bad)
    wait_until(lambda: any(row.failed for row in rows(local, engine)))

    engine.refresh()

    assert engine.preview(**bad).changed


def test_purge_erases_a_failed_replica(engine, local):
    made = engine.up(**QUICK | {"envs": {"BEHAVIOUR": "crash"}, "wait": False})
    wait_until(lambda: any(row.failed for row in rows(local, engine)))

    local.terminate_replica(made["name"], 1, purge=True)

    assert not any(row.failed for row in rows(local, engine))
    wait_until(lambda: not rows(local, engine))


def test_a_version_that_fails_on_waking_from_zero_shows_at_the_next_refresh(engine, tmp_path):
    policy = {"min_replicas": 0, "max_replicas": 1, "target_qps_per_replica": 1}
    bad = QUICK | {"setup": f"test ! -e {tmp_path}/broken", "replica_policy": policy}
    made = engine.up(**bad)
    (tmp_path / "broken").touch()

    with pytest.raises(httpx.HTTPStatusError, match="503"):
        traffic.get(made["endpoint"])

    engine.refresh()
    assert engine.preview(**bad).changed


def test_a_probe_that_kept_replicas_fail_never_takes_them_out_of_service(engine, monkeypatch):
    monkeypatch.setattr(TryProbe, "is_needed", lambda *_: False)  # As if it had passed there.
    made = engine.up(**QUICK, replicas=2)
    probe = {"path": "/missing", "initial_delay_seconds": 1}

    failure = pytest.raises(SkyServeError, match=r"(?s)fails the new probe.*404.*Rolled back")
    with traffic.Traffic(made["endpoint"]) as load, failure:
        engine.up(**QUICK | {"readiness_probe": probe}, replicas=2)

    assert load.labels and not load.failures
    engine.refresh()
    assert [row["replica_id"] for row in engine.outputs["replica_info"]] == [1, 2]


def test_triggers_replace_replicas_and_a_policy_replaces_the_service(engine):
    first = engine.up(**QUICK, triggers=[1])
    second = engine.up(**QUICK, triggers=[2])
    third = engine.up(**QUICK, triggers=[2], load_balancing_policy="round_robin")

    assert (second["endpoint"], second["replica_info"][0]["replica_id"]) == (first["endpoint"], 2)
    assert third["name"] != first["name"]
    with pytest.raises(httpx.ConnectError):
        traffic.get(first["endpoint"])


def test_logs_are_bounded_on_disk_and_contain_no_secret(engine, local, home):
    flood = "yes 0123456789012345678901234567890123456789 | head -c 30000000"
    split = 'printf %s "${KEY:0:4}"; sleep 0.2; echo "${KEY:4}"'
    engine.up(**QUICK, setup=f"{flood}; echo; {split}", secrets={"KEY": "hunter2-hunter2"})

    files = list(home.services.glob("*/logs/*"))
    assert sum(file.stat().st_size for file in files) < 2.1 * log_writer.LIMIT_BYTES
    assert not any(b"hunt" in file.read_bytes() for file in files)
    assert log(local, engine, tail=2).splitlines() == ["[secret]", "starting "]


def test_following_a_log_ends_with_its_replica(engine, local):
    engine.up(**QUICK | {"run": f"trap 'echo bye' EXIT; ({RUN})"})
    seen = local.find(engine.outputs["name"], "service")
    lines = local.logs(seen, "replica", 1, follow=True)
    assert "starting" in next(lines)

    local.terminate_replica(seen.name, 1)

    assert "bye" in "".join(lines)
