"""What is decided about a canary with no I/O: its arguments, its size, its plan and its reports."""

import dataclasses
import math
import random

import pytest

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.gateway import records, shares
from pulumi_skyserve.gateway.backends import Backend, Service
from pulumi_skyserve.gateway.envoy import canary_logs
from pulumi_skyserve.lifecycle.canary import analysis, observations
from pulumi_skyserve.lifecycle.plan import hold_size
from pulumi_skyserve.model.canary import Canary
from pulumi_skyserve.model.gateway import Route, ServiceRoute
from pulumi_skyserve.model.lease import Batch, Began, Ended, Lease
from tests.gateway import helpers
from tests.gateway.test_arguments import ONE, check
from tests.support.engine import QUICK

LEASE = Lease("one", "0", 0.25, "0", 2, (9,))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gateways": []}, "canary: only a gateway can.*pass it in `gateways`"),
        ({"route": {"via": "endpoint"}}, "canary: .*`route.via` to be 'replicas'"),
        ({"wait": False}, "canary: .*`wait=False`"),
        ({"checks_run": "after_traffic"}, "canary: .*Remove one of the two"),
        ({"max_unavailable": 1}, "canary: .*Run two replicas"),
        ({"canary": {"share": 0}}, "canary.share"),
        ({"canary": {"share": 10}}, "canary.share.* less than 1"),
        ({"canary": {"max_error_increase": 5}}, "canary.max_error_increase.* less than 1"),
        ({"canary": {"shares": 0.1}}, "shares"),
    ],
)
def test_a_canary_that_cannot_work_is_refused(arguments, message):
    with pytest.raises(SkyServeError, match=message):
        check("Service", **QUICK | {"gateways": ONE, "canary": {}} | arguments)


@pytest.mark.parametrize("seed", range(50))
def test_a_canary_takes_its_share_of_one_service_and_nothing_of_the_others(seed):
    rng, group, services = random.Random(seed), [], {}
    for number in range(rng.randint(1, 4)):
        options = Route("chat", priority=rng.randint(0, 1), weight=rng.randint(1, 9))
        route = ServiceRoute("owner", str(number), "local", f"s{number}", "hash", options)
        ready = [Backend("", "10.0.0.1", number, 1, 1)] * rng.randint(0, 1)
        starting = [
            Backend("", "10.0.0.2", id_, *each) for id_, each in enumerate([(2, 9), (2, 8)])
        ]
        services[route.service_id] = Service(2, tuple(ready), starting=tuple(starting))
        group.append((records.StoredRoute(route), ready))
    routes = {entry.route.token: entry for entry, _ in group}
    stored = records.Stored(helpers.OWNER, records.Settings(), routes)

    canary, live, *others = shares.of_model(group, [shares.Grant(LEASE)], stored, services)

    serving = [entry.route.options for entry, ready in group if ready]
    best = [each for each in serving if each.priority == min(s.priority for s in serving)]
    wanted = [
        e.route.options.weight / sum(each.weight for each in best)
        if ready and e.route.options in best
        else 0
        for e, ready in group
    ]
    assert [canary.fraction + live.fraction, *(e.fraction for e in others)] == pytest.approx(wanted)
    assert canary.fraction == pytest.approx(LEASE.share * wanted[0])
    assert [each.replica_id for each in canary.member[1]] == [9]
    renumbered = shares.Grant(dataclasses.replace(LEASE, version=3))
    assert shares.of_model(group, [renumbered], stored, services) == []


@pytest.mark.parametrize("live", range(1, 30))
def test_a_baseline_is_as_large_as_the_canary_and_adds_to_no_live_replicas_load(live):
    for settings in [Canary(), *(Canary(share=percent / 100) for percent in range(1, 100))]:
        share = hold_size.canary_share(settings, live)
        used = min(live, hold_size.canary_replicas(settings, live))
        baseline = hold_size.baseline_replicas(share, live, used)
        assert baseline or settings.share or live == 1
        if baseline:
            assert baseline == used
            assert max(share / baseline, (1 - 2 * share) / (live - baseline)) < 1.001 / live


@pytest.mark.parametrize(
    ("changes", "outcome"),
    [
        ({}, "succeeded"),
        ({"status": 400}, "failed"),
        ({"flags": "UPE"}, "failed"),
        ({"attempts": 2}, "failed"),
        ({"is_fallback": True}, "failed"),
        ({"is_fallback": True, "side": "live"}, "left"),
        ({"status": 0, "flags": "DC"}, "left"),
        ({"status": 500, "flags": "DC"}, "failed"),
        ({"status": 101, "flags": "DC"}, "succeeded"),
        ({"cluster": "another"}, "left"),
    ],
)
def test_how_a_request_ended(changes, outcome):
    facts = {"drawn": "a", "cluster": "a", "is_fallback": None, "status": 200, "flags": "-"}
    facts |= {"side": "canary", "attempts": 1, "start_ms": 0, "duration_ms": 0}
    end = canary_logs.End("l", "i", **facts | changes)
    assert canary_logs.outcome(end) == outcome


@pytest.mark.parametrize("seed", range(20))
def test_however_reports_are_cut_each_request_ends_once_and_only_open_ones_are_kept(seed):
    rng = random.Random(seed)
    times = {str(n): sorted(rng.uniform(0, 10) for _ in range(3)) for n in range(30)}
    cuts, leased, ends = (
        sorted(rng.uniform(0, 10) for _ in range(6)),
        observations.Leased(LEASE),
        [],
    )
    for since, now in zip([0, *cuts], [*cuts, 10], strict=True):
        began, first, ended = (
            {key: at[index] for key, at in times.items() if since < at[index] <= now}
            for index in range(3)
        )
        began = [Began(key, at, True) for key, at in began.items()]
        ended = {key: Ended(at, "succeeded") for key, at in ended.items()}
        leased, seen = observations.read(leased, Batch((0, 0), now, began, first, ended), now)
        ends += [each for each in seen if each.outcome != "open"]
        assert leased.open.keys() == {key for key, at in times.items() if at[0] <= now < at[2]}
        for each in seen:
            assert math.isclose(
                each.waited_seconds, min(now, times[each.id][2]) - times[each.id][0]
            )
    found = sorted((each.id, each.first_byte_seconds) for each in ends)
    assert found == sorted((key, at[1] - at[0]) for key, at in times.items())


def test_a_canary_that_no_gateway_ran_is_never_let_through_as_undecided():
    begun = analysis.Analysis.of(Canary(max_seconds=5, undecided="pass"), 0, {"a": LEASE})
    quiet, idle = Batch((0, 0), 0), Batch((0, 0), 0, is_in_force=False)
    assert analysis.advanced(begun, {"a": quiet}, {}, 6)[0].failure == ""
    assert "no gateway could" in analysis.advanced(begun, {"a": idle}, {}, 6)[0].failure
    assert "a: it is down" in analysis.advanced(begun, {}, {"a": "it is down"}, 6)[0].failure
