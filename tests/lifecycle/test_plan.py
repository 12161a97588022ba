"""The table from a diff to an action, and the words for it. No controller is involved."""

import dataclasses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.plan import changes as lines
from pulumi_skyserve.lifecycle.plan import decision, describe
from pulumi_skyserve.lifecycle.plan.decision import Action
from pulumi_skyserve.lifecycle.state import State
from pulumi_skyserve.resources import catalog
from pulumi_skyserve.resources.contract import UNKNOWN, ProgramInfo
from pulumi_skyserve.resources.service import resolve
from pulumi_skyserve.resources.service.inputs import ServiceInputs
from tests.support.engine import Report, stored

URN = "urn:pulumi:dev::tests::skyserve:index:Service::llm"
SKYLET = "grpc://127.0.0.1:1"
BASE = {
    "run": "serve",
    "ports": 8080,
    "replicas": 2,
    "resources": {"accelerators": "A100"},
    "controller": "local",
}


def desired(given, was=None, kind="service", urn=URN):
    given = {name: value for name, value in given.items() if value is not None}
    handler = catalog.handler(kind.title())
    existing = {"place": {"urn": urn, "wrapped": []}} if was else {}
    inputs = handler.check(Context(Report()), existing, given, ProgramInfo(urn))
    return resolve.desired(kind, handler.checked(stored(inputs)), was, validate=True)


def state(given, kind="service", **fields):
    return State(desired(given, kind=kind), None, "hash", "token", {"status": "READY"}, **fields)


def planned(change, base=BASE, old=None, kind="service"):
    old = old or state(base, kind)
    new = desired(base | change, old.desired.controller, kind)
    decided = decision.decide(old, new)
    return decided, decided.action and describe.update(decided, old, new)


@pytest.mark.parametrize(
    ("change", "action", "mode"),
    [
        ({"ports": "8080"}, Action.NONE, "rolling"),
        ({"readiness_probe": {"path": "/", "timeout_seconds": 15}}, Action.NONE, "rolling"),
        ({"load_balancing_policy": "least_load", "num_nodes": 1}, Action.NONE, "rolling"),
        ({"resources": {"gpus": {"A100": 1}}, "envs": {}, "wait": True}, Action.NONE, "rolling"),
        ({"controller": None}, Action.NONE, "rolling"),
        ({"update_mode": "blue_green"}, Action.STATE_ONLY, "blue_green"),
        ({"on_failure": "keep", "wait": False, "purge": True}, Action.STATE_ONLY, "rolling"),
        ({"checks": [{"path": "/x"}], "timeout_seconds": 5}, Action.STATE_ONLY, "rolling"),
        ({"replicas": 3}, Action.KEEP_REPLICAS, "rolling"),
        ({"readiness_probe": "/health"}, Action.KEEP_REPLICAS, "rolling"),
        ({"run": "other"}, Action.REPLACE_REPLICAS, "rolling"),
        ({"setup": "x"}, Action.REPLACE_REPLICAS, "rolling"),
        ({"secrets": {"A": "b"}}, Action.REPLACE_REPLICAS, "rolling"),
        ({"triggers": [1]}, Action.REPLACE_REPLICAS, "rolling"),
        ({"run": "x", "readiness_probe": {"path": "/", "timeout_seconds": 1}}, 4, "rolling"),
        ({"ports": 9000}, Action.REPLACE_REPLICAS, "blue_green"),
        ({"run": "x", "readiness_probe": "/health"}, Action.REPLACE_REPLICAS, "blue_green"),
        ({"ports": 9000, "update_mode": "rolling"}, Action.REPLACE_REPLICAS, "rolling"),
        ({"name": "other"}, Action.REPLACE_SERVICE, "rolling"),
        ({"controller": SKYLET}, Action.REPLACE_SERVICE, "rolling"),
        ({"load_balancing_policy": "round_robin"}, Action.REPLACE_SERVICE, "rolling"),
        ({"load_balancer": {"stream_timeout_seconds": 9}}, Action.REPLACE_SERVICE, "rolling"),
    ],
)
def test_each_change_has_its_action(change, action, mode):
    decided, _ = planned(change)
    assert (decided.action, decided.mode) == (action, mode)


@pytest.mark.parametrize(
    ("change", "summary"),
    [
        ({"replicas": 3}, "replicas 2 → 3: 2 kept, 1 added; peak 3 replicas, 3 × A100"),
        ({"replicas": 1}, "replicas 2 → 1: 1 kept, 1 removed; peak 2 replicas, 2 × A100"),
        (
            {"ports": 9000},
            "blue-green update: ports changed; 2 replicas replaced; peak 4 replicas, 4 × A100",
        ),
        (
            {"resources": {"accelerators": "H100:2"}, "secrets": {"KEY": "hunter2"}},
            "rolling update: resources.accelerators, secrets.KEY changed; 2 replicas replaced; "
            "peak 4 replicas, 2 × A100 + 4 × H100",
        ),
        (
            {"envs": {"MODEL": UNKNOWN}},
            "rolling update: envs may change; 2 replicas may be replaced; "
            "peak 4 replicas, 4 × A100",
        ),
        ({"replicas": UNKNOWN}, "replicas may change: replicas kept; the peak is not known yet"),
    ],
)
def test_the_plan_in_words(change, summary):
    assert planned(change)[1].summary == summary


def test_edited_files_are_counted(tmp_path):
    for name in "abc":
        (tmp_path / name).write_text("old")
    base = BASE | {"workdir": str(tmp_path)}
    old = state(base)
    (tmp_path / "a").write_text("new")
    (tmp_path / "d").write_text("new")

    assert planned({}, base, old)[1].summary == (
        "rolling update: workdir changed (2 files); 2 replicas replaced; peak 4 replicas, 4 × A100"
    )


def test_a_git_workdir_keeps_replicas_on_skypilot():
    base = BASE | {"workdir": {"url": "https://example.com/a.git"}, "controller": SKYLET}
    decided, words = planned({"replicas": 3, "checks": [{}]}, base)

    assert decided.action is Action.KEEP_REPLICAS
    assert not words.warnings


def test_the_plan_gives_the_steps_of_a_hold():
    def words(base=BASE, **change):
        return planned({"run": "other", "checks": [{"name": "a"}, {}]} | change, base)[1]

    assert words().summary.endswith(
        "; steps: hold 2 replicas back from traffic, then check 'a', GET /, then release"
    )
    assert words(trial=True, checks=[]).summary.endswith(
        "1 replica back from traffic, then wait for its probe, then release, and launch the rest"
    )
    mounted = words(BASE | {"controller": SKYLET, "file_mounts": {"/data": "s3://bucket"}}).summary
    assert "peak 5 replicas" in mounted and "discard it (the task mounts a bucket)" in mounted
    late = words(checks_run="after_traffic")
    assert "steps" not in late.summary
    assert "checks run after the new version takes traffic, as checks_run says" in late.warnings


def test_a_replacement_warns_of_an_outage_or_a_new_endpoint():
    change = {"load_balancing_policy": "round_robin"}
    fixed, fixed_words = planned(change, BASE | {"name": "llm"})
    free, free_words = planned(change)

    assert fixed.delete_first and fixed_words.warnings[0].startswith("outage")
    assert not free.delete_first and free_words.warnings[0].startswith("the endpoint changes")


def test_a_missing_setting_never_moves_a_service():
    base = BASE | {"controller": SKYLET}
    assert planned({"controller": None}, base)[0].action is Action.NONE
    with pytest.raises(SkyServeError, match="no controller is set any more"):
        planned({"controller": None, "name": "other"}, base)


def test_with_no_setting_at_all_gpus_are_refused():
    with pytest.raises(SkyServeError, match="pulumi config set skyserve:controller"):
        desired(BASE | {"controller": None})


def test_the_controller_comes_from_the_first_setting(monkeypatch):
    monkeypatch.setenv("SKYSERVE_CONTROLLER", "ssh://env")
    config = {"controller": "ssh://stack", "pool_controller": "ssh://pools"}
    chosen = [
        ProgramInfo(URN, config=config).controller("ssh://argument", "pool"),
        ProgramInfo(URN, config=config).controller(None, "pool"),
        ProgramInfo(URN, config=config).controller(None, "service"),
        ProgramInfo(URN).controller(None, "pool"),
    ]
    assert chosen == ["ssh://argument", "ssh://pools", "ssh://stack", "ssh://env"]


def test_a_change_that_skypilot_would_ignore_is_refused():
    change = {"replicas": None, "replica_policy": {"min_replicas": 2, "num_overprovision": 1}}
    assert planned(change)[0].action is Action.KEEP_REPLICAS
    with pytest.raises(SkyServeError, match="num_overprovision"):
        planned(change, BASE | {"controller": SKYLET})


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"resources": {"image_id": "docker:vllm"}}, "resources.image_id"),
        ({"file_mounts": {"~/m": "s3://bucket/m"}}, "file_mounts.~/m"),
        ({"file_mounts": {"/etc/m": "."}}, "file_mounts./etc/m"),
        ({"file_mounts": {"~/../m": "."}}, "file_mounts.~/../m"),
        ({"num_nodes": 2}, "num_nodes"),
    ],
)
def test_the_local_controller_refuses_by_name(change, named):
    with pytest.raises(SkyServeError, match="SkyPilot controller") as refusal:
        desired(BASE | change)
    assert str(refusal.value).startswith(named)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"replcas": 2}, "replcas: is not an argument of this resource. Did you mean `replicas`?"),
        ({"checks": [{"contain": "x"}]}, "checks.0.contain: .* Did you mean `contains`?"),
        ({"update_mode": "fast"}, "update_mode: should be 'auto', 'rolling' or 'blue_green'"),
        ({"timeout_seconds": 0}, "timeout_seconds: should be greater than 0"),
        ({"name": "my llm"}, "such as 'my-llm'"),
        ({"controller": "https://me:hunter2@host"}, "can't hold credentials"),
    ],
)
def test_bad_arguments_name_the_cause(change, words):
    with pytest.raises(SkyServeError, match=words) as refusal:
        desired(BASE | change)
    assert "hunter2" not in str(refusal.value)


def test_spot_settings_are_said_to_have_no_effect_locally():
    policy = {"min_replicas": 1, "dynamic_ondemand_fallback": True}
    given = BASE | {"replicas": None, "replica_policy": policy, "resources": {"use_spot": True}}

    assert describe.creation(desired(given)).warnings == [
        "no effect on the local controller: resources.use_spot, dynamic_ondemand_fallback"
    ]


def test_skypilot_pools_warn_that_jobs_are_cut_short():
    _, words = planned({"setup": "new"}, {"workers": 2, "controller": SKYLET}, kind="pool")
    assert "2 workers replaced" in words.summary
    assert "won't let running jobs finish" in words.warnings[0]


def test_a_broken_service_is_replaced_but_only_after_purge_is_stored():
    broken = dataclasses.replace(state(BASE), trouble="broken")
    assert planned({}, old=broken)[0].delete_first
    assert planned({"purge": True}, old=broken)[0].action is Action.STATE_ONLY


@pytest.mark.parametrize("name", vars(ServiceInputs()))
def test_any_argument_may_be_unknown(name):
    decided, words = planned({name: UNKNOWN})
    assert Action.NONE < decided.action < Action.REPLACE_SERVICE
    assert f"{name} may change" in words.summary


def test_an_unknown_variable_may_be_substituted_into_a_path():
    decided, _ = planned({"envs": {"DIR": UNKNOWN}, "workdir": "$DIR"})
    assert (decided.action, decided.changed) == (Action.REPLACE_REPLICAS, ())


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text(min_size=1), st.sampled_from(["dev", "prod"]))
def test_default_names_are_valid_and_differ_between_stacks(resource, stack):
    names = [
        desired(BASE, urn=f"urn:pulumi:{each}::p::a:b:C::{resource}").name
        for each in (stack, "other")
    ]
    assert names[0] != names[1]
    for name in names:
        assert desired(BASE | {"name": name}).name == name.lower().replace("_", "-")


def test_drift_gives_live_values_and_only_the_update_has_arrows():
    base = BASE | {"envs": {"MODEL": "small"}, "secrets": {"KEY": "hidden-one"}}
    by_hand = {"replicas": 5, "envs": {}, "secrets": {"KEY": "hidden-two"}, "run": "other"}
    old = state(base, drifted=desired(base | by_hand).task)

    found = lines.of_drift(old, describe.drift(old))

    assert sorted(found) == ["envs.MODEL is now unset", "replicas is now 5"]
    details = planned({"replicas": 3}, base, old)[1].details
    assert {"replicas: 5 → 3", "secrets.KEY: changed (secret), back to an earlier value"} < {
        *details
    }


def test_a_secret_is_listed_however_many_keys_change_and_a_plain_check_is_none():
    many = {"envs": {f"A{n}": "x" for n in range(60)}, "secrets": {"KEY": "hidden"}}
    assert planned(many)[1].details[-2:] == ["secrets.KEY: added (secret)", "and 10 more keys"]

    keyed = {"headers": {"Authorization": "hidden-one"}}
    base = BASE | {"checks": [keyed]}
    assert planned({"checks": [keyed, {"path": "/x"}]}, base)[1].details == []
    rotated = {"checks": [{"headers": {"Authorization": "hidden-two"}}]}
    assert planned(rotated, base)[1].details == ["checks: changed (secret)"]
