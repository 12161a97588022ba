"""The list of steps that each kind of controller gets."""

import pytest

from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.rollout import steps
from pulumi_skyserve.lifecycle.rollout.steps import CheckEndpoint, ProbeEndpoint, Resume, Wait
from pulumi_skyserve.model.address import LOCAL
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.options import ServiceOptions
from tests.lifecycle.scripted import SKYLET, TASK

CHECK, UPDATE = Check("/v1"), steps.Update("rolling")


@pytest.mark.parametrize(
    ("controller", "start", "options", "rest"),
    [
        (LOCAL, UPDATE, {}, [Wait(0, 5)]),
        (LOCAL, Resume(), {}, [Wait(1.5, 5), CheckEndpoint(CHECK)]),
        (SKYLET, UPDATE, {}, [Wait(11, 25), ProbeEndpoint(), CheckEndpoint(CHECK)]),
        (SKYLET, UPDATE, {"settle_seconds": 0, "checks": ()}, [Wait(0, 25), ProbeEndpoint()]),
        (SKYLET, steps.Create(), {"wait": False}, []),
    ],
)
def test_steps(controller, start, options, rest):
    desired = Desired(
        "llm", controller, TASK, options=ServiceOptions(**{"checks": (CHECK,)} | options)
    )

    assert steps.for_version(desired, start) == [start, *rest]
