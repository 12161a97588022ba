"""`--env-file`."""

import json

import pytest

TASK = "service: {}\nresources: {ports: 80}\nenvs: {MODEL: , CITY: x}\nsecrets: {KEY: }\n"
TEXT = """# Mine.
MODEL=small

export CITY="Zürich
Ost"
KEY = 'hunter22'  # Secret.
EXTRA=${MODEL}-2
"""


@pytest.fixture
def validate(run, tmp_path):
    (tmp_path / "t.yaml").write_text(TASK)

    def with_file(data, flags="", code=0):
        (tmp_path / ".env").write_bytes(data)
        return run(f"validate t.yaml --env-file .env --json {flags}", code)

    return with_file


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_it_reads_the_same_however_it_was_saved(validate, encoding, ending):
    task = json.loads(validate(TEXT.replace("\n", ending).encode(encoding)))["task"]

    assert task["envs"] == {"MODEL": "small", "CITY": "Zürich\nOst"}
    assert task["secrets"] == {"KEY": "[secret]", "EXTRA": "[secret]"}


def test_a_flag_wins_over_it(validate):
    task = json.loads(validate(TEXT.encode(), "--env MODEL=large --env EXTRA=shown"))["task"]

    assert (task["envs"]["MODEL"], task["envs"]["EXTRA"]) == ("large", "shown")
    assert task["secrets"].keys() == {"KEY"}


def test_a_guessed_encoding_is_warned_of(validate):
    assert "warning: .env: is not Unicode" in validate(TEXT.encode("cp1252"))


@pytest.mark.parametrize("line", ["hunter22", "KEY: hunter22", "KEY='hunter22", "K-Y=hunter22"])
def test_a_line_that_sets_nothing_is_named_and_not_quoted(validate, line):
    text = validate(f"MODEL=small\n\n\n{line}\n".encode(), code=1)

    assert ".env: line 4 is not NAME=VALUE" in text
    assert "hunter22" not in text


def test_a_missing_or_huge_file_is_refused(run, validate):
    assert "absent: no such file" in run("validate t.yaml --env-file absent", code=1)
    assert "larger than the limit of 1 MiB" in validate(b"A=b\n" * 300_000, code=1)


@pytest.mark.parametrize("value", ["${NOT_SET}", '"a-${NOT_SET}"', "'${NOT_SET}'", "${LATER}"])
def test_a_variable_that_is_not_set_is_named(validate, value):
    text = validate(f"MODEL=small\nKEY={value}\nLATER=x\n".encode(), code=1)

    assert "KEY uses ${" in text and "which is not set" in text


def test_a_default_or_the_environment_fills_one_in(validate, monkeypatch):
    monkeypatch.setenv("OUTSIDE", "large")

    task = json.loads(validate(b"MODEL=${OUTSIDE}${NOT_SET:-}\nKEY=${NOT_SET:-k}\n"))["task"]

    assert task["envs"]["MODEL"] == "large"
