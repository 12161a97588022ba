import json
import runpy
import subprocess
import sys

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from pulumi_skyserve import task
from pulumi_skyserve.task.text import reading, yaml_values
from tests.task.helpers import SERVICE, refusal
from tests.task.test_properties import quick

TEXT = "name: café\nrun: |\n  echo “déjà”\n  true\n"


@pytest.fixture(params=["default", "pure Python"])
def either_parser(request, monkeypatch):
    if request.param != "default":
        monkeypatch.delattr(yaml, "CSafeLoader")
        monkeypatch.setattr(yaml_values, "_Loader", runpy.run_path(yaml_values.__file__)["_Loader"])


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32"])
def test_a_file_reads_alike_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "t.yaml").write_bytes(TEXT.replace("\n", newline).encode(encoding))
    document, warnings = task.read(tmp_path / "t.yaml")
    assert document == {"name": "café", "run": "echo “déjà”\ntrue\n"}
    assert bool(warnings) == (encoding == "cp1252")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_wide_unicode_needs_its_byte_order_mark(tmp_path, encoding):
    file = tmp_path / "t.yaml"
    file.write_bytes(f"\ufeff{TEXT}".encode(encoding))
    assert task.read(file) == ({"name": "café", "run": "echo “déjà”\ntrue\n"}, [])
    file.write_bytes(TEXT.encode(encoding))
    assert "Save it as UTF-8" in refusal(task.load, file)


characters = st.sampled_from("abc: \n\t#*./-+é“”—привет日本語😀→\xa0\xad\u0301\u200b")


@quick
@given(st.text(characters, max_size=12), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
@example("*.log\n", "utf-8")
@example("+/v8 é", "utf-8")
@example("# coding: cp1252\né", "utf-8")
def test_unicode_is_never_misread_however_short(text, encoding):
    assert reading.decode(text.encode(encoding)) == (text, True)


def test_any_first_character_leaves_utf_8_as_it_is():
    for point in [*range(1, 0x300), *range(0x300, 0xD800, 97), *range(0xE000, 0x20000, 97)]:
        assert reading.decode(f"{chr(point)}é".encode()) == (f"{chr(point)}é", True)


def test_validate_warns_of_a_file_that_is_not_unicode(tmp_path):
    (tmp_path / "t.yaml").write_bytes(f"{SERVICE}run: echo привет".encode("cp1251"))
    command = [sys.executable, "-m", "pulumi_skyserve", "validate", "--json", "t.yaml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "t.yaml: is not Unicode" in done.stderr
    assert json.loads(done.stdout)["kind"] == "service"


@pytest.mark.parametrize(
    ("text", "document"),
    [
        ("---\n---\nname: x\nexecution: serial\n---\nrun: a\n---\n", {"run": "a"}),
        (
            "a: &a {x: 1, y: 2}\nb: {y: 3, <<: [{x: 0}, *a]}",
            {"a": {"x": 1, "y": 2}, "b": {"x": 0, "y": 3}},
        ),
        ("ON: 2024-01-02\n1: yes\n~: 0x10", {"ON": "2024-01-02", "1": True, "~": 16}),
        (
            "a: !!set {L4, T4}\nb: =\nc: !!str 1",
            {"a": {"L4": None, "T4": None}, "b": "=", "c": "1"},
        ),
        ("a: " + "9" * 5000, {"a": "9" * 5000}),
        (
            "s: &s {x: 1}\na: &a {<<: *s}\nb: &b {<<: *s, x: 2}\nc: {<<: [*a, *b]}",
            {"s": {"x": 1}, "a": {"x": 1}, "b": {"x": 2}, "c": {"x": 1}},
        ),
    ],
    ids=["header", "merge", "names", "tags", "digits", "shared parent"],
)
def test_yaml_becomes_plain_data(either_parser, text, document):
    assert task.loads(text, "t.yaml") == document


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("envs:\n  A: hunter2\n  A: b", "envs.A: duplicate key, repeated on line 3 after line 2"),
        ("run: a\n---\nrun: b", "multiple tasks"),
        ("# nothing", "is empty"),
        ("- hunter2", "must be a map"),
        ("envs:\n\tA: hunter2", "tab"),
        ("A: 'hunter2", "not valid YAML"),
        ("A: hunter2: x", "line 1"),
        ("A: *hunter2", "alias"),
        ("A: !hunter2", "tag"),
        ("A: !!int hunter2", "not a usable number"),
        ("A: .nan", "A: must be a finite number"),
        ("A: 2024-13-45", "number or date"),
        ("A: {{hunter2}}", "template"),
        ("A: &a [*a]", "alias"),
        ("A: b\nB: hunter2\0", "line 2 holds a control character"),
        ("envs:\n  A:\xa0hunter2", "Line 2 has a no-break space"),
        ("a:\xa0hunter2\nb: c", "Line 1 has a no-break space"),
        ("```yaml\nA: hunter2\n```", "Markdown fence"),
        ("<<: hunter2", "only maps"),
        ("A: &hunter2 a\nB: &hunter2 b", "anchor a name of its own"),
    ],
)
def test_bad_yaml_is_explained_without_quoting_it(either_parser, text, words):
    message = refusal(task.loads, text, "t.yaml")
    assert message.startswith("t.yaml: ")
    assert words in message
    assert "hunter2" not in message


def test_unreadable_files(tmp_path):
    assert "no such file" in refusal(task.load, tmp_path / "missing.yaml")
    assert "directory" in refusal(task.load, tmp_path)
    (tmp_path / "cut.yaml").write_bytes(TEXT.encode("utf-16")[:-1])
    assert "Save it as UTF-8" in refusal(task.load, tmp_path / "cut.yaml")


def test_aliased_values_are_separate_copies():
    document = task.loads("a: &a [1]\nb: *a", "t.yaml")
    assert document["a"] is not document["b"]


CAPPED = """
import resource, sys
from pulumi_skyserve import task
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_AS, (400 << 20, 400 << 20))
for path in sys.argv[1:]:
    try:
        task.parse(task.load(path))
    except task.TaskError as error:
        print(error)
"""


def test_hostile_files_are_refused_under_a_memory_cap(tmp_path):
    def bomb(level):
        return "a0: &a0 {k: v}\n" + "".join(level(f"a{i + 1}", f"*a{i}") for i in range(40))

    cases = [
        (bomb(lambda n, a: f"{n}: &{n} [{', '.join([a] * 9)}]\n"), "aliases expanded"),
        (bomb(lambda n, a: f"{n}: &{n} {{<<: [{a}, {a}]}}\n"), "aliases expanded"),
        (f"a: &a {'x' * 500_000}\nb: [{'*a, ' * 10_000}]", "aliases expanded"),
        (bomb(lambda n, a: f"{n}: &{n} [[[{a}]]]\n"), "64 levels"),
        ("a: " + "[" * 900_000, "64 levels"),
        ("- " * 400_000, "64 levels"),
        ("a: [" + "1," * 500_000 + "]", "100,000 values"),
        (f"envs: {{A: {'x' * 400_000}}}\nworkdir: {'$A' * 200_000}", "variables expand"),
        ("", "limit of 1 MiB"),
    ]
    paths = [tmp_path / f"{i}.yaml" for i in range(len(cases))]
    for path, (text, _) in zip(paths, cases, strict=True):
        path.write_text(text)
    with paths[-1].open("wb") as sparse:
        sparse.truncate(1 << 30)
    output = subprocess.check_output([sys.executable, "-c", CAPPED, *paths], text=True)
    for line, (_, words) in zip(output.splitlines(), cases, strict=True):
        assert words in line


def test_reading_a_stored_task_loads_no_heavy_library():
    # The parent package is replaced by a bare one, since what it imports isn't under test.
    code = f"""
import sys, types
sys.modules["pulumi_skyserve"] = types.ModuleType("pulumi_skyserve")
sys.modules["pulumi_skyserve"].__path__ = {sys.modules["pulumi_skyserve"].__path__!r}
from pulumi_skyserve import task
task.from_stored(task.loads("service: {{ports: 80}}"))
heavy = {{"pydantic", "pathspec", "charset_normalizer", "grpc", "pulumi", "httpx", "aiohttp"}}
print(sorted(heavy & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
