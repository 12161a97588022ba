import json
import shlex
import urllib.parse

import pytest
import yaml

from pulumi_skyserve import task
from pulumi_skyserve.redaction.redactor import Redactor

DOCUMENT = {
    "secrets": {"T": "hunter2", "PIN": 90210, "HELD": None},
    "envs": {"SKYPILOT_DOCKER_PASSWORD": "dockerpw", "WRAPPED": "wrapped", "OPEN": "open"},
    "service": {"readiness_probe": {"path": "/?k=hunter2", "headers": {"A": "Bearer tok123"}}},
    "resources": {"any_of": [{}, {"_docker_login_config": {"password": "otherpw"}}]},
    "workdir": {"url": "https://me:gitpw@example.test/r"},
    "file_mounts": {"/hunter2": "s3://b"},
    "run": "echo tok123 gitpw 90210",
}


def test_secret_keys():
    assert task.secret_keys(DOCUMENT) == [
        ("envs", "SKYPILOT_DOCKER_PASSWORD"),
        ("resources", "any_of", "1", "_docker_login_config", "password"),
        ("secrets", "PIN"),
        ("secrets", "T"),
        ("service", "readiness_probe", "headers", "A"),
        ("workdir", "url"),
    ]
    assert task.secret_keys({"workdir": {"url": "ssh://git@example.test/r"}}) == []


def test_redacted_leaves_no_secret_and_changes_nothing_else():
    result = task.redacted(DOCUMENT, also=[("envs", "WRAPPED"), ("setup",)])
    for secret in ("hunter2", "90210", "dockerpw", "otherpw", "tok123", "gitpw", "wrapped"):
        assert secret in json.dumps(DOCUMENT)
        assert secret not in json.dumps(result)
    assert result["envs"]["OPEN"] == "open"
    assert result["service"]["readiness_probe"]["path"] == "/?k=[secret]"
    assert result.keys() == DOCUMENT.keys()


@pytest.mark.parametrize(
    "spell",
    [
        str,
        repr,
        json.dumps,
        shlex.quote,
        urllib.parse.quote,
        urllib.parse.quote_plus,
        lambda value: repr(value.encode()),
        lambda value: yaml.safe_dump({"k": value}, width=20),
        lambda value: yaml.safe_dump({"k": value}, width=20, allow_unicode=True),
    ],
)
@pytest.mark.parametrize(
    "value", ["zq'zq\"zq\\zq/é zq", "zq zq " * 9 + "zq", "é zq " * 9 + "zq", "zqzq1\nzqzq2\n"]
)
def test_escaped_spellings_are_redacted(value, spell):
    assert "zq" not in Redactor([value]).text(spell(value))


def test_short_values_count_only_as_words():
    redactor = Redactor(["ab", "", " ", "long", "longer"])
    assert redactor.text("ab cab longer belong") == "[secret] cab [secret] be[secret]"
    assert redactor.needles == ["longer", "long"]


def test_redacting_twice_changes_nothing():
    redactor = Redactor(["secret"])
    assert redactor.text(redactor.text("a secret")) == "a [secret]"


def test_a_key_within_a_secret_script_is_hidden_on_its_own():
    script = """export HF_TOKEN='hf-letters'; login sk-0123456789abcdef
    serve org/Model-8B-Instruct-2507 --api-key hunter-two --token $FROM_ELSEWHERE --port 8080"""
    redactor = Redactor(task.secret_values({"run": script}, also=[("run",)]))

    assert redactor.text("hf-letters, sk-0123456789abcdef, hunter-two") == ", ".join(
        ["[secret]"] * 3
    )
    kept = "serve org/Model-8B-Instruct-2507 on 8080 with $FROM_ELSEWHERE"
    assert redactor.text(kept) == kept
