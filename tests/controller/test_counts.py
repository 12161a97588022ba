"""How many replicas run during and after a hold."""

import pytest

from pulumi_skyserve.lifecycle.errors import RolloutError
from tests.lifecycle.faults import PROGRAM
from tests.support import traffic, wait_until

pytestmark = pytest.mark.slow


def test_a_service_that_has_autoscaled_keeps_its_count_through_a_hold(engine, local):
    def program(most=4, **more):
        policy = {"min_replicas": 1, "max_replicas": most, "target_qps_per_replica": 1}
        return PROGRAM | {"replicas": None, "replica_policy": policy, **more}

    def count():
        (seen,) = local.status("service")
        return seen.target, seen.ready_count

    # With no demand left, only the downscale delay keeps it at 3.
    engine.up(**PROGRAM | {"replicas": 3})
    engine.up(**program())
    assert count() == (3, 3)

    for most in (4, 2):
        with pytest.raises(RolloutError, match="Rolled back"):
            engine.up(**program(most, envs={"ANSWER": "bad"}))
        assert count() == (3, 3)
    engine.up(**program(envs={"LABEL": "new"}, trial=True))
    assert count() == (3, 3) and traffic.get(engine.outputs["endpoint"])["label"] == "new"


def test_a_version_launches_once_those_that_never_served_have_gone(engine, local, tmp_path):
    started, may_end = tmp_path / "started", tmp_path / "may-end"
    slow_to_end = f"trap 'until [ -e {may_end} ]; do sleep 0.1; done' TERM; touch {started}; "

    def rows():
        return {row.version: row.status for row in local.status("service")[0].replicas}

    engine.up(**PROGRAM)
    engine.up(**PROGRAM | {"run": slow_to_end + "sleep 600 & wait"}, wait=False)
    wait_until(started.exists)
    engine.up(**PROGRAM, envs={"LABEL": "third"}, wait=False)

    assert rows() == {1: "READY", 2: "SHUTTING_DOWN"}
    may_end.touch()
    wait_until(lambda: rows() == {3: "READY"})
