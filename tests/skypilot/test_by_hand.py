"""A service that both we and SkyPilot's own command change."""

import pytest

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import errors
from pulumi_skyserve.model.mark import Mark
from tests.conformance import driving

pytestmark = [pytest.mark.lab, pytest.mark.xdist_group("by-hand")]

RESOURCES = {"ports": 8080, "accelerators": "L4:2", "memory": "32+", "image_id": "docker:vllm"}


def test_an_update_by_hand_is_read_back_and_its_replicas_kept(lab, reach, tmp_path):
    server = reach("http")

    def by_hand(document):
        (tmp_path / "task.yaml").write_text(tasks.dumps(document))
        lab.sky(["serve", "update", "--yes", name, "task.yaml"], cwd=tmp_path)

    ours = driving.submission(driving.service(0, resources=RESOURCES))
    name = driving.unique("shared")
    server.create(name, ours)
    assert server.find(name, "service").stored.task.document == ours.task.document

    by_hand(driving.service(name="theirs"))
    theirs = driving.rolled_out(server, name, 2)
    assert theirs.stored.task.document == driving.submission(driving.service()).task.document
    assert theirs.stored.mark == Mark(owner=driving.OWNER)

    assert server.update(theirs, driving.submission(driving.service(2)), "rolling") == 3
    assert driving.ready_ids(theirs) < driving.ready_ids(driving.rolled_out(server, name, 3, 2))

    (tmp_path / "src").mkdir()
    by_hand(driving.service(0, workdir="src", file_mounts={"~/task": "task.yaml"}))
    stored = server.find(name, "service").stored
    assert tasks.local_sources(stored.task.document) == dict.fromkeys(
        [("workdir",), ("file_mounts", "~/task")], "content:unknown"
    )
    assert stored.mark.paths == {("workdir",): "src", ("file_mounts", "~/task"): "task.yaml"}

    with lab.stopped("http"), pytest.raises(errors.UnreachableError, match=lab.address("http")):
        server.find(name, "service")
    driving.tear_down(server, name)
