"""What a plan costs, and what its ceilings make of it. No controller is involved."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.plan import cost, describe
from pulumi_skyserve.model import address
from pulumi_skyserve.pricing.prices import Prices
from pulumi_skyserve.resources.contract import UNKNOWN
from tests.lifecycle.test_plan import SKYLET, desired, planned
from tests.pricing.test_sources import HEADER

#: One costs $2.00 an hour, and $0.80 as a spot machine.
A10G = {"infra": "aws", "accelerators": "A10G"}
SPOT = A10G | {"use_spot": True}
BASE = {"run": "serve", "ports": 8080, "replicas": 2, "resources": A10G, "controller": SKYLET}


def policy(**keys):
    return {"replicas": None, "replica_policy": {"min_replicas": 2, **keys}}


@pytest.fixture(scope="module")
def plan(catalog):
    """The priced plan for a change to `BASE`, or with `base=None` for its create."""

    def priced(change, base=BASE):
        words = planned(change, base)[1] if base else describe.creation(desired(BASE | change))
        return cost.priced(words, Prices(str(catalog), {"H100": 3}))

    return priced


@pytest.mark.parametrize(
    ("change", "hourly", "details"),
    [
        ({"replicas": 3}, "$4.00/h → $6.00/h", "+$1,460 a month; peak $6.00/h"),
        ({"replicas": 1}, "$4.00/h → $2.00/h", "-$1,460 a month; peak $4.00/h"),
        ({"run": "other"}, "$4.00/h", "+$0 a month; peak $8.00/h"),
        ({"run": "other", "trial": True}, "$4.00/h", "+$0 a month; peak $8.00/h"),
        ({"num_nodes": 2}, "$4.00/h → $8.00/h", "+$2,920 a month; peak $12.00/h"),
        ({"resources": SPOT}, "$4.00/h → $1.60/h", "-$1,752 a month; peak $5.60/h"),
        (
            {"resources": A10G | {"infra": "aws/eu-west-1"}},
            "$4.00/h → $5.00/h",
            "+$730 a month; peak $9.00/h",
        ),
        ({"resources": {"infra": "aws"}}, "$4.00/h → $0.80/h", "-$2,336 a month; peak $4.80/h"),
        (
            {"resources": {"infra": "k8s", "accelerators": "H100:2"}},
            "$4.00/h → $12.00/h",
            "+$5,840 a month; peak $16.00/h",
        ),
        (
            {"resources": {"infra": "aws", "accelerators": {"A10G": 1, "L4": 1}}},
            "$4.00/h → $1.60–$4.00/h",
            "-$1,752 to +$0 a month; peak $8.00/h",
        ),
        (
            policy(max_replicas=5, target_qps_per_replica=1),
            "$4.00/h → $4.00–$10.00/h",
            "+$0 to +$4,380 a month; peak $10.00/h",
        ),
        (
            {"resources": {"infra": "k8s", "accelerators": "L4"}},
            "$4.00/h → unknown",
            "partly unknown, as no catalog covers kubernetes",
        ),
    ],
)
def test_an_update_gives_both_costs_the_month_and_the_peak(plan, change, hourly, details):
    found = plan(change)

    assert found.summary.endswith(f"; {hourly}")
    assert f"cost: {details}" in found.details
    assert found.details[-1].startswith("assumed: $2.00/h for g5.xlarge on aws/us-east-1; ")
    assert found.details[-1].endswith("disks, traffic and the controller are left out")


@pytest.mark.parametrize(
    ("keys", "hourly", "peak"),
    [
        ({"num_overprovision": 1}, "$2.40/h", "$2.40/h"),
        ({"base_ondemand_fallback_replicas": 1}, "$2.80/h", "$2.80/h"),
        ({"dynamic_ondemand_fallback": True}, "$1.60–$4.00/h", "$5.60/h"),
    ],
)
def test_a_create_counts_spare_replicas_and_the_fallback_from_spot(plan, keys, hourly, peak):
    found = plan(policy(**keys) | {"resources": SPOT}, base=None)

    assert found.summary.endswith(f"; $0.00/h → {hourly}")
    assert found.details[0].endswith(f"; peak {peak}")


def test_a_local_task_has_a_cost_only_by_the_stacks_own_prices(plan):
    assert "$" not in plan({"controller": "local"}, base=None).text
    own = {"controller": "local", "resources": {"accelerators": "H100"}}
    assert plan(own, base=None).summary.endswith("$0.00/h → $6.00/h")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            {"replicas": 4, "max_cost_per_hour": 7},
            "peak is $8.00/h, and max_cost_per_hour is $7.00/h. It would fit with at most 3 repl",
        ),
        ({"replicas": 4, "max_gpus": 3}, "the peak is 4 GPUs, and max_gpus is 3 GPUs"),
        ({"run": "other", "max_gpus": 2}, "max_unavailable won't help"),
        ({"run": "other", "max_gpus": 2}, "scaling down first lowers the peak"),
        (
            {"resources": {"infra": "aws", "instance_type": "g6.12xlarge"}, "max_gpus": 9},
            "the peak is 10 GPUs",
        ),
        (
            {"resources": {"infra": "k8s", "accelerators": "L4"}, "max_cost_per_hour": 99},
            "unknown, as no catalog covers kubernetes. Name a price in skyserve:gpu_prices",
        ),
        (
            {"resources": {"any_of": [A10G, {"infra": "k8s"}]}, "max_cost_per_hour": 99},
            "the peak is unknown",
        ),
    ],
)
def test_a_ceiling_refuses_with_the_figure_the_limit_and_what_would_fit(plan, change, words):
    with pytest.raises(SkyServeError, match=re.escape(words)):
        plan(change)


GCP = "n1-standard-4,,,4,16,{},,r\n,T4,{},,,{},,r"


@pytest.mark.parametrize("alone", [True, False])
@pytest.mark.parametrize(
    ("cloud", "rows", "asked", "cause"),
    [
        ("aws", "p5,H100,8,9,9,0,,r", {"accelerators": "H100:8"}, "a price of 0"),
        ("aws", "p5,H100,8,9,9,0,,r\np5,H100,8,9,9,1,,s", {"gpus": "H100:8"}, "a price of 0"),
        ("aws", "p5,H100,8,9,9,0.0,,r", {"instance_type": "p5"}, "a price of 0"),
        ("aws", "m6i.a,,,8,32,0,,r\nm6i.b,,,8,32,1,,r", {}, "a price of 0"),
        ("gcp", GCP.format(1, 1, 0), {"accelerators": "T4"}, "a price of 0"),
        ("gcp", GCP.format(0, 1, 1), {"accelerators": "T4"}, "a price of 0"),
        ("aws", "p5,H100,8,9,9,55,,r", {"accelerators": "h10:8"}, "only part of a GPU's name"),
        ("aws", "p5,H100,8,9,9,55,,r", {"accelerators": "H.*:8"}, "only part of a GPU's name"),
        ("aws", "p5,H100,,9,9,55,,r", {"accelerators": "H100:8"}, "no AcceleratorCount"),
        ("aws", "p5,H100,0,9,9,55,,r", {"instance_type": "p5"}, "no AcceleratorCount"),
        ("gcp", GCP.format(1, "NaN", 1), {"accelerators": "T4"}, "no AcceleratorCount"),
    ],
)
def test_a_doubt_in_the_catalog_fails_a_ceiling(tmp_path, cloud, rows, asked, cause, alone):
    for name, text in {"lambda": "cheap,L4,1,4,16,1,,r", cloud: rows}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "vms.csv").write_text(f"{HEADER}\n{text}\n")
    doubtful = asked | {"infra": cloud}
    both = {"any_of": [{"infra": "lambda", "accelerators": "L4"}, doubtful]}

    def priced(**ceiling):
        given = BASE | {"resources": doubtful if alone else both} | ceiling
        wanted = desired(given, address.parse(SKYLET))
        return cost.priced(describe.creation(wanted), Prices(str(tmp_path)))

    assert re.search(f"unknown, as .*{cause}", priced().text)
    with pytest.raises(SkyServeError, match=f"the peak is unknown, as .*{cause}"):
        priced(max_cost_per_hour=1000)
    if "instance_type" in asked:
        with pytest.raises(SkyServeError, match="the peak is unknown"):
            priced(max_gpus=1000)


def test_a_gpu_that_a_cloud_surely_lacks_is_left_out_of_the_peak(plan):
    offered = {"infra": "aws", "accelerators": {"A10G": 1, "V100": 1}}

    assert "peak $8.00/h" in plan({"resources": offered, "max_cost_per_hour": 8}).text
    assert "gpu_1x_a10 on lambda" in plan({"resources": {"accelerators": "A10"}}).text


def test_locally_max_unavailable_makes_an_update_fit(plan):
    base, change = BASE | {"controller": "local"}, {"run": "other", "max_gpus": 2}

    with pytest.raises(SkyServeError, match="It would fit with max_unavailable=1"):
        plan(change, base)
    assert "peak 2 replicas" in plan(change | {"max_unavailable": 1}, base).summary


@pytest.mark.parametrize("resources", [A10G, {"infra": "k8s", "accelerators": "L4"}])
def test_a_scale_down_from_above_a_ceiling_goes_through(plan, resources):
    base = BASE | {"replicas": 5, "resources": resources}

    found = plan({"replicas": 4, "max_cost_per_hour": 1, "max_gpus": 1}, base)

    assert sum("It is let through" in warning for warning in found.warnings) == 2


def test_a_size_that_is_not_known_yet_is_left_to_up(plan):
    found = plan({"replicas": UNKNOWN, "max_gpus": 1})

    assert "cost: not known yet" in found.details
    assert "max_gpus is applied by `up`, once the size is known" in found.warnings


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 6), st.integers(1, 9), st.integers(0, 30), st.booleans())
def test_what_is_let_through_stays_under_the_ceiling_and_advice_fits(plan, had, has, limit, rolls):
    base = BASE | {"replicas": had}
    change = {"replicas": has, "max_cost_per_hour": limit} | ({"run": "other"} if rolls else {})
    peak = 2 * (had + has if rolls else max(had, has))

    if peak <= max(limit, 2 * had):
        assert f"peak ${peak}.00/h" in plan(change, base).text
        return
    with pytest.raises(SkyServeError, match=rf"the peak is \${peak}\.00/h") as refusal:
        plan(change, base)
    if advised := re.search(r"at most (\d+) replica", str(refusal.value)):
        plan(change | {"replicas": int(advised[1])}, base)


OFFICE = [{"days": "mon-fri", "start": "08:00", "end": "20:00", "min_replicas": 4}]
SCALED = BASE | policy(min_replicas=1, max_replicas=5) | {"gateways": ["local/front-1"]}


def test_a_month_is_priced_by_the_schedule(plan):
    busy = SCALED | {"scaling": {"target_concurrency": 8}}
    # Three more replicas at $2.00, for 60 hours of 168, in a month of 730.
    added = plan({"scaling": {"target_concurrency": 8, "schedule": OFFICE}}, busy)
    assert added.summary == "routes only, no new version: scaling changed; $2.00–$10.00/h"
    assert "cost: +$0 to +$1,564 a month, by the schedule; peak $10.00/h" in added.details
    assert (
        "schedule: each week, at least 4 replicas for 60 h, 1 replica for 108 h (UTC)"
        in added.details
    )

    alone = plan(SCALED | {"scaling": {"schedule": OFFICE}}, base=None)
    assert "cost: +$3,024 a month, by the schedule; peak $10.00/h" in alone.details


def test_a_schedule_is_priced_within_the_tasks_limits(plan):
    found = plan(SCALED | {"scaling": {"schedule": [{"min_replicas": 9}]}}, base=None)
    assert "cost: +$7,300 a month, by the schedule; peak $10.00/h" in found.details
    assert "the schedule asks for 9 replicas, but gets 5, which is max_replicas" in found.warnings


def test_the_local_controller_runs_no_stand_in_for_a_spot_replica_and_none_is_priced(plan):
    spot = {"resources": {"accelerators": "H100", "use_spot": True}, "controller": "local"}
    found = plan(spot | policy(dynamic_ondemand_fallback=True), base=None)
    assert "peak 2 × H100" in found.summary and "peak $6.00/h" in found.text


def test_a_refusal_names_the_count_that_leaves_room_for_an_update(plan):
    advice = "at most 10 replicas. A later rolling update would fit with at most 5. "
    with pytest.raises(SkyServeError, match=advice):
        plan({"replicas": 40, "max_cost_per_hour": 20})


def test_a_plan_warns_of_a_secret_that_becomes_empty(plan):
    found = plan({"secrets": {"KEY": ""}}, BASE | {"secrets": {"KEY": "hunter22"}})
    assert "the secrets KEY become empty" in found.warnings
