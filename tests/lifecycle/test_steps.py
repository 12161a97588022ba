"""The list of steps that each kind of controller gets."""

import pytest

from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.rollout import steps
from pulumi_skyserve.lifecycle.rollout.steps import (
    CheckEndpoint,
    CheckHeld,
    Hold,
    MakeRoom,
    ProbeEndpoint,
    RecordLive,
    Resume,
    Wait,
    WaitHeld,
)
from pulumi_skyserve.model.address import LOCAL
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.options import ServiceOptions
from tests.lifecycle.scripted import SKYLET, TASK

CHECK, COMPARED, UPDATE = Check("/v1"), Check(same_as_live=True), steps.Update("rolling")


def listed(controller, start, held=0, **options):
    options = ServiceOptions(**{"checks": (CHECK,)} | options)
    return steps.for_version(Desired("llm", controller, TASK, options=options), start, held)


@pytest.mark.parametrize(
    ("controller", "start", "options", "rest"),
    [
        (LOCAL, UPDATE, {}, [Wait(0, 5), CheckEndpoint(CHECK)]),
        (LOCAL, Resume(), {}, [Wait(1.5, 5), CheckEndpoint(CHECK)]),
        (SKYLET, UPDATE, {}, [Wait(11, 25), ProbeEndpoint(), CheckEndpoint(CHECK)]),
        (SKYLET, UPDATE, {"settle_seconds": 0, "checks": ()}, [Wait(0, 25), ProbeEndpoint()]),
        (SKYLET, steps.Create(), {"wait": False}, []),
    ],
)
def test_steps_without_a_hold(controller, start, options, rest):
    assert listed(controller, start, **options) == [start, *rest]


def test_a_comparison_after_traffic_asks_the_live_version_first():
    assert listed(LOCAL, UPDATE, checks=(CHECK, COMPARED))[:2] == [RecordLive(COMPARED), UPDATE]


def test_replicas_that_were_all_held_do_not_settle_again():
    assert listed(SKYLET, UPDATE, held=2) == [
        *(Hold(2), WaitHeld(0), CheckHeld(CHECK), WaitHeld(0)),
        *(steps.Update("rolling", settled=True), Wait(0, 25), ProbeEndpoint()),
    ]


def test_a_trial_makes_room_for_one_and_then_for_the_rest():
    assert listed(SKYLET, UPDATE, held=1, trial=True, max_unavailable=2) == [
        *(Hold(1), WaitHeld(1), CheckHeld(CHECK), WaitHeld(0)),
        *(UPDATE, MakeRoom(2), Wait(11, 25), ProbeEndpoint()),
    ]
