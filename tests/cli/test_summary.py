"""`summary`, judged by what a Markdown parser makes of its output."""

import json

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pulumi_skyserve.cli import main

TYPE = "skyserve:index:Service"
PLACE = {"config": {"gpu_prices": '{"H100": 2}'}}


def urn(name):
    return f"urn:pulumi:dev::tests::{TYPE}::{name}"


def side(replicas, gpu="H100", **more):
    inputs = {"replicas": replicas, "resources": {"accelerators": gpu}, "place": PLACE}
    return {"type": TYPE, "inputs": inputs | {"controller": "https://sky.example.com"}, **more}


def step(name, op, old=None, new=None):
    return {"op": op, "urn": urn(name), "oldState": old, "newState": new}


def summary(steps, diagnostics=(), encoding="utf-8", around=("", "")):
    preview = json.dumps({"steps": steps, "diagnostics": diagnostics}, indent=4)
    data = preview.join(around).encode(encoding)
    result = CliRunner().invoke(main, ["summary"], input=data)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_table_has_each_service_and_the_total_and_outages_come_first(encoding):
    steps = [
        step("kept", "same", side(1), side(1)),
        step("grown", "update", side(2), side(3)),
        step("new", "create", new=side(4)),
        step("old", "delete", side(1)),
        step("left", "delete", side(1, retainOnDelete=True)),
        *(step("moved", op, side(1), side(2)) for op in ("delete-replaced", "replace")),
        step("unpriced", "create", new=side(1, "L4")),
    ]
    risk = {"urn": urn("moved"), "severity": "warning", "message": "warning: moved: outage: why"}

    text = summary(steps, [risk], encoding)

    assert text.startswith("**Outages**\n\n```text\nmoved: outage: why\nold: outage: it is deleted")
    assert "`$12.00/h → $22.00/h, +$7,300 a month`, plus an unknown cost for 1 of these" in text
    assert "| `grown` | update | `2 → 3` | `2 × H100 → 3 × H100` | `$4.00/h → $6.00/h` |" in text
    assert "| `old` | delete | `1 → 0` | `1 × H100 → none` | `$2.00/h → $0.00/h` |" in text
    assert "| `left` | retain | `1` |" in text
    assert "| `unpriced` | create | `0 → 1` | `none → 1 × L4` | `$0.00/h → unknown` |" in text
    assert text.count("| `moved` |") == text.count("<details>") == 1


NOISE = ["warning: a newer CLI\n", "{", "}", '{"', '{"level": "info"}\n', '{"steps": 1}', "[", "é "]
noise = st.lists(st.sampled_from(NOISE), max_size=4).map("".join)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(noise, noise)
def test_text_around_the_json_changes_nothing(before, after):
    steps = [step("grown", "update", side(2), side(3))]

    assert summary(steps, around=(before, after)) == summary(steps)


def test_the_engines_steps_alone_show_an_outage_and_a_refresh_shows_none():
    steps = [
        step("gone", "delete", side(1)),  # A refresh's finding, as the engine may rewrite it.
        step("grown", "refresh", side(1), side(1)),
        step("grown", "update", side(1), side(2)),
        step("gone", "create", new=side(1)),
        step("grown", "update", side(2), side(3)),
        step("first", "replace", side(1, pendingReplacement=True), side(1)),
        step("second", "replace", side(1, delete=True), side(1)),
        step("kept", "replace", side(1, pendingReplacement=True, retainOnDelete=True), side(1)),
    ]

    text = summary(steps)

    outage = "first: outage: it is deleted before its replacement starts"
    assert text.startswith(f"**Outages**\n\n```text\n{outage}\n```")
    assert "| `gone` | create | `0 → 1` |" in text and "| `grown` | update | `2 → 3` |" in text


def test_an_import_that_changes_nothing_adds_no_cost():
    text = summary([step("llm", "import", new=side(2)), step("llm", "same", side(2), side(2))])

    assert "| `llm` | import | `2` |" in text and "+$0 a month" in text and "Review" not in text


MARKUP = ["`", "```", "|", "\\", "\n", "\r", " ", "a", "**", "<img>", "</details>", "[a](b)", "@x"]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(MARKUP), max_size=6).map("".join))
def test_users_text_stays_text(text):
    def shape(name):
        said = [
            {"urn": urn(name), "severity": severity, "message": f"outage: {name}"}
            for severity in ("warning", "error")
        ]
        markdown = summary([step(name, "create", new=side(1))], said)
        blocks = MarkdownIt("commonmark").enable("table").parse(markdown)
        tokens = [each for block in blocks for each in (block, *(block.children or ()))]
        quoted = ("code_inline", "fence", "inline")
        return [(t.type, "" if t.type in quoted else t.content) for t in tokens]

    assert shape(f"{text}x") == shape(f"x{text}") == shape("plain")


def test_a_large_preview_is_cut_to_fit_in_a_comment():
    text = summary([step(f"service-{n}", "create", new=side(1)) for n in range(600)])

    assert len(text) < 32_000
    assert "$0.00/h → $1,200.00/h" in text and "The rest is left out" in text


ONE = json.dumps({"steps": [step("new", "create", new=side(1))]}).encode()


@pytest.mark.parametrize(
    "data", [b"", b"Previewing update (dev):", b"[]", b'{"steps": 1}', b"\xff", ONE[:-2], ONE * 2]
)
def test_what_is_no_preview_is_refused(data):
    result = CliRunner().invoke(main, ["summary"], input=data)

    assert result.exit_code == 1
    assert "Run `pulumi preview --json" in result.output
