"""`history`, `rollback` and `get --version`, and the revisions behind them."""

import json

import pytest

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.errors import CancelledError, RolloutError
from pulumi_skyserve.resources.contract import InterruptedWaitError
from tests.support import traffic, wait_until
from tests.support.engine import QUICK

PROGRAM = {**QUICK, "name": "web", "checks": [{"path": "/check", "contains": "good"}]}


def up(engine, label, key="first-key", **more):
    envs = {"LABEL": label} | more.pop("envs", {})
    return engine.up(**PROGRAM | more, envs=envs, secrets={"TOKEN": key})


def serving(engine):
    endpoint = engine.outputs["endpoint"]
    return traffic.get(endpoint)["label"], traffic.get(endpoint, "/env", name="TOKEN")


def interrupted(engine, when, *args, **options):
    """Stop a run at its first progress line that has this text. The state keeps nothing of it."""
    begin = engine._run

    def watched():
        ctx = begin()
        engine.report.progress = lambda text: when in text and ctx.run.cancelled.set()
        return ctx

    engine._run = watched
    with pytest.raises((InterruptedWaitError, CancelledError)):
        up(engine, *args, **options)
    engine._run = begin


def listed(run):
    return [
        (e["version"], e["status"], e["changed"]) for e in json.loads(run("history web --json"))
    ]


def test_a_rollback_keeps_todays_secret_and_count_and_holds_until_the_task_changes(run, engine):
    up(engine, "a")
    up(engine, "b", "second-key")
    up(engine, "b", "second-key", replicas=2)
    assert listed(run) == [(3, "serving", ["envs.LABEL"]), (1, "superseded", [])]
    shown = run("history web") + run("get web --version 1")
    assert "LABEL: a" in shown and "1 passed" in shown and "-key" not in shown

    assert 'envs.LABEL: "b" → "a"' in run("rollback web")

    assert serving(engine) == ("a", "second-key")
    assert json.loads(run("status web --json"))[0]["ready_replicas"] == 2
    assert [status for _, status, _ in listed(run)] == ["serving", "rolled back", "superseded"]
    assert "no earlier revision" in run("rollback web", code=1)
    for change in ({"refresh": True, "replicas": 2}, {"key": "third-key"}, {"replicas": 3}):
        with pytest.raises(SkyServeError, match="version 3, which someone left with"):
            up(engine, "b", **{"key": "second-key"} | change)
    up(engine, "c", "second-key")
    up(engine, "b", "second-key")
    assert serving(engine) == ("b", "second-key")
    assert "is no revision" in run("rollback web --to 2", code=1)
    run("rollback web --to 1 --secret TOKEN=by-hand")
    assert serving(engine) == ("a", "by-hand")


def test_after_interrupted_runs_a_failure_goes_back_to_the_same_processes(run, engine, local):
    first = traffic.get(up(engine, "a")["endpoint"])
    for label in ("b", "c"):
        interrupted(engine, "held", label, f"key-of-{label}", envs={"BOOT": "60"})
        assert sum(row.live for row in local.find("web", "service").replicas) <= 2
    assert "is held back" in run("history web")

    with pytest.raises(RolloutError, match="Rolled back"):
        up(engine, "d", "key-of-d", envs={"ANSWER": "bad"})
    assert traffic.get(engine.outputs["endpoint"]) == first

    interrupted(engine, "held", "e", envs={"BOOT": "60"})
    assert "1 replica kept" in run("rollback web")
    assert traffic.get(engine.outputs["endpoint"]) == first
    assert listed(run) == [(1, "serving", [])]
    up(engine, "e")  # It never had traffic, so it was not rolled back from.


def test_a_hotfix_and_a_key_that_were_changed_by_hand_last(run, engine, tmp_path):
    up(engine, "a")
    (tmp_path / "live.yaml").write_text(run("get web"))
    run("apply web live.yaml --env LABEL=hotfix --secret TOKEN=rotated")

    for refresh in (False, True):
        with pytest.raises(SkyServeError, match="would also undo version 2"):
            up(engine, "a", "rotated", refresh=refresh)
    with pytest.raises(RolloutError, match="Rolled back"):
        up(engine, "b", envs={"BEHAVIOUR": "crash"})

    assert serving(engine) == ("hotfix", "rotated")
    assert "restored the older value of secrets.TOKEN" in engine.report


def test_a_new_key_does_not_release_a_held_version(run, engine, tmp_path):
    up(engine, "a")
    interrupted(engine, "held", "b")
    (tmp_path / "live.yaml").write_text(run("get web").partition("\n")[2])

    assert "untried" in run("apply web live.yaml --secret TOKEN=rotated", code=1)


def test_a_rollback_that_was_not_seen_through_goes_no_further_back(run, engine, monkeypatch):
    for label in "abc":
        up(engine, label, checks=[])
    with monkeypatch.context() as patch:
        patch.setattr("pulumi_skyserve.lifecycle.rollout.steps.record.passed", lambda *_: 1 / 0)
        run("rollback web", code=1)

    run("rollback web")
    assert serving(engine)[0] == "b"
    run("restart web")
    run("rollback web")
    assert serving(engine)[0] == "a"


def test_autoscaling_comes_back_after_a_fixed_count(run, engine, local):
    policy = {"min_replicas": 1, "max_replicas": 3, "target_qps_per_replica": 5}
    engine.up(**QUICK, name="web", replica_policy=policy)

    run("scale web 0 --max 0")
    run("scale web 2")

    live = local.find("web", "service").stored.task.document["service"]["replica_policy"]
    assert live == policy | {"min_replicas": 2}


def test_a_count_that_is_set_during_a_rollout_takes_effect_beside_it(run, engine, local):
    engine.up(**QUICK, name="web", replicas=0)
    begin, done = engine._run, []

    def watched():
        ctx = begin()
        engine.report.progress = lambda _: done or done.append(run("scale web 2"))
        return ctx

    engine._run = watched
    engine.up(**QUICK, name="web", envs={"LABEL": "b"})

    assert local.find("web", "service").ready_count == 2
    assert serving(engine)[0] == "b"
    engine.preview(**QUICK, name="web", envs={"LABEL": "b"})
    assert "drift: the live task differs in replicas" in engine.report


def test_a_failed_retry_of_an_interrupted_create_removes_the_service(engine, local):
    interrupted(engine, "version 1", "a")
    wait_until(lambda: local.find("web", "service").ready_count)

    with pytest.raises(RolloutError, match="nothing is left running"):
        up(engine, "b", envs={"BEHAVIOUR": "crash"})
    assert not local.status("service")

    up(engine, "a")
    engine.current = None  # A state that was lost is no reason to remove what has passed.
    with pytest.raises(RolloutError, match="Rolled back"):
        up(engine, "b", envs={"BEHAVIOUR": "crash"})
