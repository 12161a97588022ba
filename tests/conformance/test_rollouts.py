"""One service through its changes. Each test starts from whatever the last one left."""

import dataclasses

import pytest

from pulumi_skyserve.client import errors
from pulumi_skyserve.client.interface import AnnotationRewriter
from tests.conformance import driving


@pytest.fixture(scope="module")
def name(controller):
    with driving.created(controller, "roll", driving.submission(driving.service())) as made:
        yield made


def roll(controller, name, sent, mode="rolling"):
    before = controller.find(name, "service")
    version = controller.update(before, sent, mode)
    assert version == before.version + 1
    after = driving.rolled_out(controller, name, version, sent.task.scaling.min_replicas)
    assert after.hash == before.hash
    assert (after.stored.task.document, after.stored.annotation) == (
        sent.task.document,
        sent.annotation,
    )
    return after


def healthy(controller, name):
    live = controller.find(name, "service")
    if any(row.ready and row.version == live.version for row in live.replicas):
        return live
    return roll(controller, name, driving.submission(driving.service()))


def plain(controller, name):
    live, sent = controller.find(name, "service"), driving.submission(driving.service())
    return live if live.stored.task.document == sent.task.document else roll(controller, name, sent)


def test_an_annotation_is_rewritten_in_place(controller, name):
    before = healthy(controller, name)
    annotation = dataclasses.replace(before.stored.annotation, owner="another", token="token-2")
    assert isinstance(controller, AnnotationRewriter) == controller.capabilities.rewrites_annotation
    if not isinstance(controller, AnnotationRewriter):
        return
    controller.rewrite_annotation(before, annotation)
    after = controller.find(name, "service")
    assert after.stored.annotation == annotation
    assert after.stored.task.document == before.stored.task.document
    assert (after.version, driving.ready_ids(after)) == (before.version, driving.ready_ids(before))


def test_a_new_count_keeps_the_replicas(controller, name):
    before = plain(controller, name)
    after = roll(controller, name, driving.submission(driving.service(replicas=2)))
    assert driving.ready_ids(before) < driving.ready_ids(after)


def test_a_terminated_replica_gets_a_successor(controller, name):
    before = healthy(controller, name)
    victim, *others = sorted(driving.ready_ids(before))
    controller.terminate_replica(name, victim)
    after = driving.until(
        lambda: driving.ready_ids(controller.find(name, "service")),
        lambda ids: victim not in ids and len(ids) == len(others) + 1,
    )
    assert set(others) < after
    with pytest.raises(errors.RefusedError, match="99"):
        controller.terminate_replica(name, 99)


def test_new_files_replace_the_replicas(controller, name, tmp_path):
    before = healthy(controller, name)
    (tmp_path / "page").write_text("new")
    sent = driving.submission(driving.service(workdir="."), tmp_path)
    after = roll(controller, name, sent)
    assert not driving.ready_ids(before) & driving.ready_ids(after)
    assert after.endpoint == before.endpoint
    driving.until(lambda: driving.get(f"{after.endpoint}/file/page"), lambda body: body == "new")

    slower = driving.service(workdir=".", service={"readiness_probe": "/other"})
    last = roll(controller, name, driving.submission(slower, tmp_path), "blue_green")
    kept = driving.ready_ids(last) == driving.ready_ids(after)
    assert kept == controller.capabilities.keeps_replicas_with_files

    inside = roll(controller, name, driving.submission(slower, tmp_path, inside=True))
    assert inside.stored.files_inside != controller.capabilities.keeps_replicas_with_files
    (row,) = [row for row in inside.replicas if row.ready]
    assert driving.get(f"{row.endpoint}/file/page") == "new"


def test_a_crash_shows_in_the_rows_and_leaves_the_old_version(controller, name):
    before = healthy(controller, name)
    crashing = driving.submission(driving.service(run="echo out of memory; exit 3"))
    version = controller.update(before, crashing, "rolling")
    after = driving.until(
        lambda: controller.find(name, "service"),
        lambda seen: any(row.status == "FAILED" for row in seen.replicas),
    )
    (failed,) = [row for row in after.replicas if row.version == version]
    assert failed.failed
    assert (after.status, after.active_versions) == ("READY", (before.version,))
    assert driving.ready_ids(after) == driving.ready_ids(before)
    assert "out of memory\n" in "".join(
        controller.logs(after, "replica", failed.replica_id, tail=5)
    )
