"""What the grpc:// transport does, and leaves, on a real controller."""

import base64
import contextlib
import dataclasses
import hashlib
import random

import psutil
import pytest

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import errors
from pulumi_skyserve.client.rpc.runner import Runner
from pulumi_skyserve.client.skypilot.skylet import job_executor
from pulumi_skyserve.wire import serve_pb2
from tests.conformance import driving

pytestmark = [pytest.mark.lab, pytest.mark.xdist_group("skylet")]

OLD_TOKEN, TOKEN = "first-secret-value", "second-secret-value"
VERSIONS = "from sky.serve import serve_state; print(*serve_state.get_service_versions({!r}))"
SUBMIT_JOB = """
from sky.jobs import state
job = state.set_job_info_without_job_id("train", "default", "", {name!r}, None, None)
state.set_pending(job, 0, "train", "1x", "{{}}")
print(job)
"""


@pytest.fixture(scope="module")
def skylet(reach):
    return reach("grpc")


@pytest.fixture(scope="module")
def runner(lab):
    target = lab.address("grpc").removeprefix("grpc://")
    with contextlib.closing(Runner(target, lambda: target)) as opened:
        yield opened


@pytest.fixture(scope="module")
def name(skylet):
    """A service whose secret has been rotated."""
    first = driving.submission(driving.service(secrets={"TOKEN": OLD_TOKEN}))
    with driving.created(skylet, "vault", first) as made:
        second = driving.submission(driving.service(secrets={"TOKEN": TOKEN}))
        skylet.update(skylet.find(made, "service"), second, "rolling")
        driving.rolled_out(skylet, made, 2)
        yield made


def staged(lab, name):
    root = lab.home("grpc") / ".sky" / "pulumi-skyserve"
    return [*root.glob(f"{name.replace('-', '_')}/*"), *root.glob("*.*")]


def test_real_rows_decode_without_their_handles(skylet, runner, name):
    request = serve_pb2.GetServiceStatusRequest(service_names={"names": [name]})
    (record,) = runner.repeat(request, serve_pb2.GetServiceStatusResponse).statuses
    rows = base64.b64decode(record.status["replica_info"])
    assert b"CloudVmRayResourceHandle" in rows
    assert b"InstanceInfo" in rows
    (ready,) = [row for row in skylet.find(name, "service").replicas if row.ready]
    assert (ready.resources, driving.get(ready.endpoint)) == ("1x(lab process)", "ok")


def test_no_secret_is_in_a_process_list_a_job_log_or_a_script(lab, skylet, name):
    live, home = skylet.find(name, "service"), lab.home("grpc")
    own_log = (home / ".sky/serve" / name.replace("-", "_") / "controller.log").read_text()
    assert OLD_TOKEN in own_log, "SkyPilot no longer logs tasks, so this test shows less"
    shown = "".join(skylet.logs(live, "controller"))
    assert "Replica config changed" in shown
    shown += "".join(skylet.logs(live, "replica", max(driving.ready_ids(live))))
    assert "token is [secret]" in shown

    for process in lab.processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            shown += " ".join(process.cmdline())
    assert f"--service-name {name}" in shown
    shown += "".join(log.read_text() for log in home.glob("sky_logs/*/run.log"))
    assert "secret-value" not in shown
    assert list(home.glob(".sky/sky_app/*")) == []
    task_files = list(home.glob(f".sky/serve/{name.replace('-', '_')}/task*"))
    assert {path.stat().st_mode & 0o777 for path in task_files} == {0o600}


def test_a_stale_snapshot_reserves_no_version(skylet, name):
    live, sent = skylet.find(name, "service"), driving.submission(driving.service())
    for stale in (dataclasses.replace(live, hash="other"), dataclasses.replace(live, name="gone")):
        with pytest.raises(errors.RefusedError, match="removed or made anew"):
            skylet.update(stale, sent, "rolling")
    assert skylet.find(name, "service").version == live.version


@pytest.mark.parametrize("pattern", ["", "*", "vault%", "../x"])
def test_a_pattern_tears_nothing_down(skylet, name, pattern):
    with pytest.raises(errors.RefusedError, match="not a name"):
        skylet.terminate(pattern, "service")
    assert skylet.find(name, "service").status == "READY"


def test_files_are_staged_for_each_version_and_never_left_behind(lab, skylet, tmp_path):
    """A failed update, then one too large for a single job, then the teardown."""
    (tmp_path / "page").write_text("small")
    with driving.created(skylet, "files", driving.submission(driving.service(0))) as name:
        good = driving.submission(driving.service(workdir=".", secrets={"TOKEN": TOKEN}), tmp_path)
        document = good.task.document
        broken = {**document, "service": {**document["service"], "load_balancing_policy": TOKEN}}
        with pytest.raises(errors.ControllerError, match=r"UpdateService.*\[secret\]") as raised:
            skylet.update(
                skylet.find(name, "service"),
                dataclasses.replace(good, task=tasks.from_stored(broken)),
                "rolling",
            )
        assert TOKEN not in str(raised.value)
        assert staged(lab, name) == []
        unfinished = skylet.find(name, "service")
        assert (unfinished.version, unfinished.stored.task) == (2, None)
        assert unfinished.stored.annotation.owner == driving.OWNER

        weights = random.randbytes(job_executor.PIECE_BYTES + 100_000)
        (tmp_path / "weights").write_bytes(weights)
        large = driving.service(workdir=".", setup="sha256sum weights > sum")
        assert skylet.update(unfinished, driving.submission(large, tmp_path), "rolling") == 3
        (row,) = driving.rolled_out(skylet, name, 3).replicas
        assert hashlib.sha256(weights).hexdigest() in driving.get(f"{row.endpoint}/file/sum")
        assert len(staged(lab, name)) == 2  # The version's own copy, and the one by digest.

        # Both go at the first update after SkyPilot has retired their version.
        empty = driving.submission(driving.service(0))
        skylet.update(skylet.find(name, "service"), empty, "rolling")
        assert [path.name[:5] for path in staged(lab, name)].count("kept-") == 1
        skylet.update(
            skylet.find(name, "service"), driving.submission(driving.service()), "rolling"
        )
        driving.until(lambda: "3" not in lab.sky(VERSIONS.format(name), on="grpc").split())
        skylet.update(skylet.find(name, "service"), empty, "rolling")
        assert staged(lab, name) == []

        driving.tear_down(skylet, name)
    assert staged(lab, name) == []
    assert (tmp_path / "weights").read_bytes() == weights


def test_too_many_files_are_refused_before_any_is_sent(skylet, tmp_path, monkeypatch):
    monkeypatch.setattr(job_executor, "MAX_ARCHIVE_BYTES", 1 << 20)
    (tmp_path / "weights").write_bytes(random.randbytes(2 << 20))
    with pytest.raises(errors.UnsupportedError, match="ssh://"):
        skylet.create("large", driving.submission(driving.service(workdir="."), tmp_path))


def test_a_task_that_skypilot_rejects_fails_the_create_and_leaves_nothing(lab, skylet, tmp_path):
    sent = driving.submission(driving.service(workdir=".", secrets={"TOKEN": TOKEN}), tmp_path)
    broken = tasks.from_stored({**sent.task.document, "num_nodes": TOKEN})
    with pytest.raises(errors.ControllerError, match=r"(?s)ended at once.*\[secret\]"):
        skylet.create("rejected", dataclasses.replace(sent, task=broken))
    assert skylet.find("rejected", "service") is None
    assert staged(lab, "rejected") == []
    assert not (lab.home("grpc") / ".sky/serve/rejected").exists()


def test_teardowns_that_skypilot_skips_are_refusals(lab, skylet, runner):
    """A pool whose controller has died, and which then gets a job."""
    name = driving.unique("stuck")
    skylet.create(name, driving.submission({"pool": {"workers": 0}}))
    (record,) = runner.get_service_status("pool", [name])
    (service,) = [p for p in lab.processes() if p.pid == record["controller_pid"]]
    for process in [service, *service.children(recursive=True)]:
        process.kill()
    driving.until(lambda: skylet.find(name, "pool").status == "CONTROLLER_FAILED")
    with pytest.raises(errors.RefusedError, match="CONTROLLER_FAILED"):
        skylet.terminate(name, "pool")

    job = lab.sky(SUBMIT_JOB.format(name=name), on="grpc").strip()
    with pytest.raises(errors.RefusedError, match=f"1 nonterminal jobs: {job}"):
        skylet.terminate(name, "pool", purge=True)

    lab.sky(f"from sky.jobs import state; state.set_pending_cancelled({job})", on="grpc")
    skylet.terminate(name, "pool", purge=True)
    assert skylet.find(name, "pool") is None


@pytest.mark.parametrize("transport", ["grpc", "ssh"])
def test_a_stopped_controller_is_unreachable_and_then_the_same_one(lab, reach, name, transport):
    controller = reach(transport)
    identity = controller.identity()
    assert identity
    with lab.stopped(transport), pytest.raises(errors.UnreachableError) as raised:
        controller.find(name, "service")
    assert lab.address(transport) in str(raised.value)
    assert "onnection refused" in str(raised.value)
    assert controller.find(name, "service").name == name
    assert controller.identity() == identity
