"""`get`, `apply`, `scale`, `restart` and `status` on the local controller, beside a stack."""

import dataclasses
import json
import shutil

import pytest
import trustme

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import counts, manual_changes
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.model import hold
from pulumi_skyserve.pricing.prices import Prices
from tests.conformance import driving
from tests.support import RUN, model_app, traffic, wait_until
from tests.support.engine import QUICK, Report

WEB = QUICK | {
    "name": "web",
    "workdir": "app",
    "run": model_app.RUN,
    "readiness_probe": {"path": "/health", "headers": {"Authorization": "Bearer $API_KEY"}},
    "secrets": {"API_KEY": "hunter22"},
}


def test_a_printed_task_is_applied_and_edited_without_its_files_or_secrets(
    run, engine, app, tmp_path, local
):
    endpoint = engine.up(**WEB, triggers=[1])["endpoint"]
    before, annotation = traffic.get(endpoint), local.find("web", "service").stored.annotation
    shutil.rmtree(app)
    file = tmp_path / "live.yaml"

    file.write_text(run("get web"))

    assert "# workdir has the live files, which came from app." in file.read_text()
    assert "a valid service" in run("validate live.yaml")
    assert "has this task already\n" in run("apply web live.yaml")
    assert (local.find("web", "service").version, traffic.get(endpoint)) == (1, before)
    assert "there is none in this place" in run("apply copy live.yaml", code=1)

    (tmp_path / ".env").write_text("API_KEY=rotated-key")
    text = run("apply web live.yaml --env MODEL=next --env-file .env")
    after = traffic.get(endpoint)
    assert (after["label"], after["key"], after["weights"]) == ("next", "rotated-key", "first")
    assert text.index("secrets.API_KEY: changed (secret)") < text.index("version 2")
    assert "hunter22" not in text + file.read_text() and "rotated-key" not in text
    now = local.find("web", "service").stored.annotation
    assert (now.owner, now.token, now.paths) == (
        annotation.owner,
        annotation.token,
        annotation.paths,
    )

    document = tasks.load(file)
    file.write_text(tasks.dumps({**document, "workdir": "content:0123"}))
    assert "workdir: these files can't be found" in run("apply web live.yaml", code=1)
    file.write_text(tasks.dumps({**document, "secrets": {}}))
    assert "warning: this removes the live secrets API_KEY" in run("apply web live.yaml")


def test_a_pool_is_scaled_restarted_and_printed(run, local, tmp_path):
    (tmp_path / "pool.yaml").write_text("pool: {workers: 1}")
    run("apply batch pool.yaml")

    assert "workers 1 → 2: 1 kept, 1 added" in run("scale batch 2")
    assert driving.ready_ids(local.find("batch", "pool")) == {1, 2}
    assert "at least 1 ready; peak 2 workers" in run("restart batch --max-unavailable 1")
    assert driving.ready_ids(local.find("batch", "pool")) == {3, 4}
    assert tasks.loads(run("get batch")) == {"pool": {"workers": 2}}


def test_a_service_with_tls_is_scaled_without_its_certificate(run, engine, tmp_path, local):
    issued = trustme.CA().issue_cert("127.0.0.1")
    issued.private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.pem")
    engine.up(**QUICK, name="web", tls={"keyfile": "tls.pem", "certfile": "tls.pem"})
    (tmp_path / "tls.pem").unlink()

    assert "at https://" in run("scale web 2")
    assert local.find("web", "service").ready_count == 2


def test_a_held_version_is_shown_and_never_released(run, local, tmp_path):
    first = driving.submission(driving.service(run=RUN))
    local.create("web", first)
    seen = driving.rolled_out(local, "web", 1)
    untried = tasks.parse(driving.service(run=RUN, envs={"LABEL": "untried"}))
    held = hold.holding(untried, 1, target=1, seconds=600)
    local.update(seen, dataclasses.replace(first, task=held), "blue_green")

    wait_until(lambda: "held back from traffic: 1/1 launched, 1 old ready" in run("status"))
    warning, _, text = run("get web").partition("\n")
    (tmp_path / "live.yaml").write_text(text)

    assert warning == "warning: this is the newest version, which is held back from traffic"
    for line in ("scale web 2", "restart web", "apply web live.yaml"):
        assert "would give it traffic untried" in run(line, code=1)
    assert local.find("web", "service").version == 2


def test_a_failed_version_is_explained_and_not_scaled(run, engine, tmp_path):
    engine.up(**QUICK, name="web", secrets={"TOKEN": "hunter22"})
    (tmp_path / "live.yaml").write_text(run("get web"))
    run("apply web live.yaml --env BEHAVIOUR=crash", code=1)

    text, (found,) = run("status web"), json.loads(run("status --json"))

    assert "web: version 2 failed: replica 2 is FAILED" in text
    assert "| out of cheese, with the token [secret]" in text
    assert (found["owner"], found["held"]) == ("org/tests/dev/service/svc", False)
    assert found["owner"] in text and 0 <= found["age_seconds"] < 900
    assert [(each["replica_id"], each["status"]) for each in found["failures"]] == [(2, "FAILED")]
    assert "exit" in found["failures"][0]["reason"]
    assert "a new count would launch it again" in run("scale web 3", code=1)
    assert "web is READY, version 3" in run("apply web live.yaml")


def test_a_change_that_arrives_after_the_plan_is_not_undone(engine, local):
    engine.up(**QUICK, name="web")
    stale = local.find("web", "service")
    engine.up(**QUICK, name="web", envs={"LABEL": "newer"})
    scaled = Desired("web", local.address, counts.scaled(stale.stored.task, 2))

    with pytest.raises(SkyServeError, match="Someone changed it after this plan was made"):
        manual_changes.apply(Context(Report()), stale, scaled, Prices("off"))
    assert local.find("web", "service").stored.task.envs == {"LABEL": "newer"}
