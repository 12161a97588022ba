"""What counts as having passed, what a quick status may do, and who may remove a service."""

import dataclasses
import threading

import pytest

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.errors import RefusedError, UnreachableError
from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import listings, operations, refresh
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.ownership import orphans
from pulumi_skyserve.lifecycle.plan import preview
from pulumi_skyserve.lifecycle.plan.decision import Action
from pulumi_skyserve.lifecycle.revisions import content, history
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.model import address
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.model.revision import History, Revision
from tests.lifecycle.faults import PROGRAM
from tests.lifecycle.scripted import SKYLET, TASK, Scripted, snapshot
from tests.support import traffic, wait_until
from tests.support.engine import Report

READY = (2, "READY")
DESIRED = Desired("llm", SKYLET, TASK, owner="tests/dev/service/llm")
STATE = State(DESIRED, "scripted", "h", "token", {"version": 2})
CRASH = {"envs": {"BEHAVIOUR": "crash"}}


def failure(engine, **program):
    with pytest.raises(SkyServeError) as raised:
        engine.up(**PROGRAM | program)
    return str(raised.value)


def test_a_version_that_was_only_accepted_is_no_target_for_a_rollback(engine):
    engine.up(**PROGRAM | {"run": "sleep 600", "wait": False})

    assert "There was no rollback: no earlier task was seen to pass" in failure(engine, **CRASH)


@pytest.mark.parametrize("rows", [[(1, "READY")], []], ids=["serving", "asleep"])
def test_on_an_api_server_a_version_that_the_state_never_saw_pass_is_not_stable(rows):
    policy = {"replica_policy": {"min_replicas": 0, "max_replicas": 1, "target_qps_per_replica": 1}}
    task = tasks.parse(TASK.document | {"run": "a", "service": {"readiness_probe": "/", **policy}})
    sent = Desired("llm", address.parse("http://127.0.0.1:1"), task, owner=DESIRED.owner)
    mark = Annotation(history=History(Revision(content.id_of(task, ()), checked=False)).pack())
    live = snapshot(*rows, version=1, task=task, annotation=mark, target=len(rows))
    state = State(sent, "scripted", "h", "token", {"version": 1}, settled=False)

    assert history.read(live, None, sent.capabilities).stable
    assert not history.for_program(live, state, dataclasses.replace(sent, task=TASK)).stable


def test_a_rollback_goes_past_an_unwaited_version_unless_that_passes(engine, local):
    def unwaited(**program):
        engine.up(**PROGRAM | {"wait": False} | program)
        return lambda: local.find(engine.outputs["name"], "service")

    endpoint = engine.up(**PROGRAM, envs={"LABEL": "first"})["endpoint"]
    unwaited(run="sleep 600")
    assert "Rolled back" in failure(engine, **CRASH)
    assert traffic.get(endpoint)["label"] == "first"

    live = unwaited(envs={"LABEL": "second"})
    wait_until(lambda: live().active_versions == (live().version,))
    assert "Rolled back" in failure(engine, **CRASH)
    assert traffic.get(endpoint)["label"] == "second"


def test_a_preview_starts_no_local_controller_and_says_what_it_could_not_see(engine, home):
    engine.up(**PROGRAM | {"replicas": 0})
    launcher.stop(home, stop_replicas=True)

    assert not engine.preview(**PROGRAM | {"replicas": 0}).changed

    assert "rests on Pulumi's state alone" in engine.report
    assert launcher.describe(home) is None


def test_a_runs_quick_statuses_share_one_allowance_and_a_late_answer_still_serves(monkeypatch):
    monkeypatch.setattr(listings, "QUICK_STATUS_SECONDS", 0.05)
    answer, waits, wait = threading.Event(), [], listings.futures.wait
    monkeypatch.setattr(listings.futures, "wait", lambda f, s: waits.append(s) or wait(f, s))
    controller = Scripted(lambda _: answer.wait(60) and [])

    assert all(preview.quick_status(controller.ctx, STATE) is None for _ in range(3))

    assert waits == [0.05, 0, 0]
    assert len(controller.report.lines) == 1
    answer.set()
    wait_until(lambda: preview.quick_status(controller.ctx, STATE) == {})


def test_a_run_that_deploys_waits_for_a_slow_controller_and_fails_without_one(monkeypatch):
    monkeypatch.setattr(listings, "QUICK_STATUS_SECONDS", 0)
    slow, silent = Scripted(lambda _: []), Scripted(lambda _: UnreachableError("No answer."))
    for controller in (slow, silent):
        controller.ctx.run.deploys.set()

    assert preview.quick_status(slow.ctx, STATE) == {}
    with pytest.raises(SkyServeError, match="can't tell that 'llm' serves"):
        preview.quick_status(silent.ctx, STATE)


def test_a_service_that_has_lost_every_replica_is_warned_of():
    controller = Scripted(lambda _: [snapshot((2, "FAILED_PROBING"), target=2, status="FAILED")])

    preview.plan(controller.ctx, STATE, DESIRED)

    assert "has no ready replica. It is FAILED." in controller.report


@pytest.mark.parametrize(
    ("rows", "action"), [([(3, "STARTING")], Action.RESUME), ([(3, "READY")], Action.NONE)]
)
def test_a_later_version_of_the_same_task_is_unfinished_until_a_replica_is_ready(rows, action):
    controller = Scripted(lambda _: [snapshot(*rows, version=3, target=2)])

    assert preview.plan(controller.ctx, STATE, DESIRED)[0].action is action


def test_a_run_takes_one_listing_and_parses_no_task_of_a_quiet_service():
    asked = []
    quiet = dataclasses.replace(
        snapshot(READY, READY), load_stored=pytest.fail, mentions=lambda word: word == "token"
    )
    controller = Scripted(lambda _: asked.append("status") or [quiet])

    for _ in range(3):
        assert refresh.read(controller.ctx, STATE).outputs["ready_replicas"] == 2
        assert preview.plan(controller.ctx, STATE, DESIRED)[0].action is Action.NONE

    assert asked == ["status"]


def test_a_listing_is_never_enough_to_forget_a_service():
    answers = iter([[], [snapshot(READY, READY)]])
    assert refresh.read(Scripted(lambda _: next(answers)).ctx, STATE)

    with pytest.raises(UnreachableError):
        refresh.read(Scripted(lambda _: UnreachableError("no")).ctx, STATE)


def test_a_version_that_a_reserved_one_hides_is_still_repaired():
    controller = Scripted(lambda _: [snapshot((3, "READY"), version=4, task=None)])

    assert preview.plan(controller.ctx, STATE, DESIRED)[0].action is Action.RESUME


def test_a_plain_up_fails_on_a_broken_service_and_deletes_nothing():
    controller = Scripted(lambda _: [snapshot(READY, status="CONTROLLER_FAILED")])

    assert preview.plan(controller.ctx, STATE, DESIRED)[0].action is Action.RESUME
    with pytest.raises(SkyServeError, match=r"is CONTROLLER_FAILED\. `pulumi up --refresh`"):
        operations.update(controller.ctx, STATE, DESIRED)

    assert not controller.calls


def test_a_create_that_was_refused_is_no_unknown_outcome():
    def refuse(*_):
        raise RefusedError("No.")

    controller = Scripted(lambda _: [])
    controller.create = refuse

    with pytest.raises(RefusedError, match=r"^No\.$"):
        operations.create(controller.ctx, DESIRED)


def test_a_cancelled_run_sends_no_delete():
    controller = Scripted(lambda _: [snapshot(READY)])
    controller.ctx.run.cancelled.set()

    with pytest.raises(SkyServeError, match="Cancelled"):
        operations.delete(controller.ctx, STATE)

    assert not controller.calls


STACK = {"label": "tests/dev/", "backend": "s3://ours"}


def owned(name, owner, backend=STACK["backend"]):
    annotation = Annotation(owner, backend=backend)
    return snapshot(READY, READY, name=name, annotation=annotation, mentions=owner.__contains__)


def test_nobody_is_told_to_remove_a_service_whose_backend_is_not_recorded():
    text = orphans.warning(owned("old", DESIRED.owner, backend=""), DESIRED.controller, "s3://ours")
    assert "may belong to a stack of the same name" in text and " down " not in text


@pytest.mark.parametrize(
    ("recorded", "reported"),
    [({"llm", "sibling"}, ["earlier", "removed"]), (None, ["earlier"]), ({"x"}, ["earlier"])],
    ids=["with the state", "without", "with another stack's"],
)
def test_orphans_are_told_from_siblings_and_from_other_stacks(recorded, reported):
    owners = {
        "llm": DESIRED.owner,
        "earlier": DESIRED.owner,
        "sibling": "tests/dev/service/sibling",
        "removed": "tests/dev/service/removed",
        "theirs": "team/tests/dev/service/llm",
    }
    live = [owned(name, owner) for name, owner in owners.items()]
    live.append(owned("in-another-backend", DESIRED.owner, backend="s3://theirs"))
    stack = type("Stack", (), {**STACK, "recorded": lambda _: recorded})()
    controller, report = Scripted(lambda _: live), Report()
    ctx = Context(report, lambda _: controller, stack=stack)

    for _ in range(2):
        refresh.read(ctx, STATE)

    assert [line.split("'")[1] for line in report.lines] == reported


@pytest.mark.parametrize(("last", "exports"), [("sibling", 0), ("new", 1)])
def test_the_state_is_read_only_once_no_sibling_can_explain_a_service(last, exports):
    owners = {"llm": DESIRED.owner, "sibling": "tests/dev/service/sibling"}
    listing = {name: owned(name, owner) for name, owner in owners.items()}
    reads, report = [], Report()
    recorded = {"recorded": lambda _: reads.append(1) or {"llm"}}
    ctx = Context(report, stack=type("Stack", (), STACK | recorded)())
    ctx.run.siblings.declared = 2

    orphans.report(ctx, DESIRED, listing, wait_seconds=0)
    assert not reads
    coming = dataclasses.replace(DESIRED, name=last, owner=f"tests/dev/service/{last}")
    orphans.report(ctx, coming, listing, wait_seconds=0)

    assert len(reads) == len(report.lines) == exports
