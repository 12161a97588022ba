"""The keys in a service's checks reach no log and no process list."""

import json
import re

import pytest

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.rollout import submit
from pulumi_skyserve.redaction import earlier_secrets, labelled
from tests.resources.test_inputs import BASE, check, desired
from tests.support import wait_until
from tests.support.engine import QUICK, readable

KEY = "hidden/key+1"
QUOTED = "hidden%2Fkey%2B1"


@pytest.mark.parametrize(
    ("sent", "marked"),
    [
        ({"headers": {"X-Any": f"Bearer {KEY}"}}, None),
        ({"path": f"/v1?n=1&api_key={QUOTED}"}, None),
        ({"post_data": {"auth": {"accessToken": KEY}}}, None),
        ({"post_data": json.dumps({"key": KEY})}, None),
        ({"path": f"/v1?n=1&k={QUOTED}"}, ("0", "path")),
        ({"post_data": {"k": KEY}}, ("0", "post_data", "k")),
        ({"post_data": json.dumps({"k": KEY})}, ("0", "post_data")),
        ({"contains": KEY}, ("0", "contains")),
        ({"json": {"k": KEY}}, ("0",)),
        ({"post_data": {"k": KEY, "prompt": "Say hello"}}, ()),
    ],
)
def test_a_new_service_remembers_a_checks_key_without_storing_it(sent, marked):
    wrapped = () if marked is None else (("checks", *marked),)
    inputs = check(BASE | {"checks": [sent]}, wrapped=wrapped)

    annotation = submit.submission(desired(inputs), "owner", "token").annotation

    line = f"POST /v1 n=1 Say hello, from {KEY} as {QUOTED}"
    shown = earlier_secrets.redact(line, annotation.earlier_secrets, "its hash")
    assert shown == "POST /v1 n=1 Say hello, from [secret] as [secret]"
    assert not re.search("hidden[/%]", json.dumps([readable(inputs), annotation.to_json()]))


def test_a_key_that_is_added_without_a_version_is_hidden_from_then_on(engine, local):
    program = QUICK | {"envs": {"ECHO": "1"}}
    engine.up(**program, checks=[{"path": "/check", "headers": {"X-Any": "hidden-first"}}])
    engine.up(**program, checks=[{"path": "/check", "headers": {"X-Any": "hidden-second"}}])

    live = local.find(engine.outputs["name"], "service")

    assert live.version == 1
    log = wait_until(lambda: echoes(local, live), timeout=10)
    assert "hidden" not in log


def echoes(local, live):
    log = "".join(local.logs(live, "replica", 1))
    return log if log.count("X-Any") >= 2 else None


@pytest.mark.parametrize(
    "line",
    [
        "GET /v1?key={}&n=1",
        "Authorization: Bearer {}",
        "X-Api-Key: {}",
        """{{"api_key": "{}"}}""",
        "[(b'x-token', b'{}')]",
    ],
)
def test_a_log_hides_any_key_that_it_labels(line):
    assert labelled.redact(line.format(KEY)) == line.format("[secret]")


def test_a_log_keeps_what_only_looks_labelled():
    line = "missing key: model.layers.0 tokenizer=some/model max_tokens=16 eos_token='<|im_end|>'"
    assert labelled.redact(line) == line


@pytest.mark.parametrize(
    ("arguments", "wrapped", "words"),
    [
        ({"secrets": {"API_KEY": KEY}}, None, r"command.1: holds a secret.*It is in \$API_KEY"),
        ({"secrets": {"API_KEY": KEY}}, ("checks", "0", "command", "1"), r"It is in \$API_KEY"),
        ({"task_file": "task.yaml"}, None, r"It is in \$FILED"),
        ({"envs": {"API_KEY": KEY}}, ("envs", "API_KEY"), "Move API_KEY to `secrets`"),
        ({"readiness_probe": {"path": "/", "headers": {"Token": KEY}}}, None, "Put it in `secr"),
        ({}, ("checks", "0", "command", "1"), "command.1: holds a secret.*Put it in `secrets`"),
        ({}, ("checks", "0", "command"), "command: is a Pulumi secret"),
        ({}, ("checks",), "checks: is a Pulumi secret"),
    ],
)
def test_a_secret_among_a_commands_words_is_refused(
    tmp_path, monkeypatch, arguments, wrapped, words
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "task.yaml").write_text(f"secrets: {{FILED: {KEY}}}")
    checks = [{"command": ["quiz", f"--key={KEY}"]}]

    with pytest.raises(SkyServeError, match=words) as refusal:
        check(BASE | arguments | {"checks": checks}, wrapped=(wrapped,) if wrapped else ())

    assert "hidden" not in str(refusal.value)


def test_a_command_may_name_a_secrets_variable_and_repeat_plain_values():
    words = ["sh", "-c", 'curl -H "Accept: text/plain" -H "Key: $KEY" --retry 1']
    checks = [{"command": words}, {"headers": {"Accept": "text/plain"}}]

    inputs = check(BASE | {"secrets": {"KEY": KEY, "N": "1"}, "checks": checks})

    assert desired(inputs).options.checks[0].command == tuple(words)
