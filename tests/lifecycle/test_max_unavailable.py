"""Which old replicas make room for new ones."""

import dataclasses

import pytest

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.conditions import Goal
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.errors import RolloutError
from pulumi_skyserve.lifecycle.rollout import loop, planner
from pulumi_skyserve.lifecycle.rollout.steps import max_unavailable, send
from pulumi_skyserve.model.options import ServiceOptions
from tests.lifecycle import scripted
from tests.lifecycle.scripted import SKYLET, TASK, Scripted, snapshot

THREE = tasks.parse({"service": {"replicas": 3}, "resources": {"ports": 8080}, "run": "serve"})
OLD, NEW, WAITING, LEAVING = (1, "READY"), (2, "READY"), (2, "PROVISIONING"), (1, "SHUTTING_DOWN")


@pytest.mark.parametrize(
    ("seen", "allowed", "ended"),
    [
        (snapshot(OLD, OLD, OLD), 1, [3]),
        (snapshot(OLD, OLD, OLD, WAITING, WAITING, WAITING), 2, [3, 2]),
        (snapshot(OLD, OLD, LEAVING, WAITING, WAITING, WAITING), 1, []),
        (snapshot(OLD, OLD, (2, "STARTING"), WAITING, WAITING), 1, []),
        (snapshot(OLD, OLD, NEW, WAITING, WAITING), 1, [2]),
        (snapshot(OLD, OLD, NEW, WAITING, WAITING, active_versions=(1,)), 1, []),
        (snapshot(OLD, (1, "NOT_READY"), OLD), 1, [2]),
        (snapshot(OLD, OLD, OLD, *[(2, "STARTING")] * 3), 1, []),
    ],
)
def test_an_old_replica_ends_only_if_it_is_spare_and_in_the_way(seen, allowed, ended):
    found = max_unavailable.to_end(seen, Goal("h", 2, THREE, had=3), allowed)

    assert [row.replica_id for row in found] == ended


def test_a_service_that_grows_keeps_its_floor_from_the_count_that_it_had():
    assert len(max_unavailable.to_end(snapshot(OLD, OLD), Goal("h", 2, THREE, had=2), 1)) == 1


def test_a_wait_for_capacity_names_max_unavailable_and_ends_nothing():
    controller = Scripted(lambda _: [snapshot(OLD, OLD, WAITING, WAITING)])
    desired = Desired("llm", SKYLET, TASK, options=ServiceOptions(timeout_seconds=60))
    rollout = scripted.rollout(controller, desired, snapshot(OLD, OLD, version=1))

    with pytest.raises(RolloutError, match="if the quota is full, set max_unavailable"):
        loop.roll_out(rollout, send.Update("rolling")).result()

    assert controller.calls == ["update"]


def test_a_service_makes_room_after_its_update_and_a_pool_on_skypilot_before():
    update = send.Update("rolling")
    service = Desired("llm", SKYLET, THREE, options=ServiceOptions(max_unavailable=1))
    pool = dataclasses.replace(service, task=tasks.parse({"pool": {"workers": 3}}))

    def steps(desired, first):
        return planner.for_version(scripted.rollout(Scripted(None), desired), first)

    assert steps(service, update)[0:3:2] == [update, max_unavailable.MakeRoom(1)]
    assert steps(pool, update)[:2] == [max_unavailable.ShrinkPool(1), update]
    assert max_unavailable.MakeRoom(1) not in steps(service, send.Create())
