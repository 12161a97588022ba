"""When a resource takes, keeps and renews its pins. Real replicas say what they run."""

import json

import pytest

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.resources.contract import UNKNOWN
from tests.cli.conftest import run  # noqa: F401
from tests.pins.hosts import HF_TOKEN
from tests.support import traffic
from tests.support.engine import QUICK, Engine
from tests.support.git_remote import git, push

# ruff: noqa: F811 - a fixture is imported
slow = pytest.mark.slow


@pytest.fixture
def program(hub, repository):
    return QUICK | {
        "name": "web",
        "model": {"repo": "org/open"},
        "workdir": {"url": f"file://{repository}", "ref": "trunk"},
        "envs": {"HF_ENDPOINT": hub.url},
    }


def runs(engine):
    """The model's commit and the workdir's file that the endpoint has."""
    endpoint = engine.outputs["endpoint"]
    commit = traffic.get(endpoint, "/env", name="SKYSERVE_MODEL_REVISION")
    return commit, traffic.get(endpoint, "/file", path="f").strip()


def pid(engine):
    return traffic.get(engine.outputs["endpoint"])["pid"]


def without(program, *names):
    return {name: value for name, value in program.items() if name not in names}


def test_a_pin_stays_until_what_renews_it_changes(engine, program, hub, repository):
    first, code = hub.branches["org/open"], git(repository, "rev-parse", "HEAD")
    engine.up(**program)
    assert f"model: org/open@main → {first[:7]}\n  workdir: trunk → {code[:7]}" in engine.report
    second, newer = hub.push(), push(repository, "newer")

    hub.requests.clear()
    assert not engine.preview(**program).changed
    engine.up(**program, secrets={"KEY": "a-new-key"})
    assert (runs(engine), hub.requests) == ((first, "new"), [])

    engine.refresh()
    assert f"model org/open@main has moved to {second[:7]}. Replicas stay on" in engine.report
    assert f"workdir trunk has moved to {newer[:7]}" in engine.report
    assert "drift" not in engine.report and len(hub.requests) == 1

    engine.up(**program, setup="true")
    assert f"workdir: trunk → {newer[:7]} (was {code[:7]})" in engine.report
    assert runs(engine) == (first, "newer")

    engine.up(**program, setup="true", triggers=1)
    assert f"model: org/open@main → {second[:7]} (was {first[:7]})" in engine.report
    assert "update: triggers, model changed" in engine.report
    assert "_metadata" not in engine.report and "SKYSERVE_MODEL" not in engine.report
    assert runs(engine) == (second, "newer")


@pytest.mark.parametrize(
    ("model", "secrets", "words"),
    [
        ({"repo": "org/absent"}, {}, "model org/absent@main: the hub shows no such model"),
        ({"repo": "org/private"}, {}, "a private one needs HF_TOKEN"),
        ({"repo": "org/open", "revision": "v9"}, {}, "no such revision"),
        ({"repo": "org/open", "revision": "f" * 40}, {}, "no such revision"),
        ({"repo": "org/gated"}, {}, "it is gated, and the hub denies it to a task with no"),
        ({"repo": "org/gated"}, {"HF_TOKEN": "hf_other"}, "denies it to the task's HF_TOKEN"),
        ({"repo": "https://hub.example/org/open"}, {}, "that is no model's name"),
        ({"repo": ""}, {}, "model.repo: should not be empty"),
        ({"revision": "main"}, {}, "model.repo: is required"),
        ({"repo": "org/open", "revison": "x"}, {}, "Did you mean `revision`"),
        ("org/open", {}, "model: should be a valid map"),
    ],
)
def test_a_model_that_no_replica_could_download_fails_the_preview(
    engine, program, model, secrets, words, monkeypatch
):
    monkeypatch.setenv("HF_TOKEN", HF_TOKEN)  # This machine's login doesn't reach a replica.

    with pytest.raises(SkyServeError, match=words):
        engine.preview(**without(program, "workdir") | {"model": model}, secrets=secrets)


@slow
def test_a_new_token_is_tried_on_the_pinned_model(engine, program, hub):
    program |= {"model": {"repo": "org/gated"}}
    engine.up(**program, secrets={"HF_TOKEN": HF_TOKEN})

    with pytest.raises(SkyServeError, match="it is gated"):
        engine.preview(**program, secrets={"HF_TOKEN": "hf_other"})
    hub.outage = 503
    assert engine.preview(**program, secrets={"HF_TOKEN": "hf_other"}).changed
    assert "could not be checked: the hub answered 503" in engine.report


@slow
def test_an_outage_fails_only_what_needs_a_look_up_and_no_pin_falls_back(
    engine, program, hub, repository
):
    engine.up(**program)
    served, hub.outage = runs(engine), 503
    hidden = repository.rename(repository.with_name("away"))

    engine.refresh()
    assert "can't tell whether model org/open@main has moved: the hub answered 503" in engine.report
    assert engine.preview(**program, replicas=2).changed
    with pytest.raises(SkyServeError, match="workdir trunk is due for a new pin, but git says"):
        engine.preview(**program, setup="true")
    with pytest.raises(SkyServeError, match="org/other@main can't be pinned: the hub answered 503"):
        engine.preview(**program | {"model": {"repo": "org/other"}})

    hidden.rename(repository)
    push(repository, "newer")
    engine.config["pin"] = "off"
    hub.requests.clear()
    engine.up(**program, triggers=1)
    assert "as look-ups are off" in engine.report
    engine.refresh()
    assert (runs(engine), hub.requests) == (served, [])


def test_a_ref_that_cannot_be_looked_up_goes_out_as_written(engine, pinning, private_url):
    engine.preview(**QUICK, workdir={"url": private_url, "ref": "trunk"})

    assert "workdir trunk is not pinned, so it goes out as written" in engine.report
    assert "needs GIT_TOKEN" in engine.report


@slow
@pytest.mark.parametrize("how", ["update", "adopt"])
def test_a_live_service_gets_its_first_pins_when_its_replicas_are_replaced_anyway(
    engine, program, repository, run, monkeypatch, how
):
    program = without(program, "model")
    with monkeypatch.context() as patch:
        patch.setenv("SKYSERVE_PIN", "off")
        engine.up(**program)
    first = pid(engine)
    if how == "adopt":
        run("release web")
        engine, program = Engine("other"), program | {"adopt": True}

    engine.up(**program)
    engine.up(**program, replica_policy={"min_replicas": 1, "max_replicas": 1}, timeout_seconds=99)
    assert (
        pid(engine) == first and "→ " + git(repository, "rev-parse", "@")[:7] not in engine.report
    )

    engine.up(**program, secrets={"KEY": "a-new-key"})
    assert "(was not pinned)" in engine.report
    push(repository, "newer")
    run("restart web")
    assert runs(engine)[1] == "new"


@slow
def test_no_verb_renews_a_pin_and_a_rollback_brings_the_earlier_ones_back(
    engine, program, hub, repository, run, tmp_path
):
    engine.up(**program)
    first, earlier = runs(engine), engine.outputs["revision"]
    second = hub.push(), "newer"
    push(repository, "newer")
    engine.up(**program, triggers=1)
    hub.push(), push(repository, "newest")

    written = without(program, "name", "model", "ports", "readiness_probe", "settle_seconds")
    written["service"] = {"ports": 8080, "readiness_probe": "/health"}
    written["resources"] = {"ports": 8080}
    (tmp_path / "task.yaml").write_text(json.dumps(written))
    assert "has this task already" in run("apply web task.yaml")
    (tmp_path / "live.yaml").write_text(run("get web"))
    assert "has this task already" in run("apply web live.yaml")
    run("restart web")
    assert runs(engine) == second
    assert json.loads(run("history web --json"))[0]["changed"] == ["triggers", "model", "workdir"]

    assert f"→ {first[0][:7]} (was {second[0][:7]})" in run("rollback web")
    assert runs(engine) == first
    engine.refresh()
    assert engine.outputs["revision"] == earlier
    assert engine.current.inputs["model"] == {"repo": "org/open", "revision": first[0]}
    with pytest.raises(SkyServeError, match="someone left with `pulumi-skyserve rollback"):
        engine.up(**program, triggers=1, secrets={"KEY": "a-new-key"})


@slow
def test_first_pins_do_not_lift_a_rollback_but_first_triggers_do(engine, program, run, monkeypatch):
    program = without(program, "model", "envs")
    with monkeypatch.context() as patch:
        patch.setenv("SKYSERVE_PIN", "off")
        engine.up(**program, envs={"LABEL": "good"})
        engine.up(**program, envs={"LABEL": "bad"})
    run("rollback web")

    with pytest.raises(SkyServeError, match="someone left"):
        engine.up(**program, envs={"LABEL": "bad"}, secrets={"KEY": "a-new-key"}, refresh=True)
    engine.up(**program, envs={"LABEL": "bad"}, triggers=1)

    assert traffic.answers(engine.outputs["endpoint"]) == "bad"


@slow
def test_a_failed_update_goes_back_to_the_old_pins_and_its_retry_looks_again(
    engine, program, repository
):
    program |= {"checks": [{"path": "/file?path=f", "contains": "new"}]}
    engine.up(**program)
    revision = engine.outputs["revision"]
    push(repository, "broken")

    with pytest.raises(SkyServeError, match="failed a check"):
        engine.up(**program, triggers=1)
    assert runs(engine)[1] == "new"
    with pytest.raises(SkyServeError, match="failed a check"):
        engine.up(**program, triggers=1, on_failure="keep")
    engine.refresh()
    assert engine.outputs["revision"] == revision

    push(repository, "new, and mended")
    engine.up(**program, triggers=1, wait=False)
    assert engine.outputs["revision"] == revision  # It has yet to pass.
    engine.up(**program, triggers=1)
    assert runs(engine)[1] == "new, and mended" and engine.outputs["revision"] != revision


@slow
def test_a_replacement_inherits_the_pins(engine, program, hub, repository):
    engine.up(**program)
    served, first = runs(engine), pid(engine)
    hub.push(), push(repository, "newer")

    engine.up(**program, replace=True)
    assert pid(engine) == first
    engine.up(**program | {"name": "renamed"})
    assert runs(engine) == served
    engine.up(**program | {"name": "renamed"}, load_balancing_policy="round_robin")
    assert runs(engine) == served


@slow
def test_ignore_changes_holds_a_reference_and_ignoring_envs_does_not_hold_the_model(
    engine, program, hub, repository
):
    engine.ignore_changes = ("envs", "workdir")
    engine.up(**program)
    second = hub.push()
    push(repository, "newer")

    engine.up(**program, triggers=1)

    assert runs(engine) == (second, "new")
    assert not engine.preview(**program, triggers=1).changed


@slow
def test_production_runs_what_staging_ran(engine, program, hub, repository):
    production, ours = Engine("production"), program | {"name": "production", "replicas": 2}
    revision = engine.up(**program)["revision"]
    hub.push(), push(repository, "newer")

    production.up(**ours, promoted_from=revision)
    assert runs(production) == runs(engine)
    assert production.outputs["revision"] == revision
    production.refresh()
    assert "until `promoted_from` changes" in production.report
    with pytest.raises(SkyServeError, match="not what that service runs: setup differs"):
        production.preview(**ours, setup="true", promoted_from=revision)

    revision = engine.up(**program, triggers=1)["revision"]
    push(repository, "newest")
    production.up(**ours, promoted_from=revision)
    assert runs(production) == runs(engine) and runs(engine)[1] == "newer"
    assert not production.preview(**ours).changed


@slow
def test_a_service_that_is_not_pinned_cannot_be_promoted(engine, program):
    program = without(program, "model")
    engine.config["pin"] = "off"
    revision = engine.up(**program)["revision"]

    with pytest.raises(SkyServeError, match="workdir trunk is not pinned there"):
        Engine("production").preview(**program | {"name": "other"}, promoted_from=revision)


def test_the_models_variables_fill_the_probe(engine, program, hub):
    body = {"model": "$SKYSERVE_MODEL", "at": "$SKYSERVE_MODEL_REVISION"}
    arguments = program | {"readiness_probe": {"path": "/", "post_data": body}}

    inputs = engine._check(engine._run(), "svc", {}, arguments)

    probe = engine.handler._desired(None, engine.handler.checked(inputs)).task.probe
    assert probe.post_data == {"model": "org/open", "at": hub.branches["org/open"]}


@pytest.mark.parametrize(
    "late",
    [
        {"model": UNKNOWN},
        {"model": {"repo": UNKNOWN}},
        {"workdir": UNKNOWN},
        {"run": UNKNOWN},
        {"triggers": UNKNOWN},
        {"promoted_from": UNKNOWN},
        {"model": {"repo": "org/private"}, "secrets": {"HF_TOKEN": UNKNOWN}},
        {"model": {"repo": "org/private"}, "secrets": UNKNOWN},
    ],
)
def test_pins_that_follow_from_an_unknown_value_are_unknown(engine, program, late):
    inputs = engine._check(engine._run(), "svc", {}, program | late)

    assert inputs["pins"] == UNKNOWN
    assert UNKNOWN not in engine.report


def test_a_switch_that_is_neither_on_nor_off_is_refused(engine, program):
    engine.config["pin"] = "no"

    with pytest.raises(SkyServeError, match="`skyserve:pin` must be `on` or `off`"):
        engine.preview(**program)
