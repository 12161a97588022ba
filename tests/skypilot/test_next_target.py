"""SkyPilot sizes an update by the previous version's target, so a held version must have one."""

import dataclasses

import pytest

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.skypilot.translation import stored, submissions
from pulumi_skyserve.model import hold
from pulumi_skyserve.model.submission import Submission

POLICY = {"min_replicas": 0, "max_replicas": 4, "target_qps_per_replica": 2.5}


@pytest.mark.parametrize("extra", [{}, {"num_overprovision": 1}])
def test_a_held_version_has_the_target_and_reads_back_as_it_was_sent(extra):
    service = {"readiness_probe": "/", "replica_policy": POLICY | extra}
    task = tasks.parse({"service": service, "resources": {"ports": 8080}, "run": "serve"})
    held = Submission(hold.holding(task, 2 + len(extra)))

    def send(submission):
        return submissions.for_api_server("llm", submission, 2).task

    sent = send(dataclasses.replace(held, next_target_qps=2.5))

    assert sent["service"]["replica_policy"] == POLICY | extra | {
        "min_replicas": 2,
        "max_replicas": 2,
    }
    assert "replicas" not in sent["service"]
    read = stored.read({"yaml_content": tasks.dumps(sent), "version": 2})
    assert read.task == held.task and not read.altered
