"""Stored tasks in shapes that the lab can't make, such as those with real buckets."""

import dataclasses

import pytest

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import errors
from pulumi_skyserve.client.skypilot.translation import annotations, stored, submissions
from pulumi_skyserve.client.skypilot.translation.normal_form import to_skypilot
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.task.document import without
from tests.conformance import driving

BUCKET = {"source": "s3://skypilot-filemounts-1", "mode": "COPY", "persistent": False}


@pytest.fixture
def sent(tmp_path):
    (tmp_path / "file").write_text("")
    mounts = {"/data": ".", "/etc/$TOKEN": "file", "/models": "s3://models"}
    document = driving.service(workdir=".", file_mounts=mounts, secrets={"TOKEN": "hush-hush"})
    return driving.submission(document, tmp_path)


def record(task, version=1):
    return {"yaml_content": tasks.dumps(task), "version": version, "entrypoint": "sky serve up"}


def in_buckets(document):
    """As an API server with cloud storage leaves it."""
    task = to_skypilot(document)
    del task["workdir"]
    for place in ("~/sky_workdir", "/data", "/tmp/sky-serve-filemounts-files"):
        task["file_mounts"][place] = BUCKET
    task["file_mounts"]["/etc/hush-hush"] = "s3://skypilot-filemounts-1/file-0"
    return task


def test_files_moved_to_buckets_read_as_their_content(sent):
    task = annotations.annotated(
        in_buckets(sent.task.document), sent.task.document, sent.annotation, 1
    )
    found = stored.read(record(task))
    assert (found.task.document, found.annotation) == (sent.task.document, sent.annotation)


def test_a_copy_that_another_version_reused_vouches_for_no_content(sent):
    task = annotations.annotated(
        in_buckets(sent.task.document), sent.task.document, sent.annotation, 1
    )
    sources = tasks.local_sources(stored.read(record(task, version=2)).task.document)
    assert sources == dict.fromkeys(sent.annotation.paths, tasks.UNKNOWN_CONTENT)


def test_a_task_from_sky_gives_its_authors_paths(sent):
    written = "workdir: app\nfile_mounts: {/data: ../data, '/etc/${TOKEN}': key}\nservice: {}"
    found = stored.read(record({**in_buckets(sent.task.document), annotations.COPY: written}))
    assert found.annotation == Annotation(
        paths={
            ("workdir",): "app",
            ("file_mounts", "/data"): "../data",
            ("file_mounts", "/etc/hush-hush"): "key",
        }
    )
    assert set(tasks.local_sources(found.task.document).values()) == {tasks.UNKNOWN_CONTENT}
    assert found.task.document["file_mounts"]["/models"] == "s3://models"


def test_the_copy_shows_no_secret():
    sent = driving.submission(driving.service(secrets={"TOKEN": "hush-hush"}, setup="x hush-hush"))
    copy = annotations.annotated({}, sent.task.document, sent.annotation, None)[annotations.COPY]
    assert "x [secret]" in copy
    assert "hush" not in copy


def test_a_pool_resized_by_hand_keeps_its_token():
    sent = driving.submission({"pool": {"workers": 1}})
    first = annotations.annotated(
        to_skypilot(sent.task.document), sent.task.document, sent.annotation, 1
    )
    resized = {**first, "service": {"pool": {"workers": 3}}, annotations.COPY: tasks.dumps(first)}
    found = stored.read(record(resized, version=2))
    assert found.task.scaling.min_replicas == 3
    assert found.annotation == dataclasses.replace(sent.annotation, submission="")


def test_an_unreadable_task_is_an_error_that_does_not_quote_it():
    with pytest.raises(errors.ControllerError, match=r"^The task stored for 'a' is not YAML.$"):
        stored.read({"name": "a", "yaml_content": "secrets: {TOKEN: hush"})


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        ({"service": {"replicas": 3}}, True),
        ({"service": {"ports": 9000}, "resources": {"ports": "8080-9000"}}, False),
        ({"envs": {"A": "1"}}, False),
    ],
)
def test_the_live_spelling_is_reused_only_where_replicas_may_stay(change, kept):
    base = {"resources": {"ports": "8080-9000"}}
    live = {**driving.service(**base), "name": "theirs", "file_mounts": {}}
    sent = driving.submission(driving.service(**{**base, **change}))
    payload = submissions.keeping_replicas("a", record(live), sent, 2)
    assert (payload is not None) == kept
    assert (
        not kept or {**without(payload.task, annotations.COPY), "service": live["service"]} == live
    )


def test_files_that_are_not_at_hand_are_refused(sent):
    with pytest.raises(errors.UnsupportedError, match="keeps no copy"):
        submissions.for_api_server("a", dataclasses.replace(sent, content={}), version=2)


@pytest.mark.parametrize("change", ["before", "after"])
def test_what_a_policy_adds_is_neither_drift_nor_sent_back(tmp_path, change):
    (tmp_path / "page").write_text("hello")
    document = driving.service(workdir=".", setup="ours", secrets={"TOKEN": "hush-hush"})
    sent = driving.submission(document, tmp_path, inside=True)
    task = submissions.for_api_server("llm", sent, 1).task
    setup = f"audit\n{task['setup']}" if change == "before" else f"{task['setup']}\naudit"
    live = record({**task, "setup": setup, "envs": {**task["envs"], "TEAM": "ml"}})

    found = stored.read(live)

    assert (found.task, found.altered) == (sent.task, ("envs", "setup"))
    assert submissions.keeping_replicas("llm", live, sent, 2) is None
    again = submissions.for_api_server("llm", dataclasses.replace(sent, content={}), 2, found)
    assert again.keeps and without(again.task, annotations.COPY) == without(task, annotations.COPY)
    assert "audit" in stored.read(live | {"version": 2}).task.setup


def test_an_update_reuses_what_the_create_found_out_about_volumes():
    first = driving.submission(driving.service(volumes={"/models": "weights"}))
    task = submissions.for_api_server("llm", first, 1).task
    resolved = {
        "volume_mounts": [{"path": "/models", "volume_name": "weights"}],
        "resources": {**task["resources"], "infra": "kubernetes/gpus"},
    }
    live = stored.read(record(task | resolved))

    def update(**keys):
        sent = driving.submission(driving.service(run="newer", **keys))
        return submissions.for_api_server("llm", sent, 2, live).task

    assert resolved.items() <= update(volumes={"/models": "weights"}).items()
    assert "volume_mounts" not in update(volumes={"/models": "others"})
