"""Schedules, and the count that an autoscaler makes of the gateways' signals. Nothing runs."""

import collections
import dataclasses
import datetime
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulumi_skyserve import exposition
from pulumi_skyserve import task as tasks
from pulumi_skyserve.controller.reconcile import autoscale
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway import records
from pulumi_skyserve.gateway.agent import demand
from pulumi_skyserve.gateway.backends import Backend, Service
from pulumi_skyserve.gateway.signal import Sample, Signal, Targets
from pulumi_skyserve.metrics import signals
from pulumi_skyserve.model.gateway import Route, RouteStatus, ServiceRoute, SignalStatus
from pulumi_skyserve.model.scaling import SUPPLIED_QPS, Scaling, ScheduleWindow
from pulumi_skyserve.resources.contract import UNKNOWN
from tests.metrics.helpers import Page
from tests.resources.test_inputs import BASE, check, desired

TICK, MOST = 2, 40
RANGE = {"min_replicas": 0, "max_replicas": 4}
SCALED = BASE | {"gateways": ["local/front-1"], "replica_policy": RANGE}
SCALED |= {"scaling": {"target_concurrency": 4}}


def at(text):
    return datetime.datetime.fromisoformat(text).timestamp()


def weekly(*windows, timezone="UTC"):
    return Scaling(schedule=tuple(ScheduleWindow(*each) for each in windows), timezone=timezone)


@pytest.mark.parametrize(
    ("window", "inside", "outside"),
    [  # The 4th is a Monday.
        (("mon-fri", "08:00", "24:00"), ["04T08:00", "08T23:59"], ["04T07:59", "09T00:00"]),
        (("Fri - Mon", "8:30", "09:00"), ["10T08:30", "04T08:59"], ["05T08:30", "04T09:00"]),
        (("sunday", "22:00", "02:00"), ["10T22:00", "04T01:59"], ["10T01:00", "04T02:00"]),
        (("tues, thu", "18:00", "00:00"), ["05T23:59", "07T18:00"], ["06T00:00", "06T18:00"]),
    ],
)
def test_a_window_covers_its_hours(window, inside, outside):
    scaling = weekly((3, *window))
    found = [scaling.scheduled(at(f"2027-01-{each}+00:00")) for each in inside + outside]
    assert found == [3, 3, 0, 0]


def test_a_schedule_follows_the_wall_clock_when_the_clocks_change():
    office = weekly((2, "mon-sun", "08:00", "09:00"), timezone="Europe/Berlin")
    night = weekly((2, "sun", "02:00", "03:00"), timezone="Europe/Berlin")

    def hours(scaling, day):
        start = at(f"{day}T00:00+00:00")
        return [hour for hour in range(24) if scaling.scheduled(start + hour * 3600)]

    assert [hours(office, day) for day in ("2027-03-27", "2027-03-28")] == [[7], [6]]
    assert [hours(office, day) for day in ("2027-10-30", "2027-10-31")] == [[6], [7]]
    assert [hours(night, day) for day in ("2027-03-28", "2027-10-31")] == [[], [0, 1]]


WINDOWS = st.tuples(
    st.integers(1, 5),
    st.sampled_from(["mon-fri", "sat,sun", "sun", "fri-tue"]),
    st.integers(0, 23).map("{}:00".format),
    st.integers(0, 24).map("{}:00".format),
).filter(lambda window: window[2] != window[3])


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(WINDOWS, min_size=1, max_size=4))
def test_the_week_that_is_priced_is_the_week_that_is_kept(windows):
    scaling, monday = weekly(*windows), at("2027-01-04T00:30+00:00")
    kept = collections.Counter(scaling.scheduled(monday + hour * 3600) for hour in range(168))
    assert {count: round(part * 168) for count, part in scaling.week().items()} == kept


class Autoscaler:
    """The local controller's rule, told of the load by some gateways. The first is the holder."""

    def __init__(self, gateways=1, qps=SUPPLIED_QPS, concurrency=None, lost=0):
        policy = {"min_replicas": 0, "max_replicas": MOST, "target_qps_per_replica": qps}
        self.task = tasks.Task({"service": {"replica_policy": policy}})
        self.targets = Targets(qps, qps * MOST, concurrency)
        self.signals = [Signal() for _ in range(gateways)]
        self.window = collections.deque(maxlen=60 // TICK)
        self.lost, self.count = lost, 0

    def tick(self, samples, scheduled=0):
        (first, own), *others = zip(self.signals, samples, strict=True)
        targets = dataclasses.replace(self.targets, chosen=self.count)
        sent = sum(signal.step(sample, targets) for signal, sample in others)
        sent += first.step(own, targets, scheduled, sum(each.load for each, _ in others))
        counted = sum(each.new for each in samples if each.is_counted)
        self.window.append((sent + counted) * (1 - self.lost))
        self.count = autoscale.desired_replicas(self.task, sum(self.window), waiting=False)
        return self.count

    def counts(self, *samples, scheduled=0):
        """Each count that it wants in five minutes of such samples, after the first minute."""
        return set([self.tick(samples, scheduled) for _ in range(180)][30:])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.integers(0, 40), min_size=1, max_size=2),
    st.integers(0, 12),
    st.sampled_from([0.5, SUPPLIED_QPS, 2.5, 5]),
)
def test_the_count_is_the_higher_of_the_total_load_and_the_schedule(streams, scheduled, qps):
    autoscaler = Autoscaler(len(streams), qps, concurrency=2)
    found = autoscaler.counts(
        *(Sample(TICK, 1 if n else 0, n) for n in streams), scheduled=scheduled
    )
    assert found == {max(scheduled, -(-sum(streams) // 2))}


def test_a_schedule_holds_through_uneven_traffic_below_it():
    autoscaler, chance = Autoscaler(concurrency=4), random.Random(1)
    ticks = [Sample(TICK, 1, chance.randint(0, 16)) for _ in range(900)] + [Sample(TICK, 0, 0)] * 60
    assert set([autoscaler.tick([each], scheduled=4) for each in ticks][30:]) == {4}


@pytest.mark.parametrize(
    ("lost", "open_", "scheduled", "count"), [(0.05, 0, 30, 30), (0.25, 0, 3, 3), (0.2, 10, 0, 3)]
)
def test_the_signal_makes_up_for_requests_that_are_not_counted(lost, open_, scheduled, count):
    autoscaler, sample = Autoscaler(concurrency=4, lost=lost), Sample(TICK, 0, open_)

    found = {autoscaler.tick([sample], scheduled) for _ in range(600 // TICK)}
    assert max(found) == count
    assert autoscaler.counts(sample, scheduled=scheduled) == {count}

    autoscaler.lost = 0
    autoscaler.counts(sample, scheduled=scheduled)
    assert autoscaler.counts(sample, scheduled=scheduled) == {count}


def test_an_autoscaler_that_waits_out_its_delay_is_sent_no_more():
    signal, busy = Signal(), Sample(TICK, 0, 21)
    targets = Targets(1, MOST, concurrency=2, chosen=2, upscale_delay_seconds=300)
    assert max(signal.step(busy, targets) for _ in range(330 // TICK)) == 21


def test_requests_count_only_by_a_target_of_the_tasks_own():
    busy = Sample(TICK, new=50, open=1)
    assert Autoscaler(qps=10).counts(busy, scheduled=2) == {3}
    assert Autoscaler().counts(busy, scheduled=2) == {2}
    assert Autoscaler().counts(busy) == {1}
    assert Autoscaler(qps=5, concurrency=4).counts(busy) == {1}


def test_through_the_endpoint_the_higher_of_the_two_targets_counts():
    def counts(new, open_, scheduled=0):
        sample = Sample(TICK, new, open_, is_counted=True)
        return Autoscaler(qps=2, concurrency=4).counts(sample, scheduled=scheduled)

    assert (counts(18, 4), counts(2, 10), counts(6, 4, scheduled=4)) == ({5}, {3}, {4})


def test_a_service_stays_awake_for_a_request_too_quick_to_see_and_then_sleeps():
    autoscaler, idle = Autoscaler(concurrency=16), [Sample(TICK, 0, 0)]
    rare = ([Sample(TICK, 1, 0)] + idle * 23) * 10
    assert {autoscaler.tick([each]) for each in rare} == {1}
    assert [autoscaler.tick([each]) for each in idle * 60][-1] == 0


def test_a_burst_is_sent_at_a_rate_that_the_load_balancer_can_take():
    signal, targets = Signal(), Targets(qps=0.5, full_rate=1)
    sent = [signal.step(Sample(TICK, new, 0), targets) for new in [10_000] + [0] * 30]
    assert (max(sent), sum(sent)) == (4, 60)


def member(name, *ports, **options):
    route = ServiceRoute("owner", name, "local", name, "h", Route("m", **options))
    return records.StoredRoute(route), [Backend("", "ip", port) for port in ports]


def test_a_replacement_that_is_fixed_at_its_most_replicas_is_still_told_of_its_load():
    entry, replicas = member("new", 1, 2)
    fixed = Service(replicas=tuple(replicas))
    assert demand.full_rate(entry.route, fixed) == 0
    assert demand.full_rate(dataclasses.replace(entry.route, target_qps=3), fixed) == 6


def test_each_service_counts_its_own_requests_and_a_sleeping_one_is_woken():
    group = [member("first"), member("second", 1, 2, priority=1), member("spare", priority=2)]
    assert demand.shares(group, {("ip", 1): 3, ("ip", 2): 4}) == [1, 7, 0]
    assert demand.shares(group, {None: 5}) == [1, 0, 1]
    assert demand.shares(group, {}) == [0, 0, 0]
    asleep = [member("large", weight=3), member("small"), member("spare", priority=1)]
    assert [demand.waiting_shares(asleep, n) for n in (0, 1, 40)] == [[0] * 3, [1] * 3, [30, 10, 1]]


@pytest.mark.parametrize(
    ("current", "earlier", "expected"),
    [
        ([SignalStatus(holds_schedule=True), SignalStatus()], [], 1),
        ([SignalStatus(holds_schedule=True)], [SignalStatus(holds_schedule=True)], 1),
        ([SignalStatus(), SignalStatus("no connection")], [], 0),
        ([SignalStatus(holds_schedule=True)] * 2, [], 0),
        ([], [SignalStatus()], 0),
        ([None], [None], None),
    ],
)
def test_the_metric_says_whether_the_autoscaler_hears_its_gateways(current, earlier, expected):
    route = member("llm")[0].route
    found = [[RouteStatus(route, signal=each) for each in part] for part in (current, earlier)]
    page = Page(exposition.encode([signals.describe(*found)]))
    assert page.by("scaling_signal_up", "service").get("llm") == expected


def window(**keys):
    return {"scaling": {"schedule": [{"min_replicas": 2, **keys}]}}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"scaling": {}}, "needs `target_concurrency`, a `schedule`, or both"),
        ({"scaling": {"target_concurency": 4}}, "Did you mean `target_concurrency`"),
        ({"scaling": {"target_concurrency": 0}}, "target_concurrency: should be at least 0.1"),
        ({"scaling": {"target_concurrency": 4, "timezone": "europe/berlin"}}, "Europe/Berlin\\?"),
        ({"scaling": {"target_concurrency": 4, "timezone": "../etc"}}, "IANA name"),
        ({"scaling": {"target_concurrency": 4, "timezone": "localtime"}}, "IANA name"),
        ({"scaling": {"schedule": [{"days": "mon"}]}}, "min_replicas: is required"),
        ({"scaling": {"schedule": [{"min_replicas": 1}] * 101}}, "at most 100 windows"),
        (window(day="mon"), "Did you mean `days`"),
        (window(days="weekdays"), "such as mon-fri"),
        (window(days="mon-"), "such as mon-fri"),
        (window(start="8am"), "`start` should be a time"),
        (window(start=480), "start: should be a valid string"),
        (window(end="24:01"), "`end` should be a time"),
        (window(start="09:00", end="09:00"), "For a whole day"),
        ({"gateways": []}, "Declare a `Gateway`"),
        ({"replica_policy": None, "replicas": 2}, "fixed number of replicas"),
        ({"replica_policy": {"min_replicas": 2}}, "fixed number of replicas"),
        ({"route": {"via": "endpoint"}}, "Set `replica_policy.target_qps_per_replica`"),
        ({"route": {"affinity": "prefixes"}}, "should be 'prefix' or a map with `header`"),
        ({"route": {"affinity": {"heder": "x"}}}, "Did you mean `header`"),
        ({"route": {"affinity": {"header": "x-id: 1"}}}, "with no colon or value"),
        ({"route": {"affinity": "prefix", "via": "endpoint"}}, "chooses the replica"),
        ({"route": {"via": "direct"}}, "should be 'replicas' or 'endpoint'"),
        (
            {
                "replica_policy": RANGE | {"target_qps_per_replica": {"L4": 1}},
                "load_balancing_policy": "instance_aware_least_load",
            },
            "for each GPU",
        ),
    ],
)
def test_wrong_scaling_fails_the_preview(given, words):
    arguments = {name: value for name, value in (SCALED | given).items() if value is not None}
    with pytest.raises(SkyServeError, match=words):
        desired(check(arguments))


@pytest.mark.parametrize(
    ("given", "own", "sent"),
    [
        ({}, None, SUPPLIED_QPS),
        ({"scaling": UNKNOWN}, None, SUPPLIED_QPS),
        ({}, 2.5, 2.5),
        ({}, 100, 5),
        ({}, 0.01, 0.5),
        (window(), None, SUPPLIED_QPS),
        (window(), 100, 100),
        ({"route": {"via": "endpoint"}}, 100, 100),
    ],
)
def test_the_task_gets_a_target_only_where_its_own_will_not_do(given, own, sent):
    policy = RANGE | ({"target_qps_per_replica": own} if own else {})
    inputs = check(SCALED | given | {"replica_policy": policy})
    assert desired(inputs).task.scaling.target_qps_per_replica == sent
    assert inputs["replica_policy"] == policy
