"""What counts as load, and how long an open request may take to end."""

import concurrent.futures

import httpx
import pytest

from tests.support import traffic, wait_until
from tests.support.engine import QUICK


def test_a_replica_that_fails_at_once_gets_no_more_than_its_share(engine, tmp_path):
    run = f"export FAILS_IF={tmp_path}/broken-$SKYPILOT_SERVE_REPLICA_ID; {QUICK['run']}"
    made = engine.up(**QUICK | {"run": run}, replicas=2, envs={"DELAY": "0.05"})
    (tmp_path / "broken-1").touch()

    with (
        httpx.Client(base_url=made["endpoint"], trust_env=False, timeout=60) as client,
        concurrent.futures.ThreadPoolExecutor(8) as pool,
    ):
        statuses = [reply.status_code for reply in pool.map(client.get, ["/check"] * 200)]

    assert 0 < statuses.count(500) <= 104  # The first eight go out before any has failed.
    assert set(statuses) == {200, 500}


@pytest.mark.slow
def test_an_open_stream_keeps_a_service_from_scaling_to_zero(engine, local):
    policy = {"min_replicas": 0, "max_replicas": 1, "target_qps_per_replica": 1}
    made = engine.up(**QUICK, name="llm", replica_policy=policy | {"downscale_delay_seconds": 0})

    def ready():
        return [row.replica_id for row in local.find("llm", "service").replicas if row.ready]

    url = made["endpoint"] + "/stream?chunks=70&pause=1"
    with httpx.stream("GET", url, trust_env=False, timeout=60) as reply:
        seen = [ready() for line in reply.iter_lines() if line != "end"]

    assert len(seen) == 70  # The request rate is that of the last 60 s.
    assert seen[0] and all(each == seen[0] for each in seen)
    wait_until(lambda: not ready())


@pytest.mark.slow
@pytest.mark.wide
def test_a_stream_of_150_s_ends_whole_in_an_update(engine):
    made = engine.up(**QUICK, envs={"LABEL": "old"})

    url = made["endpoint"] + "/stream?chunks=150&pause=1"
    with httpx.stream("GET", url, trust_env=False, timeout=60) as reply:
        engine.up(**QUICK, envs={"LABEL": "new"})
        assert traffic.get(made["endpoint"])["label"] == "new"
        assert list(reply.iter_lines()) == ["old"] * 150 + ["end"]
