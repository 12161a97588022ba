"""Changes by hand on SkyPilot, with our command and with its own."""

import os
import random

import pytest

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import errors
from pulumi_skyserve.model.annotation import Annotation
from tests.conformance import driving
from tests.stacks.test_skypilot import over
from tests.support import machine, model_app, traffic

pytestmark = pytest.mark.lab

RESOURCES = {"ports": 8080, "accelerators": "L4:2", "memory": "32+", "image_id": "docker:vllm"}


@pytest.mark.xdist_group("by-hand")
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
    assert theirs.stored.annotation == Annotation(owner=driving.OWNER)

    assert server.update(theirs, driving.submission(driving.service(2)), "rolling") == 3
    assert driving.ready_ids(theirs) < driving.ready_ids(driving.rolled_out(server, name, 3, 2))

    (tmp_path / "src").mkdir()
    by_hand(driving.service(0, workdir="src", file_mounts={"~/task": "task.yaml"}))
    stored = server.find(name, "service").stored
    assert tasks.local_sources(stored.task.document) == dict.fromkeys(
        [("workdir",), ("file_mounts", "~/task")], "content:unknown"
    )
    assert stored.annotation.paths == {("workdir",): "src", ("file_mounts", "~/task"): "task.yaml"}

    with lab.stopped("http"), pytest.raises(errors.UnreachableError, match=lab.address("http")):
        server.find(name, "service")
    driving.tear_down(server, name)


@pytest.fixture
def app(tmp_path):
    return model_app.write(tmp_path)


@pytest.fixture
def command(lab, transport, app):
    """Runs a command on the lab's controller, in the folder that has `app` or in another."""

    def run(line, ok=True, folder=app.parent):
        env = {**os.environ, **lab.env, "SKYSERVE_CONTROLLER": lab.address(transport)}
        env["XDG_CACHE_HOME"] = str(app.parent / f"cache of {folder.name}")
        done = machine.command(*line.split(), check=False, env=env, cwd=folder)
        assert (done.returncode == 0) == ok, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def write_task(app, **keys):
    task = driving.service(run=model_app.RUN, workdir="app", **keys)
    (app.parent / "task.yaml").write_text(tasks.dumps(task))


@over(wide=["grpc", "http"], group="by-hand")
def test_large_files_come_from_the_controller_or_else_from_their_folder(
    command, reach, transport, app
):
    name, elsewhere = driving.unique("large"), app
    (app / "bulk").write_text(random.Random(0).randbytes(300_000).hex())
    write_task(app)
    command(f"apply {name} task.yaml")
    (elsewhere / "live.yaml").write_text(command(f"get {name}"))
    assert "version 1 at" in command(f"apply {name} live.yaml", folder=elsewhere)
    (elsewhere / "live.yaml").unlink()

    if transport == "http":
        refusal = command(f"scale {name} 2", ok=False, folder=elsewhere)
        assert "cache, app, and git" in refusal and "Run this in the project's folder" in refusal
    plan = command(f"scale {name} 2", folder=app.parent if transport == "http" else elsewhere)

    assert "1 replica replaced (SkyPilot can't keep any" in plan and "version 2 at" in plan
    rows = [row for row in reach(transport).find(name, "service").replicas if row.ready]
    assert [traffic.get(row.endpoint)["weights"] for row in rows] == ["first"] * 2
    command(f"down {name}")


@over(wide=["http"], group="by-hand")
def test_files_that_sky_sent_are_kept_by_get_and_refused_by_scale(command, lab, app):
    name = driving.unique("theirs")
    write_task(app, secrets={"TOKEN": "hunter22"})
    lab.sky(["serve", "up", "--yes", "-n", name, "task.yaml"], cwd=app.parent)

    (app.parent / "live.yaml").write_text(printed := command(f"get {name}"))

    assert "hunter22" not in printed
    assert "version 1 at" in command(f"apply {name} live.yaml")
    assert "write a path there, and `apply` it" in command(f"scale {name} 2", ok=False)
    command(f"down {name}")


@over(wide=["grpc", "http"], group="by-hand")
def test_a_pool_is_scaled_and_restarted_and_a_failure_is_explained(command, reach, transport, app):
    name = driving.unique("batch")
    (app.parent / "pool.yaml").write_text("pool: {workers: 1}\nsecrets: {TOKEN: hunter22}")
    command(f"apply {name} pool.yaml")

    command(f"scale {name} 2")
    grown = driving.ready_ids(reach(transport).find(name, "pool"))
    command(f"restart {name}")
    renewed = driving.ready_ids(reach(transport).find(name, "pool"))
    broken = tasks.loads(command(f"get {name}")) | {"setup": "echo no cheese $TOKEN; exit 1"}
    (app.parent / "pool.yaml").write_text(tasks.dumps(broken))
    command(f"apply {name} pool.yaml", ok=False)

    assert 1 in grown and len(grown) == len(renewed) == 2 and not grown & renewed
    text = command(f"status {name}")
    assert "its `setup` or `run` failed" in text and "| no cheese [secret]" in text
    command(f"down {name} --purge")


@over(wide=["grpc"], group="by-hand")
def test_a_service_that_autoscales_is_raised_capped_emptied_and_filled(
    command, reach, transport, app
):
    name = driving.unique("elastic")
    policy = {"min_replicas": 1, "max_replicas": 3, "target_qps_per_replica": 100}
    write_task(app, service={"replicas": None, "replica_policy": policy})
    command(f"apply {name} task.yaml")
    endpoint = reach(transport).find(name, "service").endpoint

    def after(words):
        command(f"scale {name} {words}")
        seen = reach(transport).find(name, "service")
        return seen.ready_count, seen.stored.task.scaling.max_replicas

    assert [after(words) for words in ("2", "1 --max 1", "0", "1")] == [
        (2, 3),
        (1, 1),
        (0, 0),
        (1, 1),
    ]
    assert traffic.get(endpoint)["weights"] == "first"
    command(f"down {name}")
