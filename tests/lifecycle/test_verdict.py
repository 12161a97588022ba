"""The canary's verdict: its rules one by one, and its error rates in seeded simulation."""

import copy
import dataclasses
import itertools
import math
import pickle
import random

import msgspec
import pytest

from pulumi_skyserve.lifecycle.canary import e_values, latency, verdict
from pulumi_skyserve.model.canary import Canary, Observation
from tests.lifecycle import canary_simulation as simulation
from tests.lifecycle.canary_simulation import Chats, Request, fraction

QUICK = (0.1, 0.2, "succeeded")
FAILS = (0.01, 0.01, "failed")
HANGS = (math.inf, math.inf, "open")


def play(new, live=(QUICK,), every=2, rate=10, **options):
    """Every so many requests go to the canary. Each side repeats its list of replies."""
    replies = {True: itertools.cycle(new), False: itertools.cycle(live)}
    sides = (index % every == 0 for index in itertools.count())
    requests = (Request(n / rate, side, *next(replies[side])) for n, side in enumerate(sides))
    return simulation.play(requests, 1 / every, Canary(**options))


def outcome(run):
    return run.verdict.decision, run.verdict.cause


def fold(*batches):
    evidence = verdict.Evidence()
    for batch in batches:
        evidence = verdict.fold(evidence, batch, Canary())
    return evidence


def successes(count, to_canary, share=0.5):
    return [
        Observation(f"{to_canary}{n}", 0, to_canary, share, 0.1, outcome="succeeded")
        for n in range(count)
    ]


@pytest.mark.parametrize(
    "bad", [{"share": 0}, {"share": 1}, {"max_slowdown": 0.9}, {"undecided": "wait"}]
)
def test_an_argument_out_of_bounds_is_refused(bad):
    with pytest.raises(msgspec.ValidationError, match=next(iter(bad))):
        msgspec.convert(bad, Canary)


@pytest.mark.parametrize(("every", "tolerance"), [(2, 0.05), (10, 0.05), (10, 0.01), (2, 0.5)])
def test_a_flawless_version_passes_after_the_requests_in_the_plan(every, tolerance):
    run = play([QUICK], every=every, max_error_increase=tolerance)
    seen = run.verdict.canary.requests + run.verdict.live.requests
    assert outcome(run) == ("pass", None)
    assert seen == pytest.approx(verdict.requests_needed(1 / every, tolerance), abs=20)


def test_the_verdict_gives_both_sides_counts_and_times():
    assert str(play([(2, 2, "succeeded"), FAILS]).verdict) == (
        "the canary fails more requests than the live version "
        "(canary: 10 of 20 failed, p90 2.0 s; live: 0 of 20 failed, p90 101 ms)"
    )


def test_with_no_traffic_it_gives_up_early():
    run = simulation.play([], 0.1)
    assert (outcome(run), run.seconds) == (("undecided", "thin_traffic"), 180)


def test_thin_traffic_is_given_up_only_if_it_cannot_decide():
    assert outcome(play([QUICK], rate=0.02)) == ("undecided", "thin_traffic")
    assert outcome(play([QUICK], rate=0.15)) == ("pass", None)
    assert outcome(play([FAILS], rate=0.02)) == ("fail", "errors")


def test_time_runs_out():
    run = play([QUICK], max_seconds=5)
    assert (outcome(run), run.seconds) == (("undecided", "time_up"), 5)


@pytest.mark.parametrize("live_outcome", ["succeeded", "failed"])
def test_the_live_version_alone_passes_nothing(live_outcome):
    batch = [dataclasses.replace(seen, outcome=live_outcome) for seen in successes(2000, False)]
    assert verdict.judge(fold(batch), Canary(), 10).decision == "continue"


def test_a_departure_is_neither_an_error_nor_a_success():
    leaves = (0.1, 0.2, "left")
    assert outcome(play([leaves], max_seconds=59)) == ("undecided", "time_up")
    assert outcome(play([leaves, QUICK])) == ("pass", None)
    assert outcome(play([(math.inf, 0.01, "left"), QUICK])) == ("pass", None)


def test_a_request_that_hangs_is_slow_before_it_ends():
    result = play([HANGS]).verdict
    assert (result.cause, result.canary.open) == ("slowness", result.canary.requests)
    assert "p90 over " in str(result.canary)


def test_a_client_that_gives_up_after_the_live_p90_found_it_slow():
    assert outcome(play([(math.inf, 0.12, "left"), QUICK])) == ("fail", "slowness")


@pytest.mark.parametrize(
    ("live", "new", "limit", "decision"),
    [
        (0.1, 0.14, 1.5, "pass"),
        (0.1, 0.16, 1.5, "fail"),
        (0.1, 0.16, 2, "pass"),
        (0.002, 0.02, 1.5, "pass"),
        (0.002, 0.03, 1.5, "fail"),
    ],
)
def test_a_slowdown_fails_over_its_limit_and_20_ms(live, new, limit, decision):
    run = play([(new, new, "succeeded")], [(live, live, "succeeded")], max_slowdown=limit)
    assert run.verdict.decision == decision


def test_quick_successes_do_not_pass_a_version_whose_failures_come_late():
    breaks_late = (0.1, 30, "failed")
    assert outcome(play([QUICK] * 9 + [breaks_late], rate=100)) == ("fail", "errors")


def test_long_streams_do_not_put_off_a_failure():
    stream = (0.1, 60, "succeeded")
    run = play([stream, FAILS], [stream], rate=50)
    assert outcome(run) == ("fail", "errors")
    assert run.verdict.canary.failed < 50


def test_long_streams_and_one_that_never_ends_still_pass():
    stream, endless = (0.1, 10, "succeeded"), (0.1, math.inf, "open")
    run = play([endless] + [stream] * 9999, [stream])
    assert outcome(run) == ("pass", None)
    assert run.seconds < 90


@pytest.mark.parametrize("live", [[FAILS], [HANGS], [FAILS] * 19 + [QUICK]])
def test_a_broken_live_version_does_not_block_its_fix(live):
    assert outcome(play([QUICK], live, rate=2, max_seconds=300)) == ("pass", None)


def test_the_live_versions_quick_errors_do_not_make_the_canary_look_slow():
    with_a_tail = [QUICK] * 11 + [(1, 1, "succeeded")]
    assert outcome(play(with_a_tail, with_a_tail * 2 + [FAILS] * 96)) == ("pass", None)


def test_one_pause_under_heavy_traffic_fails_nothing():
    paused = [(0.5, 0.5, "succeeded")] * 200
    run = play(paused + [QUICK] * 99_999, every=10, rate=2000, max_seconds=2)
    assert run.verdict.decision != "fail"


def test_a_large_replica_does_not_pass_before_it_has_filled():
    stream = (0.1, 3, "succeeded")
    assert outcome(play([stream] * 140 + [HANGS] * 9999, [stream], rate=20))[0] == "fail"


def test_a_request_counts_once_however_often_it_is_reported():
    began = Observation("a", 0, True, 0.5)
    answered = dataclasses.replace(began, first_byte_seconds=0.1)
    ended = dataclasses.replace(answered, outcome="succeeded")
    evidence = fold([began], [began, answered], successes(1, False), [answered], [ended])
    assert (evidence.canary.requests, evidence.canary.succeeded) == (1, 1)
    assert (evidence.canary_times.count, evidence.open) == (1, {})


def test_a_request_that_was_not_left_to_chance_does_not_count():
    assert fold(successes(5, False, share=0), successes(5, True, share=1)) == verdict.Evidence()


def test_folding_leaves_the_earlier_evidence_as_it_was():
    requests = simulation.Errors(0.5, 0.1).requests(random.Random(0))
    *earlier, last = (batch for _, batch in itertools.islice(simulation.batches(requests, 0.5), 5))
    evidence = fold(*earlier)
    before = copy.deepcopy(evidence)
    assert verdict.fold(evidence, last, Canary()) != before
    assert evidence == before


def test_the_evidence_does_not_grow_even_behind_a_request_that_never_ends():
    requests = (Request(n / 10, n % 2 == 0, *(QUICK if n else HANGS)) for n in itertools.count())
    batches = [batch for _, batch in itertools.islice(simulation.batches(requests, 0.5), 300)]
    early, late = (len(pickle.dumps(fold(*batches[:count]))) for count in (30, 300))
    assert late < early + 50


def test_the_p90_allows_for_requests_that_still_wait():
    rng = random.Random(0)
    pairs = [(rng.expovariate(1), rng.uniform(0, 4)) for _ in range(5000)]
    answered = [time for time, age in pairs if time <= age]
    waiting = [age for time, age in pairs if time > age]
    assert latency.Histogram().plus(answered, ()).p90().seconds < 1.8
    p90 = latency.Histogram().plus(answered, waiting).p90()
    assert p90.seconds == pytest.approx(math.log(10), rel=0.1)


@pytest.mark.parametrize(("share", "base"), simulation.ERROR_GRID)
def test_each_factor_has_a_mean_of_one_under_its_null_hypothesis(share, base):
    """The 5% bounds rest on this. The other tests can only sample them."""

    def means(increase, logs_of):
        totals = [0] * 5
        for to_canary, bad in itertools.product((True, False), repeat=2):
            rate = base + increase * to_canary
            chance = (share if to_canary else 1 - share) * (rate if bad else 1 - rate)
            for index, log in enumerate(logs_of({e_values.Trial(0, to_canary, share, bad): 1})):
                totals[index] += chance * math.exp(log)
        return totals

    one = pytest.approx([1] * 5, abs=1e-12)
    assert means(0, lambda trials: e_values.Harm().plus(trials).logs) == one
    assert means(0.05, lambda trials: e_values.Safety().plus(trials, {}, 0.05).ended[0]) == one


def allowed(rate, sample):
    """A sample may be two standard errors over. The whole grid, with no `sample`, may not."""
    return rate + 2 * math.sqrt(rate * (1 - rate) / sample) if sample else rate


def check_errors(share, base, runs=None):
    equal, worse, failing_half = simulation.error_runs(share, base, runs)
    assert fraction(equal, "fail") <= allowed(0.05, runs)
    assert fraction(equal, "pass") >= 0.9
    assert fraction(worse, "pass") <= allowed(0.05, runs)
    assert fraction(failing_half, "fail") == 1
    assert max(run.verdict.canary.failed for run in failing_half) < 50


def check_queues(fleet, runs, quarter_runs):
    equal = simulation.simulate(fleet, runs)
    assert fraction(equal, "fail") <= 0.1
    assert fraction(equal, "pass") >= 0.8
    assert fraction(simulation.quarter_runs(fleet, quarter_runs), "pass") == 0


def test_a_sample_of_the_simulation():
    check_errors(0.5, 0.02, runs=20)
    check_queues(simulation.FLEETS[2], runs=10, quarter_runs=2)


@pytest.mark.slow
@pytest.mark.parametrize(("share", "base"), [(0.01, 0), (0.1, 0.02), (0.5, 0.1)])
def test_errors_at_the_corners_of_the_grid(share, base):
    check_errors(share, base, runs=40)


@pytest.mark.slow
@pytest.mark.parametrize("fleet", [simulation.FLEETS[1], simulation.FLEETS[4]], ids=str)
def test_queues_in_a_small_fleet_and_a_large_one(fleet):
    check_queues(fleet, runs=30, quarter_runs=5)


@pytest.mark.slow
@pytest.mark.wide
@pytest.mark.parametrize(("share", "base"), simulation.ERROR_GRID)
def test_errors_over_the_whole_grid(share, base):
    check_errors(share, base)


@pytest.mark.slow
@pytest.mark.wide
@pytest.mark.parametrize("fleet", simulation.FLEETS, ids=str)
def test_queues_in_every_fleet(fleet):
    check_queues(fleet, simulation.QUEUE_RUNS, quarter_runs=25)


def decisions(scenario, runs=6):
    return {run.verdict.decision for run in simulation.simulate(scenario, runs)}


def test_one_conversation_that_fails_at_every_turn_cannot_fail_an_equal_version():
    assert decisions(Chats(stuck_users=1)) == {"pass"}
    assert "fail" in decisions(Chats(stuck_users=1, is_named=False))


def test_a_cold_cache_for_conversations_under_way_does_not_fail_an_equal_version():
    assert decisions(Chats(cold_slowdown=20, users=600, think_seconds=60), runs=2) == {"pass"}


@pytest.mark.parametrize(
    "scenario",
    [Chats(increase=0.05, stuck_users=1), Chats(later_increase=0.1), Chats(later_slowdown=4)],
    ids=["errors", "later-errors", "later-slowness"],
)
def test_a_worse_version_fails_by_conversations_too(scenario):
    assert decisions(scenario, runs=4) == {"fail"}


def test_two_conversations_pass_no_version_however_many_turns_they_have():
    turns = (Request(n / 10, n % 2 == 0, *QUICK, str(n % 2)) for n in itertools.count())
    run = simulation.play(turns, 0.5)
    assert outcome(run) == ("undecided", "thin_traffic")
    assert str(run.verdict).endswith("conversations: 2)")
