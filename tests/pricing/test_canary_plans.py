"""What a plan says of a canary."""
# ruff: noqa: F811 - a fixture is imported

import pytest

from pulumi_skyserve.lifecycle.canary.verdict import requests_needed
from tests.pricing.test_plans import BASE, plan, policy  # noqa: F401

ROUTED = BASE | {"replicas": 9, "gateways": ["local/front-1"]}
NEW = {"run": "other", "canary": {}}


def test_it_gives_the_share_the_time_the_cost_and_the_requests(plan):
    found = plan(NEW, ROUTED)

    assert "hold 1 replica back from traffic, then wait for its probe, then run the canary" in (
        found.summary
    )
    assert (
        "canary: 10% of the requests go to 1 new replica, for at most 30 min; a pass needs about "
        f"{5 * requests_needed(0.5, 0.05):,} requests in all"  # A fifth of them are compared.
    ) in found.details
    assert "the canary adds at most $1.00" in found.text


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"route": {"affinity": "prefix"}}, ["10% of the conversations", "conversations in all"]),
        ({"canary": {"share": 0.25}}, ["hold 3 replicas", "go to 3 new replicas", "at most $3.00"]),
        ({"checks": [{"path": "/"}]}, ["hold 9 replicas", "go to 1 new replica", "at most $9.00"]),
        ({"canary": {"max_seconds": 90}}, ["at most 90 s", "at most $0.05"]),
        ({"max_unavailable": 1, "canary": {"share": 0.5}}, ["8 times a live one's load"]),
        (
            policy(max_replicas=12, target_qps_per_replica=1) | {"checks": [{"path": "/"}]},
            ["when beside 9 live ones", "at most $12.00"],
        ),
        ({"load_balancing_policy": "round_robin"}, ["replace the service", "at most $9.00"]),
    ],
)
def test_its_size_follows_the_other_settings(plan, change, words):
    found = plan(NEW | change, ROUTED)
    text = "\n".join([found.text, *found.warnings])
    assert [each for each in words if each not in text] == [], text


@pytest.mark.parametrize("change", [{"replicas": 3}, {"load_balancing_policy": "round_robin"}])
def test_the_same_replicas_have_none(plan, change):
    assert "canary" not in plan(change, ROUTED | {"canary": {}}).text


def test_a_create_has_none(plan):
    assert "canary" not in plan(ROUTED | NEW, None).text
