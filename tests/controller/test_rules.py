"""The controller's pure decisions."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulumi_skyserve import task as tasks
from pulumi_skyserve.controller.reconcile import autoscale, decisions
from pulumi_skyserve.controller.reconcile.decisions import Desired, LiveReplica
from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.hold import Hold
from pulumi_skyserve.traffic.counts import RequestWindow


def old(replica_id, status="READY", **fields):
    return LiveReplica(replica_id, 1, status, **{"matches": False, "routed": True} | fields)


def new(replica_id, status="READY", **fields):
    return LiveReplica(replica_id, 2, status, matches=True, **fields)


def test_rolling_drops_an_old_replica_for_each_new_one_that_is_ready():
    actions = decisions.decide([old(1), old(2), new(3), new(4, "STARTING")], Desired(2, 2))
    assert (actions.launch, actions.route, actions.retire) == (0, [3], [2])


def test_blue_green_switches_all_at_once():
    desired = Desired(2, 2, blue_green=True)
    half = decisions.decide([old(1), old(2), new(3), new(4, "STARTING")], desired)
    whole = decisions.decide([old(1), old(2), new(3), new(4)], desired)
    assert (list(half.route), half.retire) == ([], [])
    assert (sorted(whole.route), sorted(whole.retire)) == ([3, 4], [1, 2])


def test_scaling_down_takes_the_unready_then_the_idle_then_the_newest():
    replicas = [new(1, "STARTING"), new(2, routed=True), new(3, routed=True), new(4, busy=True)]
    assert decisions.decide(replicas, Desired(2, 2)).retire == [1, 3]
    assert 4 not in decisions.decide(replicas, Desired(2, 0)).retire


def test_a_launch_waits_for_replicas_that_never_served_but_not_for_those_that_drain():
    held = decisions.decide([old(1), old(2, "STARTING", routed=False)], Desired(2, 1))
    assert (held.retire, held.launch) == ([2], 0)
    assert decisions.decide([old(1)], Desired(2, 1), leaving=1, superseded=1).launch == 0
    assert decisions.decide([old(1)], Desired(2, 1), leaving=1).launch == 1


@pytest.mark.parametrize(
    ("before", "released", "count"), [(3, True, 2), (3, False, 3), (0, False, 0), (None, False, 2)]
)
def test_the_count_outlasts_a_hold(before, released, count):
    assert autoscale.count_after_hold(Hold(2, 60, {}, 1), before, released) == count


@st.composite
def fleets(draw):
    replicas = []
    for replica_id in range(draw(st.integers(0, 8))):
        version, status = draw(st.integers(1, 3)), draw(st.sampled_from(statuses.REPLICA_LIVE))
        routed = status not in statuses.REPLICA_BOOTING and draw(st.booleans())
        replicas.append(LiveReplica(replica_id, version, status, version == 3, routed))
    return replicas


@settings(max_examples=500, derandomize=True)
@given(fleets(), st.integers(0, 4), st.booleans(), st.booleans())
def test_a_step_never_costs_capacity_and_blue_green_never_mixes(replicas, count, switch, blocked):
    actions = decisions.decide(replicas, Desired(3, count, blue_green=switch, blocked=blocked))

    before = [m for m in replicas if m.routed and m.status == "READY"]
    left = [m for m in replicas if m.replica_id not in actions.retire]
    after = [m for m in left if m.status == "READY" and (m.routed or m.replica_id in actions.route)]
    assert len(after) >= min(len(before), count)
    if any(not m.matches and not m.routed for m in replicas):
        assert not actions.launch
    else:
        assert blocked or sum(m.matches for m in left) + actions.launch == count
    if switch and actions.route:
        assert all(m.matches for m in after)


@settings(deadline=None)
@given(fleets(), st.integers(0, 4), st.integers(1, 3), st.integers(0, 2))
def test_making_room_keeps_a_floor_and_a_ceiling(replicas, count, allowed, leaving):
    actions = decisions.decide(replicas, Desired(3, count, max_unavailable=allowed), leaving)

    before = [m for m in replicas if m.routed and m.status == "READY"]
    left = [m for m in replicas if m.replica_id not in actions.retire]
    after = [m for m in left if m.status == "READY" and (m.routed or m.replica_id in actions.route)]
    assert len(after) >= min(len(before), count - allowed)
    assert not actions.launch or len(replicas) + leaving + actions.launch <= count


def scaled(**policy):
    service = {"replica_policy": {"min_replicas": 0, "max_replicas": 4, **policy}}
    return tasks.parse({"service": service, "resources": {"ports": 1}})


@pytest.mark.parametrize(("requests", "desired"), [(0, 0), (1, 1), (120, 1), (121, 2), (10**6, 4)])
def test_the_desired_count_is_last_minutes_rate_over_the_target(requests, desired):
    assert autoscale.desired_replicas(scaled(target_qps_per_replica=2), requests, False) == desired


def test_requests_leave_the_window_after_a_minute():
    window = RequestWindow()
    for now in (100.1, 100.9, 130):
        window.add(now)
    assert [window.count(now) for now in (131, 161, 191)] == [3, 1, 0]


def test_a_desired_count_must_last_for_its_delay_except_when_leaving_zero():
    task, delay = scaled(target_qps_per_replica=1), autoscale.Hysteresis()
    history = [(0, 2, 0), (2, 3, 10), (2, 2, 200), (2, 3, 210), (2, 3, 509), (2, 3, 510)]
    history += [(3, 0, 520), (3, 0, 1719), (3, 0, 1720)]
    assert [delay.step(task, *each) for each in history] == [2, 2, 2, 2, 2, 3, 3, 3, 0]


@pytest.mark.parametrize(
    ("target", "pending", "running", "desired"),
    [
        (0, 1, 0, 1),
        (1, 3, 1, 2),
        (2, 2, 2, 2),
        (3, 1, 1, 2),
        (3, 9, 3, 3),
        (3, 0, 2, 2),
        (3, 0, 0, 0),
    ],
)
def test_a_pool_follows_its_queue(target, pending, running, desired):
    task = tasks.parse({"pool": {"min_workers": 0, "max_workers": 3, "queue_length_threshold": 2}})
    assert autoscale.desired_workers(task, target, pending, running) == desired
