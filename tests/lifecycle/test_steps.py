"""The list of steps that each kind of controller gets."""

import pytest

from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.rollout import planner
from pulumi_skyserve.lifecycle.rollout.steps.check import (
    CheckEndpoint,
    CheckHeld,
    ProbeEndpoint,
    RecordBaselines,
)
from pulumi_skyserve.lifecycle.rollout.steps.hold import Hold, WaitHeld
from pulumi_skyserve.lifecycle.rollout.steps.leftovers import EndLeftovers
from pulumi_skyserve.lifecycle.rollout.steps.max_unavailable import MakeRoom
from pulumi_skyserve.lifecycle.rollout.steps.send import Create, ReadStatus, Resume, Update
from pulumi_skyserve.lifecycle.rollout.steps.wait import WaitReady
from pulumi_skyserve.model.address import LOCAL
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.options import ServiceOptions
from tests.lifecycle.scripted import SKYLET, TASK, Scripted, rollout, snapshot

CHECK, COMPARED, UPDATE = Check("/v1"), Check(same_as_live=True), Update("rolling")


def planned(controller, **options):
    options = ServiceOptions(**{"checks": (CHECK,)} | options)
    return rollout(Scripted(None), Desired("llm", controller, TASK, options=options), snapshot())


def listed(controller, start, held=0, **options):
    return planner.for_version(planned(controller, **options), start, held)


@pytest.mark.parametrize(
    ("controller", "start", "options", "rest"),
    [
        (LOCAL, UPDATE, {}, [WaitReady(0, 5), CheckEndpoint(CHECK)]),
        (LOCAL, Resume(), {}, [WaitReady(1.5, 5), CheckEndpoint(CHECK)]),
        (SKYLET, UPDATE, {}, [WaitReady(11, 25), ProbeEndpoint(), CheckEndpoint(CHECK)]),
        (SKYLET, UPDATE, {"settle_seconds": 0, "checks": ()}, [WaitReady(0, 25), ProbeEndpoint()]),
        (SKYLET, Create(), {"wait": False}, [ReadStatus()]),
    ],
)
def test_steps_without_a_hold(controller, start, options, rest):
    assert listed(controller, start, **options) == [start, EndLeftovers(), *rest]


def test_a_comparison_after_traffic_asks_the_live_version_first():
    later = planned(LOCAL, checks=(CHECK, COMPARED), checks_run="after_traffic")

    assert planner.for_rollout(later, UPDATE)[:2] == [RecordBaselines(), UPDATE]


def test_replicas_that_were_all_held_do_not_settle_again():
    assert listed(SKYLET, UPDATE, held=2) == [
        *(Hold(2), EndLeftovers(), WaitHeld(0), CheckHeld(CHECK), WaitHeld(0)),
        *(Update("rolling", settled=True), EndLeftovers(), WaitReady(0, 25), ProbeEndpoint()),
    ]


def test_a_trial_makes_room_for_one_and_then_for_the_rest():
    assert listed(SKYLET, UPDATE, held=1, trial=True, max_unavailable=2) == [
        *(Hold(1), EndLeftovers(), WaitHeld(1), CheckHeld(CHECK), WaitHeld(0)),
        *(UPDATE, EndLeftovers(), MakeRoom(2), WaitReady(11, 25), ProbeEndpoint()),
    ]
