"""The command, on the local controller."""

import json

import pytest

from tests.support import RUN, machine, traffic, wait_until

TASK = {"service": {"replicas": 2}, "resources": {"ports": 8080}, "run": RUN}


@pytest.fixture(autouse=True)
def _task_file(tmp_path):
    (tmp_path / "llm.yaml").write_text(json.dumps(TASK))


def test_validate_fills_nulls_and_hides_secrets(run, tmp_path, home, monkeypatch):
    probe = {"path": "/", "headers": {"Authorization": "Bearer $KEY"}}
    task = TASK | {"service": {"readiness_probe": probe}, "workdir": "absent"}
    (tmp_path / "t.yaml").write_text(
        json.dumps(task | {"envs": {"A": None}, "secrets": {"KEY": None}})
    )
    monkeypatch.setenv("KEY", "hunter2")

    assert "t.yaml: envs.A" in run("validate t.yaml", code=1)
    assert "--secret number 1 is empty" in run("validate t.yaml --secret KEY=", code=1)
    assert "--env B names no variable" in run("validate t.yaml --env B", code=1)
    text = run("validate t.yaml --env A=x=y --secret KEY --json")

    facts = json.loads(text)
    assert (facts["port"], facts["probe_headers"]) == (8080, {"Authorization": "Bearer [secret]"})
    assert (facts["task"]["envs"], facts["task"]["secrets"]) == ({"A": "x=y"}, {"KEY": "[secret]"})
    assert "hunter2" not in text
    assert not home.root.exists()


def test_apply_status_logs_and_down(run, tmp_path):
    assert "llm is READY, version 1" in run("apply llm llm.yaml")
    assert "llm is READY, version 1" in run("apply llm llm.yaml")
    assert "llm is READY, version 2" in run("apply llm llm.yaml --env LABEL=two --mode blue_green")
    (found,) = json.loads(run("status --json"))
    assert (found["kind"], found["ready_replicas"], found["active_versions"]) == ("service", 2, [2])
    traffic.get(found["endpoint"], "/some/path", key="hunter2")

    assert found["endpoint"] in run("status") and "DETAIL" in run("status llm")
    assert run("logs llm 3 --tail 1") == "starting two\n"
    assert "starting" in run("logs llm 1"), "a log outlives its replica"
    assert "version 2 accepted" in run("logs llm --target controller")
    assert "GET /some/path 200" in run("logs llm --target load-balancer")
    run("logs llm --sync-down saved")
    saved = {path.name: path.read_text() for path in (tmp_path / "saved").iterdir()}
    assert saved.keys() == {"controller.log", "load-balancer.log", "replica-3.log", "replica-4.log"}
    assert "hunter2" not in "".join(saved.values())

    assert "Its replicas: 3, 4" in run("terminate-replica llm 9", code=1)
    assert "no log of a replica 9" in run("logs llm 9", code=1)
    assert "Only a pool" in run("jobs submit llm -- true", code=1)
    run("terminate-replica llm 3")
    run("down llm")
    assert json.loads(run("status llm --json")) == []
    assert "no service or pool 'llm'" in run("down llm", code=1)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"service": {"load_balancing_policy": "round_robin"}}, "can't change while"),
        ({"resources": {"ports": 8080, "image_id": "docker:x"}}, "resources.image_id"),
        ({"workdir": "absent"}, "next.yaml: workdir"),
        ({"envs": {"BEHAVIOUR": "crash"}}, "out of cheese"),
    ],
)
def test_a_bad_apply_leaves_the_service_serving(run, tmp_path, local, change, words):
    run("apply llm llm.yaml")
    (tmp_path / "next.yaml").write_text(json.dumps(TASK | change))

    assert words in run("apply llm next.yaml", code=1)
    assert local.find("llm", "service").ready_count == 2


def test_stopping_the_controller_keeps_or_ends_replicas_as_asked(run, home, local):
    assert json.loads(run("controller status --json"))["pid"] is None
    run("apply llm llm.yaml")
    pid = json.loads(run("controller status --json"))["pid"]

    assert "2 replica(s) keep running" in run("controller stop")
    assert not machine.alive(pid)
    assert machine.replica_processes(home)
    run("controller stop --replicas")
    assert not machine.replica_processes(home)

    run("controller start")
    wait_until(lambda: local.find("llm", "service").ready_count == 2)
