"""What a check makes of replies, streams and commands, against servers of the test's own."""

import itertools
import json
import re
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.checks.baseline import NoBaselineError
from pulumi_skyserve.lifecycle.checks.runner import CheckFailedError, CheckRunner
from pulumi_skyserve.lifecycle.checks.target import Target
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.replies.json_text import MISSING
from pulumi_skyserve.replies.reply import Reply
from pulumi_skyserve.replies.verdicts import Judge
from tests.lifecycle.canned import Canned, reply
from tests.lifecycle.scripted import TASK
from tests.support import machine, wait_until
from tests.support.engine import Report

SECRET = "a-long-s3cret-value"


def events(*pieces):
    lines = [f"data: {json.dumps(piece)}\r\n\r\n" for piece in pieces]
    return "".join([": ping\n\n", *lines, "data: [DONE]\n\n"]).encode()


def chunk(text=None, end=None, index=0):
    delta = {} if text is None else {"content": text}
    return {"id": "x", "choices": [{"index": index, "delta": delta, "finish_reason": end}]}


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text(), min_size=1))
def test_a_stream_reads_the_same_however_it_is_cut(pieces):
    body = events(*map(chunk, pieces), chunk(end="stop"), {"choices": [], "usage": {"n": 3}})
    whole = Reply(200, body, 1, "text/event-stream; charset=utf-8")

    assert whole.at("choices.0.message.content") == "".join(pieces)
    assert (whole.at("choices.0.finish_reason"), whole.at("usage.n"), whole.at("id")) == (
        "stop",
        3,
        "x",
    )
    assert "".join(pieces).encode() in whole.searchable


def test_streams_of_several_choices_and_of_json_lines():
    body = events(chunk("a"), chunk("x", index=1), chunk("b"), chunk("y", index=1))
    assert Reply(200, body, 1, "text/event-stream").at("choices.-1.delta.content") == "xy"
    lines = b'{"response": "Par", "done": false}\n{"response": "is", "done": true}\n'
    assert Reply(200, lines, 1, "application/x-ndjson").whole == {"response": "Paris", "done": True}


@pytest.mark.parametrize("path", ["b", "a.1", "a.x", "a.0.0", "", "a.٣"])
def test_a_path_that_leads_nowhere(path):
    assert reply({"a": [None]}).at(path) is MISSING


@pytest.mark.parametrize(
    ("check", "got", "words"),
    [
        (Check(json={"a.0": 1}), reply({"a": [1.0]}), None),
        (Check(json={"a": 1}), reply({"a": True}), "has true at a, not 1"),
        (Check(json={"a": None}), reply({}), "has nothing at a, not null"),
        (Check(json={"a": 1}), Reply(200, b"<html>", 1), "no JSON"),
        (Check(json={"a": 1}), Reply(200, b"data: a\n\n", 1, "text/event-stream"), "no JSON"),
        (Check(max_seconds=9), reply({}, cut=True), "more than the 4 MiB"),
        (Check(name="first"), reply("no", status=500), "'first' answered 500, not 200"),
    ],
)
def test_one_reply(check, got, words):
    fault = Judge(check).of_reply(got)
    assert fault is None if words is None else words in fault and "The reply starts" in fault


A, B = {"id": 1, "text": "a"}, {"id": 2, "text": "a"}


@pytest.mark.parametrize(
    ("check", "new", "live", "words"),
    [
        (Check(same_as_live=("text",)), [A, B], [B, A], None),
        (Check(same_as_live=True), [A], [A, B], "disagrees with itself at id, with 2 and then 1"),
        (Check(same_as_live=True), [A, B], [A], "at id.\n  live: 1\n  new:  2"),
        (Check(same_as_live=("text",)), [{"id": 1}], [A], "GET / has nothing at text"),
        (Check(same_as_live=("other",)), [A], [A], "the live version has nothing at other"),
    ],
)
def test_answers_beside_the_live_ones(check, new, live, words):
    fault, _ = examine(check, Canned(*map(reply, new)), Canned(*map(reply, live)))
    assert fault is None if words is None else words in fault


@pytest.mark.parametrize(
    ("check", "new", "live", "words"),
    [
        (Check(max_seconds=2), [1, 9, 1], None, None),
        (Check(max_seconds=2), [3, 1, 3], None, "took 3.0 s, and max_seconds is 2"),
        (Check(max_slowdown=1.5), [1.4, 1.4, 9], 1, None),
        (Check(max_slowdown=1.5), [0.003], 0.001, None),
        (Check(max_slowdown=1.5), [0.9], 0.3, "3.0 times the live version's 300 ms"),
    ],
)
def test_times(check, new, live, words):
    fault = Judge(check).of_times([reply({}, seconds) for seconds in new], live)
    assert fault is None if words is None else words in fault


def examine(check, new="http://127.0.0.1:1", live=None, task=TASK):
    report = Report()
    with Context(report).redacting([SECRET]) as ctx:
        runner = CheckRunner(ctx, task, check)
        new, live = (Target(ctx, each) if isinstance(each, str) else each for each in (new, live))
        try:
            runner.run(new, runner.baseline(live, ()) if live and check.compares else None, live)
        except (CheckFailedError, NoBaselineError) as error:
            return str(error), report
    return None, report


def test_a_comparison_warms_both_sides_up_and_then_alternates(serve):
    order = []

    def side(name):
        asked = itertools.count()
        return serve(lambda h: order.append(name) or h.send(b"warm" if next(asked) else b"cold"))

    check = Check(same_as_live=True, max_slowdown=1000, name="same")
    fault, report = examine(check, side("new"), side("live"))

    assert (fault, order) == (None, ["live"] * 4 + ["new", "live"] * 4)
    assert re.fullmatch(r"check 'same' passed in .*s \(live: .*s\)", report.lines[0])


def test_a_live_version_that_fails_is_no_ground_for_a_pass(serve):
    new, live = serve(lambda h: h.send(b"ok")), serve(lambda h: h.send(b"who?", status=401))

    assert "the live version answered 401" in examine(Check(max_slowdown=2), new, live)[0]
    assert "could not connect" in examine(Check(max_slowdown=2), new, "http://127.0.0.1:1")[0]
    assert examine(Check(), new, live)[0] is None


def test_every_repeat_must_pass(serve):
    answers = iter([b"good", b"good", b"bad"])
    flaky = serve(lambda h: h.send(next(answers)))
    assert "without the text" in examine(Check(contains="good", repeat=3), flaky)[0]


def test_a_stream_counts_to_its_end(serve):
    slow = serve(lambda h: h.send(b"a", b"b", b"c", pause=0.1))
    broken = serve(lambda h: h.send(b"good", end=b""))

    assert "max_seconds is 0.2" in examine(Check(max_seconds=0.2), slow)[0]
    assert "was cut short" in examine(Check(contains="good"), broken)[0]


def test_no_part_of_a_secret_is_left_where_a_reply_is_cut_short(serve):
    leaky = serve(lambda h: h.send(b"x" * 290 + SECRET.encode(), status=500))
    assert "x[secret]" in examine(Check(), leaky)[0]


def python(source, **keys):
    return Check(command=(sys.executable, "-c", source), **keys)


def test_a_command_gets_the_urls_and_the_secrets_but_not_pulumis_key(monkeypatch):
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "never")
    monkeypatch.setenv("SKYSERVE_LIVE_URL", "stale")
    names = ["SKYSERVE_NEW_URL", "SKYSERVE_LIVE_URL", "KEY", "PULUMI_CONFIG_PASSPHRASE"]
    check = python(f"import os; print(*map(os.getenv, {names})); exit(3)", name="eval")
    task = tasks.Task(TASK.document | {"secrets": {"KEY": SECRET}})

    assert examine(check, "http://new", "http://live", task)[0] == (
        "'eval' exited with code 3. Its output ends:\n  | http://new http://live [secret] None"
    )
    assert examine(check, "http://new")[0].endswith("http://new None None None")


def test_a_commands_words_reach_no_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    assert examine(Check(command=("touch", "a b; $(touch c)")))[0] is None

    assert [path.name for path in tmp_path.iterdir()] == ["a b; $(touch c)"]
    assert "could not be started" in examine(Check(command=("python eval.py",)))[0]


def test_a_command_that_runs_out_of_time_is_ended_with_its_children():
    source = (
        "import subprocess as s, time\n"
        "for apart in (False, True):\n"
        "    print(s.Popen(['sleep', '600'], start_new_session=apart).pid, flush=True)\n"
        "time.sleep(600)"
    )

    fault, _ = examine(python(source, max_seconds=3))

    children = [int(pid) for pid in re.findall(r"\| (\d+)", fault)]
    assert "was ended after 3 s" in fault and len(children) == 2
    wait_until(lambda: not any(map(machine.alive, children)))


def test_a_command_takes_no_key_of_a_request():
    with pytest.raises(SkyServeError, match="`contains` would have no effect"):
        Check(command=("true",), contains="x")
