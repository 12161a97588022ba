"""Versions in quick succession never run more replicas than one update's peak."""

import httpx

from tests.support import wait_until
from tests.support.engine import QUICK


def test_a_version_waits_for_the_replica_that_the_one_before_it_retired(engine, local):
    def statuses():
        return [row.status for row in local.find("web", "service").replicas]

    endpoint = engine.up(**QUICK, name="web")["endpoint"]
    with httpx.stream("GET", f"{endpoint}/stream?chunks=9000", trust_env=False):
        engine.up(**QUICK, name="web", envs={"LABEL": "b"}, wait=False)
        wait_until(lambda: "SHUTTING_DOWN" in statuses())

        engine.up(**QUICK, name="web", envs={"LABEL": "c"}, wait=False)

        assert sorted(statuses()) == ["READY", "SHUTTING_DOWN"]
    wait_until(lambda: local.find("web", "service").active_versions == (3,))
