"""What a hold makes of a task, when there is one, and what the provider does during it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import conditions, manual_changes, refresh, releasing
from pulumi_skyserve.lifecycle.checks.target import Target
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import RolloutError
from pulumi_skyserve.lifecycle.plan import hold_size
from pulumi_skyserve.lifecycle.rollout import loop
from pulumi_skyserve.lifecycle.rollout.steps import hold as hold_steps
from pulumi_skyserve.lifecycle.rollout.steps.send import Update
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.metrics import status
from pulumi_skyserve.model import effects, hold
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.options import ServiceOptions
from tests.lifecycle import scripted
from tests.lifecycle.faults import PROGRAM
from tests.lifecycle.scripted import SKYLET, TASK, Scripted, snapshot
from tests.support import traffic
from tests.support.engine import Report

CHECKED = {"checks": (Check(),)}
OLD, NEW = (1, "READY"), (2, "READY")
HELD = (2, "STARTING", "http://127.0.0.1:1")


def task(run="other", **service):
    return tasks.parse({"service": service, "resources": {"ports": 8080}, "run": run})


def desired(of=TASK, **options):
    return Desired("llm", SKYLET, of, options=ServiceOptions(**options))


POLICIES = st.fixed_dictionaries(
    {
        "min_replicas": st.integers(0, 4),
        "max_replicas": st.integers(4, 9),
        "target_qps_per_replica": st.sampled_from([2, 0.5]),
    },
    optional={
        "num_overprovision": st.integers(0, 2),
        "upscale_delay_seconds": st.sampled_from([300, 7]),
    },
)
PROBES = st.fixed_dictionaries(
    {"path": st.just("/health")},
    optional={
        "initial_delay_seconds": st.sampled_from([1200, 3, 2.5]),
        "headers": st.just({"Key": "value"}),
        "post_data": st.just({"a": [1]}),
    },
)
SIZES = st.builds(dict, replicas=st.integers(0, 5)) | st.builds(dict, replica_policy=POLICIES)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(SIZES, PROBES | st.just("/"), st.integers(2, 5))
def test_a_hold_can_be_undone_and_changes_no_replica(size, probe, count):
    mine = task(readiness_probe=probe, **size)

    held = tasks.from_stored(hold.holding(mine, count, 3, 99.5).document)

    assert hold.released(held) == mine
    assert effects.replica_part(held.document) == effects.replica_part(mine.document)
    assert held.scaling.max_replicas + held.scaling.num_overprovision == count
    assert held.probe.initial_delay_seconds == 100


@pytest.mark.parametrize(
    ("options", "wanted", "count"),
    [
        ({}, 3, 0),
        (CHECKED, 3, 3),
        (CHECKED, 0, 1),
        (CHECKED | {"max_unavailable": 2}, 3, 2),
        (CHECKED | {"checks_run": "after_traffic"}, 3, 0),
        (CHECKED | {"wait": False}, 3, 0),
        ({"trial": True}, 3, 1),
    ],
)
def test_how_many_are_held(options, wanted, count):
    assert hold_size.count(desired(**options), wanted) == count


def test_replicas_that_could_not_be_kept_are_tried_on_one():
    mounted = tasks.parse(TASK.document | {"file_mounts": {"/data": "s3://bucket"}})
    assert hold_size.count(desired(mounted, **CHECKED), 3) == 1


def test_a_task_that_may_be_serving_is_never_held():
    def count(seen, stable=None):
        return hold_size.for_update(desired(**CHECKED), seen, stable)

    beneath = [effects.replica_digest(TASK.document)]
    assert count(snapshot(NEW, NEW, task=task()), TASK) == 2
    assert count(snapshot((2, "STARTING"))) == 2
    assert count(snapshot(OLD, HELD, task=hold.holding(TASK, 1)), task()) == 2
    assert not count(snapshot(NEW, (2, "NOT_READY")))
    assert not count(snapshot(OLD, (2, "FAILED"), task=task()), TASK)
    assert not count(snapshot(OLD, HELD, task=hold.holding(task(), 1, beneath=beneath)))


@pytest.mark.parametrize(
    ("probes", "kind", "words"),
    [
        ([(0, "refused"), (1100, "refused")], conditions.Waiting, "1 starting (refused)"),
        ([(0, "refused"), (1201, "500")], conditions.Failed, "INITIAL_DELAY: no probe passed"),
        ([(0, "refused"), (1300, "")], conditions.Waiting, "settling"),
        ([(0, ""), (2, "")], conditions.Done, ""),
        ([(0, ""), (1, "500")], conditions.Failed, "relapsed: 500"),
    ],
)
def test_the_users_own_probe_and_delay_judge_a_held_replica(probes, kind, words):
    shown = conditions.ProbeHistory(0)
    for now, fault in probes:
        shown = shown.after(fault, now)

    outcome = hold_steps.held_status(
        snapshot(HELD), conditions.Goal("h", 2, TASK, held=1), {1: shown}, 1.5
    )

    assert isinstance(outcome, kind)
    assert words in getattr(outcome, "text", "")


def updating(world, **options):
    controller = Scripted(world)
    before = snapshot((*OLD, "http://127.0.0.1:1"), version=1, task=task())
    return controller, scripted.rollout(controller, desired(**options), before)


def test_replicas_out_of_reach_change_nothing_if_checks_must_come_first():
    controller, rollout = updating(list, checks_run="before_traffic", **CHECKED)

    with pytest.raises(SkyServeError, match=r"doesn't answer this machine.*Nothing was changed"):
        loop.roll_out(rollout, Update("rolling")).result()

    assert not controller.calls


def test_otherwise_they_take_traffic_first_with_a_warning():
    controller, rollout = updating(lambda _: [snapshot(NEW, NEW)], trial=True, timeout_seconds=99)

    loop.roll_out(rollout, Update("rolling")).result()

    assert controller.calls == ["update"]
    assert "takes traffic before it is tried: replica 1 doesn't answer" in controller.report


def test_a_hold_that_has_caught_a_serving_replica_is_released_at_once(monkeypatch):
    monkeypatch.setattr(Target, "answers", lambda *_: True)
    worlds = {1: snapshot(NEW, NEW), 2: snapshot((3, "READY"), (3, "READY"), version=3)}
    controller, rollout = updating(lambda _: [worlds[len(controller.calls)]], trial=True)

    assert loop.roll_out(rollout, Update("rolling")).result().version == 3

    assert "replica 1, which runs it, serves already" in controller.report


def test_a_hold_is_no_drift_but_a_refresh_and_a_metric_show_it():
    seen = snapshot(OLD, OLD, HELD, task=hold.holding(TASK, 1, 2, 5000))
    controller = Scripted(lambda _: [seen])

    found = refresh.read(controller.ctx, State(desired(), "scripted", "h", "", {"version": 1}))

    assert (found.drifted, found.trouble) == (None, "unfinished")
    assert "version 2 is held back from traffic" in controller.report
    gauges = {each.name: each for each in status.describe([seen, snapshot(name="b")], False)}
    assert [sample.value for sample in gauges["skyserve_version_held"].samples] == [1, 0]
    with pytest.raises(SkyServeError, match="middle of an update"):
        releasing.release(controller.ctx, controller, seen)


def test_a_second_hold_allows_for_the_time_that_the_first_has_used():
    seen = snapshot(HELD, task=hold.holding(TASK, 1, 2, 5000))
    assert hold_size.lifetime(desired(), seen) == 5000 + hold_size.lifetime(desired(), None)


@pytest.mark.parametrize(
    "options",
    [
        {"trial": True, "wait": False},
        {"checks_run": "before_traffic", "wait": False},
        {"trial": True, "checks_run": "after_traffic"},
    ],
)
def test_options_that_contradict_each_other_are_refused(options):
    with pytest.raises(SkyServeError, match="Remove"):
        ServiceOptions(**options)


def test_a_long_check_does_not_use_up_the_initial_delay(engine):
    probe = PROGRAM["readiness_probe"] | {"initial_delay_seconds": 3}
    program = PROGRAM | {"readiness_probe": probe, "checks": [{"command": ["sleep", "4"]}]}
    endpoint = engine.up(**program | {"checks": []})["endpoint"]

    engine.up(**program, envs={"LABEL": "second"})

    assert traffic.get(endpoint) | {"pid": 0} == {"label": "second", "pid": 0, "replica": 2}


def test_a_task_that_an_older_replica_serves_is_not_held(engine, local):
    probe = PROGRAM["readiness_probe"] | {"initial_delay_seconds": 3}
    program = PROGRAM | {"name": "taken", "readiness_probe": probe}
    before = traffic.get(engine.up(**program)["endpoint"])
    engine.current = None
    stuck = local.find("taken", "service").stored.task.document | {"setup": "sleep 600"}
    hotfix = Desired("taken", local.address, tasks.Task(stuck), options=ServiceOptions(wait=False))
    manual_changes.apply(Context(Report()), local.find("taken", "service"), hotfix)

    assert traffic.get(engine.up(**program)["endpoint"]) == before

    assert local.find("taken", "service").version == 3  # It was never held.


def test_a_changed_check_is_run_against_the_live_service(engine):
    engine.up(**PROGRAM)
    checks = [*PROGRAM["checks"], {"name": "blue", "path": "/check", "json": {"colour": "blue"}}]
    engine.preview(**PROGRAM | {"checks": checks})
    assert "the live service must pass 'blue'" in engine.report

    with pytest.raises(RolloutError, match=r"""The live .* 'blue' has "red" at colour"""):
        engine.up(**PROGRAM | {"checks": checks})

    checks[1]["json"] = {"colour": "red"}
    assert engine.up(**PROGRAM | {"checks": checks})["version"] == 1
    assert [line.split()[1] for line in engine.report.lines if "passed" in line] == ["'blue'"]


def test_a_comparison_after_traffic_uses_the_answers_from_before(engine):
    checks = [{"path": "/check", "same_as_live": ["colour"]}]
    program = PROGRAM | {"checks": checks, "checks_run": "after_traffic"}
    engine.up(**program)
    assert "passed in" in engine.report and "skipped" not in engine.report

    with pytest.raises(RolloutError, match=r"(?s)differs from the live version.*Rolled back"):
        engine.up(**program, envs={"COLOUR": "blue"})


def test_a_service_that_starts_empty_gets_a_replica_for_its_checks(engine):
    policy = {"min_replicas": 0, "max_replicas": 1, "target_qps_per_replica": 1}
    program = PROGRAM | {"replicas": None, "replica_policy": policy}

    with pytest.raises(RolloutError, match=r"(?s)failed a check.*nothing is left running"):
        engine.up(**program, envs={"ANSWER": "bad"})

    assert engine.up(**program)["ready_replicas"] == 0


def test_a_check_may_write_into_the_workdir(engine, tmp_path):
    (tmp_path / "app").mkdir()
    program = PROGRAM | {"workdir": "app", "trial": True}

    engine.up(**program | {"checks": [{"command": ["touch", "app/report"]}]})

    assert engine.outputs["version"] == 2
