"""The lines of a plan that say what changes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.errors import SkyServeError
from tests.lifecycle.test_plan import BASE, SKYLET, planned, state
from tests.support import RUN, machine
from tests.support.engine import QUICK


def details(change, base=None):
    return planned(change, BASE | (base or {}))[1].details


@pytest.mark.parametrize(
    ("base", "change", "lines"),
    [
        (
            {"envs": {"A": "1"}},
            {"envs": {"B": "x"}},
            ['envs.A: "1" → unset', 'envs.B: unset → "x"'],
        ),
        ({}, {"replicas": 1}, ["replicas: 2 → 1"]),
        ({"controller": SKYLET}, {"num_nodes": 2}, ["num_nodes: 1 → 2"]),
        ({}, {"on_failure": "keep"}, ['on_failure: "rollback" → "keep"']),
        ({}, {"secrets": {"K": "hidden"}}, ["secrets.K: added (secret)"]),
        ({"secrets": {"K": "hidden"}}, {"secrets": None}, ["secrets.K: removed (secret)"]),
        (
            {"run": "one\ntwo\nthree"},
            {"run": "one\n2\nthree\nfour"},
            ["run: 1 line removed, 2 added", "  - two", "  + 2", "  + four"],
        ),
        ({}, {"envs": {"A": "\x1b[2J\n"}}, ['envs.A: unset → "\\u001b[2J\\n"']),
    ],
)
def test_each_key_has_its_old_and_its_new_value(base, change, lines):
    assert details(change, base) == lines


def test_long_values_are_shown_where_they_differ():
    (line,) = details({"envs": {"A": "x" * 900 + "new"}}, {"envs": {"A": "x" * 900 + "old"}})

    assert line == f'envs.A: …{"x" * 20}old" → …{"x" * 20}new"'


def test_ten_files_are_named_and_the_rest_are_counted(tmp_path):
    for name in ("edited", "removed", "same"):
        (tmp_path / name).write_text("one")
    base = BASE | {"workdir": str(tmp_path)}
    old = state(base)
    (tmp_path / "edited").write_text("two")
    (tmp_path / "removed").rename(tmp_path / "added")

    named = ["  added added", "  edited edited", "  removed removed"]
    assert planned({}, base, old)[1].details == ["workdir: 1 added, 1 edited, 1 removed", *named]

    for number in range(12):
        (tmp_path / f"more-{number}").touch()
    _, *listed, rest = planned({}, base, old)[1].details
    assert (len(listed), rest) == (10, "  and 5 more files")


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.text("abcXYZ019-_\"'\\ é/", min_size=6, max_size=200), st.integers(0, 170))
def test_no_part_of_a_secret_shows_wherever_it_is_used(tail, padding):
    def program(secret):
        text = f"{'.' * padding}{secret}"
        return {
            "secrets": {"K": secret},
            "envs": {"COPY": text},
            "run": f"serve {text}",
            "readiness_probe": {"path": "/", "post_data": {"key": "$K"}, "headers": {"A": secret}},
        }

    text = planned(program(f"QQnew{tail}"), BASE | program(f"QQold{tail}"))[1].text

    assert "secrets.K: changed (secret)" in text
    assert "QQ" not in text


def test_a_secret_that_comes_back_is_called_so(engine):
    for value in ("hidden-one", "hidden-two"):
        engine.up(**QUICK, secrets={"K": value})

    engine.preview(**QUICK, secrets={"K": "hidden-one"})
    assert "secrets.K: changed (secret), back to an earlier value" in engine.report
    engine.preview(**QUICK, secrets={"K": "hidden-three"})
    assert "secrets.K: changed (secret)" in engine.report
    assert "earlier" not in engine.report


@pytest.mark.parametrize(
    ("controller", "fate"),
    [
        ("local", "those that aren't needed go after downscale_delay_seconds (600 s)"),
        (SKYLET, "up to 2 may go at once, as SkyPilot skips downscale_delay_seconds (600 s)"),
    ],
)
def test_the_plan_says_what_a_move_to_autoscaling_does(controller, fate):
    assert fate in planned(AUTOSCALED, BASE | {"replicas": 3, "controller": controller})[1].summary


AUTOSCALED = {
    "replicas": None,
    "replica_policy": {
        "min_replicas": 1,
        "max_replicas": 3,
        "target_qps_per_replica": 5,
        "downscale_delay_seconds": 600,
    },
}


def test_locally_the_delay_lasts_through_a_move_to_autoscaling(engine, local):
    engine.up(**QUICK, replicas=3)

    name = engine.up(**QUICK, replica_policy=AUTOSCALED["replica_policy"])["name"]

    live = local.find(name, "service")
    assert (live.target, live.ready_count) == (3, 3)


def test_apply_prints_its_plan_and_drift_reads_the_same_way(engine, tmp_path):
    name = engine.up(**QUICK, envs={"LABEL": "one"}, secrets={"K": "hidden-key"})["name"]
    task = {"service": {"readiness_probe": "/health"}, "resources": {"ports": 8080}, "run": RUN}
    (tmp_path / "fix.yaml").write_text(tasks.dumps(task | {"envs": {"LABEL": "two"}}))

    done = machine.command("apply", name, tmp_path / "fix.yaml")
    engine.refresh()
    engine.preview(**QUICK, envs={"LABEL": "one"}, secrets={"K": "hidden-key"})

    printed = done.stdout + done.stderr
    assert 'envs.LABEL: "one" → "two"' in printed
    assert "secrets.K: removed (secret)" in printed
    for line in ('envs.LABEL is now "two"', 'envs.LABEL: "two" → "one"', "secrets.K: added"):
        assert line in engine.report
    assert '"one" → "two"' not in engine.report
    for text in (printed, engine.report):
        assert "hidden-key" not in text
    assert "this removes the live secrets K" in printed


def test_of_a_check_only_a_headers_value_is_secret(engine):
    engine.up(**QUICK, checks=[{"path": "/check", "headers": {"Key": "hidden-key"}}])

    assert engine.current.inputs["checks"] == [{"path": "/check", "headers": {"Key": "[secret]"}}]


def test_short_secrets_are_masked_in_a_replicas_words_and_not_in_ours(engine, home):
    short = {"secrets": {"WHERE": "local", "PIN": "x7q"}, "checks": [{"headers": {"X-Debug": "1"}}]}
    engine.up(**QUICK, **short)
    assert "create on local: 1 replica" in engine.report

    with pytest.raises(SkyServeError) as failure:
        engine.up(**QUICK | {"run": "echo on $WHERE pin $PIN; exit 3"}, **short, on_failure="keep")

    assert "on [secret] pin [secret]" in str(failure.value)
    launcher.stop(home, stop_replicas=False)  # It prunes files, which would race with this walk.
    logs = [path.read_text() for path in home.root.rglob("*.log")]
    assert any("pin [secret]" in text for text in logs)
    assert not any("x7q" in text for text in logs)


def test_a_secret_that_is_a_plain_word_is_masked_in_what_a_check_quotes(engine):
    engine.up(**QUICK)
    prints = ["sh", "-c", 'echo "the key is $KEY today"; exit 1']
    for check in ({"path": "/env?name=KEY", "contains": "other"}, {"command": prints}):
        with pytest.raises(SkyServeError, match=r"\[secret\]") as failure:
            engine.up(**QUICK, secrets={"KEY": "swordfish"}, checks=[check])

        assert "swordfish" not in str(failure.value)
        assert "swordfish" not in engine.report


def test_a_probe_in_kubernetes_words_or_with_an_undefined_variable_gets_advice():
    def parse(**probe):
        service = {"readiness_probe": {"path": "/", **probe}}
        return tasks.parse({"service": service, "resources": {"ports": 80}, "envs": {"A": "1"}})

    for name in ("period_seconds", "periodSeconds"):
        with pytest.raises(tasks.TaskError, match="Did you mean `endpoint_probe_interval_seconds`"):
            parse(**{name: 5})
    (warning,) = parse(post_data={"model": "$MODEL_ID"}).warnings
    assert "post_data.model" in warning and "no `envs` or `secrets` defines" in warning
    assert not parse(post_data={"model": "$A", "text": "costs $5, or $ref"}).warnings
