"""A variable that a preview doesn't know yet, wherever the task fills it in."""

import pytest

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.plan import describe
from pulumi_skyserve.resources.contract import UNKNOWN
from tests.lifecycle.test_plan import BASE, desired, planned

BUCKET = {"source": "s3://models"}
SERVER = {"controller": "https://127.0.0.1:1"}
BY_GPU = {"min_replicas": 1, "max_replicas": 2, "target_qps_per_replica": {"$V": 1}}
USES = [
    ({"readiness_probe": "$V"}, "/health"),
    ({"readiness_probe": {"path": "${V}/x"}}, "/health"),
    ({"readiness_probe": {"path": "/", "post_data": "$V"}}, '{"a": 1}'),
    ({"readiness_probe": {"path": "/", "post_data": {"a": ["$V"]}}}, "x"),
    ({"readiness_probe": {"path": "/", "headers": {"$V": "x"}}}, "Key"),
    ({"load_balancing_policy": "$V"}, "round_robin"),
    ({"file_mounts": {"/m": BUCKET | {"mode": "$V"}}}, "COPY"),
    ({"file_mounts": {"/m": BUCKET | {"store": "$V"}}}, "s3"),
    ({"file_mounts": {"/m": "$V"}}, "s3://models"),
    ({"file_mounts": {"$V": __file__}}, "/m"),
    ({"workdir": {"url": "https://git.invalid/a.git", "ref": "$V"}}, "main"),
    (
        {"replicas": None, "replica_policy": BY_GPU}
        | {"load_balancing_policy": "instance_aware_least_load"},
        "A100",
    ),
]


@pytest.mark.parametrize("section", ["envs", "secrets"])
@pytest.mark.parametrize("late", [{"V": UNKNOWN}, UNKNOWN], ids=["entry", "map"])
@pytest.mark.parametrize(("use", "value"), USES)
def test_it_previews_as_something_that_may_change(use, value, late, section):
    base = BASE | SERVER | use | {section: {"V": value}}

    created = describe.creation(desired(base | {section: late}))
    plan, words = planned({section: late}, base)

    assert f"this may change with {section}" in created.summary
    assert plan.uncertain and not plan.changed and "may" in words.summary
    assert plan.mode == "rolling"
    assert UNKNOWN not in str([created, words]) and "defines" not in str(words.warnings)


def test_what_no_value_could_mend_still_fails():
    with pytest.raises(SkyServeError, match="must start with a slash"):
        desired(BASE | {"envs": {"V": UNKNOWN}, "readiness_probe": "health"})
