"""No version is green until one of its replicas has passed, beside a baseline if there is one."""

import dataclasses

import pytest

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import RolloutError
from pulumi_skyserve.lifecycle.rollout.steps import targets
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.options import ServiceOptions
from pulumi_skyserve.task import parse
from tests.lifecycle.scripted import SKYLET
from tests.support import traffic, wait_until
from tests.support.engine import QUICK, readable

SAME = [{"path": "/check", "contains": "good", "same_as_live": ["colour"]}]
PROGRAM = {**QUICK, "name": "web", "checks": SAME}
SLEEPY = {"min_replicas": 0, "max_replicas": 1, "target_qps_per_replica": 1}
BLUE, CRASH = {"COLOUR": "blue"}, {"BEHAVIOUR": "crash"}
DIFFERS = r"(?s)differs from (the live version|what).*"


def colour(engine):
    return traffic.get(engine.outputs["endpoint"], "/check")["colour"]


def rows(local):
    return [row for row in local.find("web", "service").replicas if row.live]


@pytest.mark.parametrize("when", ["auto", "after_traffic"])
def test_a_sleeping_service_runs_a_replica_and_compares_it_with_the_recorded_answer(
    engine, local, when
):
    policy = SLEEPY | {"downscale_delay_seconds": 0}
    program = PROGRAM | {"replica_policy": policy, "checks_run": when}
    engine.up(**program)
    wait_until(lambda: not rows(local))

    with pytest.raises(RolloutError, match=DIFFERS + "Rolled back"):
        engine.up(**program, envs=BLUE)

    assert "red" not in str(readable(engine.outputs)["record"]).replace("desired", "")
    assert colour(engine) == "red"


@pytest.mark.parametrize("size", [{"replicas": 0}, {"replica_policy": SLEEPY}])
def test_a_service_at_zero_passes_its_probe_even_with_no_checks(engine, local, size):
    program = QUICK | {"name": "web"} | size
    engine.up(**program)

    with pytest.raises(RolloutError, match=r"(?s)out of cheese.*Rolled back"):
        engine.up(**program, envs=CRASH)

    assert not rows(local)
    assert local.find("web", "service").stored.task.envs == {}


def test_a_pool_at_zero_starts_one_worker(engine, home):
    engine.handler = type(engine)(kind="pool").handler

    with pytest.raises(RolloutError, match="FAILED"):
        engine.up(workers=0, setup="exit 3")

    assert engine.up(workers=0, setup="true")["ready_workers"] == 0


def test_a_new_check_wakes_a_sleeping_service_and_lets_it_sleep_again(engine, local):
    engine.up(**QUICK, name="web", replicas=0)

    with pytest.raises(RolloutError, match=r"(?s)without the text.*Rolled back"):
        engine.up(**QUICK, name="web", replicas=0, checks=[{"path": "/check", "contains": "no"}])

    assert not rows(local)


def test_the_only_replica_is_asked_before_it_makes_room(engine):
    engine.up(**QUICK, name="web")

    with pytest.raises(RolloutError, match=r'(?s)live: "red".*Rolled back'):
        engine.up(**PROGRAM, max_unavailable=1, envs=BLUE)

    assert colour(engine) == "red"


@pytest.mark.parametrize("change", [{"name": "other"}, {"load_balancing_policy": "round_robin"}])
def test_a_replacement_is_compared_while_the_old_service_can_stay(engine, local, change):
    before = traffic.get(engine.up(**PROGRAM)["endpoint"])

    with pytest.raises(RolloutError, match=DIFFERS):
        engine.up(**PROGRAM | change, envs=BLUE)

    assert traffic.get(engine.outputs["endpoint"]) == before
    assert [seen.name for seen in local.status("service") if seen.ready_count] == ["web"]
    assert (
        traffic.get(engine.up(**PROGRAM | change, envs={"LABEL": "b"})["endpoint"])["label"] == "b"
    )


@pytest.mark.parametrize("second", [{}, {"wait": False}])
def test_what_wait_false_sent_is_checked_by_the_next_up(engine, local, second):
    engine.up(**PROGRAM)
    engine.up(**PROGRAM, envs=BLUE, wait=False)
    wait_until(
        lambda: (
            [row.version for row in rows(local) if row.ready]
            == [2]
            == [row.version for row in rows(local)]
        )
    )

    for _ in range(2):  # Nor does the run after a rollback send it unchecked again.
        with pytest.raises(RolloutError, match=DIFFERS + "Rolled back"):
            engine.up(**PROGRAM, envs=BLUE, **second)
        assert colour(engine) == "red"


@pytest.mark.parametrize("change", [{"name": "other"}, {"load_balancing_policy": "round_robin"}])
def test_a_replacement_with_wait_false_goes_back_to_what_served_before_it(engine, change):
    engine.up(**PROGRAM)
    engine.up(**PROGRAM | change, envs=BLUE, wait=False)

    for _ in range(2):
        with pytest.raises(RolloutError, match=DIFFERS + "Rolled back"):
            engine.up(**PROGRAM | change, envs=BLUE)
        assert "no rollback" not in engine.report
        assert colour(engine) == "red"


@pytest.mark.parametrize("when", ["auto", "after_traffic"])
def test_a_version_that_takes_over_meanwhile_is_not_its_own_baseline(
    engine, local, monkeypatch, when
):
    program, route = PROGRAM | {"checks_run": when}, targets.stable
    engine.up(**program)
    engine.up(**program, envs=BLUE | {"BOOT": "1"}, wait=False)

    def slow(rollout, seen):
        wait_until(lambda: [row.version for row in local.find("web", "service").replicas] == [2])
        return route(rollout, seen)

    monkeypatch.setattr(targets, "stable", slow)
    with pytest.raises(RolloutError, match=DIFFERS + "Rolled back"):
        engine.up(**program, envs=BLUE | {"BOOT": "1"})


def test_a_live_version_that_fails_neither_waives_the_comparison_nor_blocks_its_fix(
    engine, tmp_path
):
    fault = {"FAILS_IF": str(tmp_path / "fault")}
    engine.up(**PROGRAM, envs=fault)
    (tmp_path / "fault").touch()

    with pytest.raises(RolloutError, match=DIFFERS):
        engine.up(**PROGRAM, envs=BLUE)
    engine.up(**PROGRAM, envs={"LABEL": "fixed"})

    assert colour(engine) == "red"


def test_with_no_baseline_nothing_is_sent_and_the_error_says_how_to_waive_it(engine, local):
    version = engine.up(**QUICK, name="web", replicas=0)["version"]

    with pytest.raises(SkyServeError, match="out for this one release"):
        engine.up(**PROGRAM, replicas=0, envs=BLUE)

    assert local.find("web", "service").version == version


def test_a_mistyped_probe_is_tried_on_a_live_replica_and_never_sent(engine, local):
    engine.up(**QUICK, name="web")

    with pytest.raises(
        SkyServeError, match="tried on a live replica, and GET /missing answered 404"
    ):
        engine.up(**QUICK | {"readiness_probe": "/missing"}, name="web")

    assert local.find("web", "service").version == 1
    assert engine.up(**QUICK | {"readiness_probe": "/check"}, name="web")["version"] == 2


@pytest.mark.parametrize(
    "check", [Check(headers={"X-Key": "k"}), Check("/?key=hunter22"), Check(command=("true",))]
)
def test_a_key_never_goes_to_a_public_replica_of_a_service_with_tls_unasked(check):
    service = {"readiness_probe": "/", "tls": {"keyfile": "k", "certfile": "c"}}
    task = parse({"service": service, "resources": {"ports": 80}, "secrets": {"K": "hunter22"}})
    desired = Desired("llm", SKYLET, task, options=ServiceOptions(checks=(check,)))

    with pytest.raises(SkyServeError, match=r"in the clear .* 203\.0\.113\.9.*checks_run"):
        targets.refuse_keys_in_clear(desired, "http://203.0.113.9:80")

    targets.refuse_keys_in_clear(desired, "http://10.0.0.9:80")
    plain = dataclasses.replace(desired, task=parse({"service": {}, "resources": {"ports": 80}}))
    chosen = desired.with_options(checks_run="before_traffic")
    for allowed in (plain, chosen, desired.with_options(checks=(Check(),))):
        targets.refuse_keys_in_clear(allowed, "http://203.0.113.9:80")
