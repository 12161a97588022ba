"""On SkyPilot, a run launches nothing beside the machines that an earlier one left going."""

import dataclasses

import pytest

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.plan import sizes, unfinished
from pulumi_skyserve.lifecycle.revisions.history import Revisions
from pulumi_skyserve.lifecycle.rollout import loop, planner, rollback
from pulumi_skyserve.lifecycle.rollout.steps import leftovers, send, wait
from pulumi_skyserve.lifecycle.rollout.steps.base import Progress
from pulumi_skyserve.model import hold
from pulumi_skyserve.model.check_result import CheckResult
from pulumi_skyserve.model.options import ServiceOptions
from pulumi_skyserve.model.revision import History, Revision
from tests.lifecycle.scripted import SKYLET, TASK, Scripted, rollout, snapshot

STABLE, NEXT = (tasks.parse(TASK.document | {"run": run}) for run in ("stable", "next"))
HELD = hold.holding(TASK, 2, 2, 600, set())
OLD, PASSED = [(1, "READY")] * 2, (CheckResult("GET /", "request", 0.1),)


def after_a_kill(controller, results=(), **options):
    """A rollout of a third task, on a service whose version 2 is unfinished."""
    (live,), stable = controller.world(0), Revision("stable", 1, 1, task=STABLE.document)
    desired = Desired("llm", SKYLET, NEXT, owner="me", options=ServiceOptions(**options))
    return dataclasses.replace(
        rollout(controller, desired, live),
        revisions=Revisions((stable,), Revision("killed", 2, 2, results=results)),
        history=History(Revision("next"), (stable,)),
        way_back=dataclasses.replace(desired, task=STABLE),
    )


def seconds_waited(world, results=()):
    controller = Scripted(lambda time: [snapshot(*world(time))])
    run = after_a_kill(controller, results)
    loop.run(run, [leftovers.WaitGone()], Progress(run.live)).result()
    return controller.time


@pytest.mark.parametrize(("status", "results"), [("READY", ()), ("STARTING", PASSED)])
def test_it_waits_for_the_replicas_that_a_version_is_about_to_retire(status, results):
    def world(time):
        old = "READY" if time < 30 else "SHUTTING_DOWN"
        return [(1, old)] * 2 * (time < 200) + [(2, status if time < 10 else "READY")] * 2

    assert 200 <= seconds_waited(world, results) < 260


@pytest.mark.parametrize("new", [["STARTING"] * 2, ["READY", "FAILED"], []])
def test_it_does_not_wait_for_replicas_that_still_have_to_serve(new):
    assert seconds_waited(lambda _: OLD + [(2, status) for status in new]) == 0


def test_it_gives_up_on_a_release_that_never_takes_over():
    assert 0 < seconds_waited(lambda _: OLD + [(2, "STARTING")] * 2, PASSED) < 90


@pytest.mark.parametrize(
    ("rows", "task", "results", "calls"),
    [
        ([(2, "STARTING")] * 2, HELD, (), ["update"]),
        ([], HELD, (), ["update"]),
        ([], TASK, (), ["update"]),
        ([(2, "FAILED")], TASK, (), []),
        ([(2, "STARTING")] * 2, TASK, PASSED, []),
    ],
    ids=["held", "held, not launched", "not launched", "failed", "released"],
)
def test_the_stable_task_goes_first_unless_it_could_come_too_late(rows, task, results, calls):
    controller = Scripted(lambda _: [snapshot(*OLD, *rows, task=task)])

    rollback.end_earlier_hold(after_a_kill(controller, results))

    assert controller.calls == calls


@pytest.mark.parametrize(
    ("rows", "task", "most"),
    [
        ([*OLD, (2, "STARTING"), (2, "STARTING")], HELD, 4),
        ([*OLD, (2, "READY"), (2, "READY")], TASK, 4),
        ([(1, "READY"), (2, "STARTING")], HELD, 5),
        ([(1, "READY"), (2, "READY"), (2, "STARTING")], TASK, 6),
    ],
    ids=["ended first", "taking over", "a stable replica was lost", "half rolled out"],
)
def test_the_peak_counts_leftovers_that_cannot_be_ended_first(rows, task, most):
    run = after_a_kill(Scripted(lambda _: [snapshot(*rows, task=task)]))

    leftover = unfinished.overlapping(run.revisions, run.live, run.way_back, run.desired)

    transition = sizes.Transition(TASK, run.desired, "replicas", leftover=leftover)
    assert sizes.peak(transition) == f"peak {most} replicas"


def test_a_hold_is_checked_only_once_a_killed_runs_replicas_have_gone():
    run = after_a_kill(Scripted(lambda _: [snapshot(*OLD, (2, "STARTING"), task=HELD)]))

    steps = planner.for_version(run, send.Update("rolling"), held=2)

    assert steps[1:3] == [leftovers.EndLeftovers(), leftovers.WaitGone()]


def test_a_machine_that_never_goes_does_not_use_up_the_timeout():
    def world(time):
        new = [(3, "STARTING" if time < 400 else "READY")] * 2 * len(controller.calls)
        return [snapshot((1, "SHUTTING_DOWN"), *new, version=2 + len(controller.calls))]

    controller = Scripted(world)
    run = after_a_kill(controller, timeout_seconds=300)
    steps = [leftovers.WaitGone(), send.Update("rolling"), wait.WaitReady(0, 0)]

    assert loop.run(run, steps, Progress(run.live)).result().ready_count == 2
