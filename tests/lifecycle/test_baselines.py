"""What a new version is compared with, and what is stored for that."""

import base64
import dataclasses
import json
import math
import random
import struct

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.checks.baseline import NoBaselineError
from pulumi_skyserve.lifecycle.checks.replies import NoReply
from pulumi_skyserve.lifecycle.checks.runner import CheckFailedError, CheckRunner
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.check_result import CheckResult
from pulumi_skyserve.replies.reply import Reply
from tests.lifecycle.canned import Canned, reply
from tests.lifecycle.scripted import TASK
from tests.support.engine import Report

SAME = Check(same_as_live=("text",), contains="Par")
SIMILAR = Check(same_as_live=("data",), min_similarity=0.99)
DOWN = Canned(reply("no memory", status=500))


def runner(check):
    return CheckRunner(Context(Report()), TASK, check)


def says(text, seconds=0.1):
    return Canned(reply({"text": text}, seconds))


def stored(check, target):
    """The result of a first create, after a trip through its stored form."""
    return msgspec.json.decode(msgspec.json.encode(runner(check).run(target)), type=CheckResult)


def fault(check, new, live, recorded=(), beside=None):
    try:
        runner(check).run(new, runner(check).baseline(live, recorded), beside)
    except CheckFailedError as error:
        return str(error)
    return None


def test_live_answers_that_pass_come_before_recorded_ones():
    recorded = [stored(SAME, says("Paris"))]

    assert fault(SAME, says("Parma"), says("Parma"), recorded) is None
    assert 'live: "Parma"\n  new:  "Paris"' in fault(SAME, says("Paris"), says("Parma"), recorded)


@pytest.mark.parametrize(
    "live",
    [
        None,
        DOWN,
        Canned(NoReply("refused")),
        Canned(reply({"error": "no memory"})),
        Canned(reply({"text": "Par"}), reply({"text": "Parma"})),
        says("Lyon"),
        says("Parma", seconds=9),
    ],
)
def test_a_live_version_that_fails_neither_waives_the_comparison_nor_blocks_its_fix(live):
    check = dataclasses.replace(SAME, max_seconds=1)
    recorded = [stored(check, says("Paris"))]

    assert fault(check, says("Paris"), live, recorded) is None
    found = fault(check, says("Parma"), live, recorded)
    assert "what it answered when it passed" in found and 'new:  "Parma"' in found


def test_live_answers_that_fail_only_a_new_condition_are_the_last_resort():
    def model(name, text):
        return Canned(reply({"text": text, "model": name}))

    check = Check(same_as_live=("text",), contains="large")
    assert fault(check, model("large", "Paris"), model("small", "Paris")) is None
    assert "differs" in fault(check, model("large", "Lyon"), model("small", "Paris"))


@pytest.mark.parametrize(
    ("live", "words"),
    [
        (None, "has no replica that serves.*Wake the service"),
        (DOWN, 'answered 500: "no memory"'),
        (Canned(NoReply("it hung up")), "gave no answer, as it hung up"),
        (Canned(reply({"text": "a"}), reply({"text": "b"})), "disagrees with itself at text"),
        (Canned(reply({"id": 1})), "has nothing at text"),
        (says(""), "only an empty answer"),
    ],
)
def test_with_no_baseline_it_says_why_and_how_to_waive_it(live, words):
    unsteady = Canned(reply({"text": "Paris"}), reply({"text": "Parma"}))
    useless = [
        stored(dataclasses.replace(SAME, path="/other"), says("Paris")),
        stored(Check(), says("Paris")),
        stored(SAME, unsteady),
    ]

    with pytest.raises(NoBaselineError, match=rf"(?s){words}.*\(same_as_live\) out for this one"):
        runner(SAME).baseline(live, useless)


def test_a_retry_finds_the_baseline_in_its_stored_result():
    kept = runner(SAME).baseline(says("Paris"), ()).result

    assert fault(SAME, says("Paris"), None, [kept]) is None
    assert "differs" in fault(SAME, says("Parma"), None, [kept])


def test_times_are_taken_in_turn_unless_the_live_version_fails_meanwhile():
    check = Check(max_slowdown=2, contains="Paris")
    recorded, new = [stored(check, says("Paris", 1))], says("Paris", 3)
    dies = Canned(*[reply({"text": "Paris"}, 3)] * 3, NoReply("refused"))

    assert fault(check, new, says("Paris", 1), beside=says("Paris", 3)) is None
    assert "3.0 times" in fault(check, new, says("Paris", 1), beside=dies)
    assert "3.0 times" in fault(check, new, None, recorded)
    assert fault(check, says("Paris", 1), says("Lyon"), recorded, beside=says("Lyon")) is None


def test_without_a_baseline_nothing_is_compared_or_said_to_be_skipped():
    run = runner(Check(same_as_live=("text",), max_slowdown=2))

    result = run.run(says("Paris", 3), None, says("Lyon", 1))

    assert (result.seconds, list(result.answers)) == (3, ["text"])
    assert len(run.ctx.report.lines) == 1 and "passed" in run.ctx.report


def test_a_result_has_no_secret_and_outlasts_a_rotation():
    def result(key, **changes):
        sent = {"path": f"/v1?key={key}", "post_data": {"key": key}, "headers": {"X-Own": key}}
        with Context(Report()).redacting([key]) as ctx:
            check = Check(**sent | {"same_as_live": True} | changes)
            return CheckRunner(ctx, TASK, check).run(says("Paris"))

    first = result("first-s3cret")
    limits = {"contains": "Par", "json": {"text": "Paris"}, "max_seconds": 5, "repeat": 9}

    assert "s3cret" not in repr(first) and "Paris" not in repr(first)
    assert result('second "s3cret"', **limits).request == first.request
    for change in ({"path": "/v2"}, {"post_data": {"key": "other"}}, {"headers": {}}):
        assert result("first-s3cret", **change).request != first.request


def test_checks_that_differ_only_in_a_hidden_header_keep_their_own_answers():
    def of(tenant, key):
        ctx = Context(Report(), redact=lambda text: "[secret]" if text in (tenant, key) else text)
        check = Check(headers={"X-Tenant": tenant, "Authorization": key}, same_as_live=True)
        return CheckRunner(ctx, TASK, check)

    recorded = [of(tenant, "old").run(says(tenant)) for tenant in "ab"]

    assert [of(tenant, "new").baseline(None, recorded).result for tenant in "ab"] == recorded


LEAVES = [None, True, False, 0, -0.0, 1, 1.0, 1.5, 10**20, 1e20, 10**20 + 1, "1", "é", [], {}]
VALUES = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("01"), inner),
    max_leaves=4,
)


def is_equal(one, other):
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(is_equal(one[n], other[n]) for n in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(is_equal, one, other))
    return one == other and isinstance(one, bool) == isinstance(other, bool)


@st.composite
def lookalikes(draw, value):
    """The value with its keys reversed, and leaves that Python finds equal."""
    if isinstance(value, dict):
        return {name: draw(lookalikes(value[name])) for name in reversed(value)}
    if isinstance(value, list):
        return [draw(lookalikes(item)) for item in value]
    return draw(st.sampled_from([leaf for leaf in LEAVES if leaf == value]))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(VALUES, st.data(), st.sampled_from([True, ("value", "content")]), st.integers(0, 5))
def test_a_recorded_answer_compares_as_a_live_one_does(before, data, paths, cut):
    after, check = data.draw(VALUES | lookalikes(before)), Check(same_as_live=paths)
    old = Canned(reply({"value": before, "content": "Paris"}))
    chunks = [{"content": "Paris"[:cut]}, {"content": "Paris"[cut:], "value": after}]
    body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    new = Canned(Reply(200, body.encode(), 1, "text/event-stream"))

    passes = [not fault(check, new, old), not fault(check, new, None, [stored(check, old)])]

    assert passes == [is_equal(before, after)] * 2


def test_bodies_that_are_no_text_are_told_apart():
    one, other = (Canned(Reply(200, body, 1, "image/png")) for body in (b"\x89\xff", b"\x89\xfe"))
    assert "differs" in fault(Check(same_as_live=True), one, other)


def embeds(*vectors):
    return Canned(reply({"data": [{"index": i, "embedding": v} for i, v in enumerate(vectors)]}))


def encoded(vector):
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (embeds([1, 2, 3], [3.0001, 2, 1]), None),
        (embeds([1e-9, 2e-9, 3e-9], encoded([3e9, 2e9, 1e9])), None),
        (embeds([1, 2, 3], [1, 2, 3]), "at data.1.embedding, with a similarity of 0.71"),
        (embeds([-1, -2, -3], [3, 2, 1]), "a similarity of -1.0"),
        (embeds([1, 2, 3], [3, 2, 1, 0]), "a vector of 4 numbers"),
        (embeds([1, 2, 3]), "differs from the live version at data"),
        (embeds([1, 2, 3], [None] * 3), "a vector with nulls"),
        (embeds([1, 2, 3], [0, 0, 0]), "a vector of zeros"),
        (Canned(reply({"data": "none"})), "no vector at data"),
    ],
)
def test_vectors_are_compared_by_their_cosine(new, words):
    old = embeds([1, 2, 3], [3, 2, 1])
    for found in (fault(SIMILAR, new, old), fault(SIMILAR, new, None, [stored(SIMILAR, old)])):
        assert found is None if words is None else words in found


@pytest.mark.parametrize("seed", range(5))
def test_a_stored_vector_is_small_and_keeps_its_cosine(seed):
    numbers = random.Random(seed)
    old = [numbers.gauss(0, 1) for _ in range(1024)]
    new = [each + numbers.gauss(0, 0.1) for each in old]
    cosine = sum(a * b for a, b in zip(old, new, strict=True)) / math.hypot(*old) / math.hypot(*new)
    recorded = [stored(SIMILAR, embeds(old))]

    def at_least(limit, vector=new):
        check = dataclasses.replace(SIMILAR, min_similarity=limit)
        return not fault(check, embeds(vector), None, recorded)

    assert at_least(cosine - 1e-5) and not at_least(cosine + 1e-5) and at_least(1, old)
    assert len(msgspec.json.encode(recorded)) < 3000


def test_a_live_version_may_vary_in_its_last_digits_and_a_first_one_needs_a_vector():
    jitter = Canned(reply({"data": [1, 2.0001]}), reply({"data": [1, 2.001]}))

    assert fault(SIMILAR, jitter, jitter) is None
    with pytest.raises(CheckFailedError, match="a vector with nulls at data"):
        runner(SIMILAR).run(Canned(reply({"data": [None, None]})))


def test_a_digest_and_a_vector_do_not_stand_in_for_each_other():
    exact = Check(same_as_live=("data",))
    for check, earlier in ((SIMILAR, exact), (exact, SIMILAR)):
        with pytest.raises(NoBaselineError):
            runner(check).baseline(None, [stored(earlier, embeds([1, 2]))])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"min_similarity": 0.9}, "that `same_as_live` compares"),
        ({"min_similarity": 0.9, "command": ["true"]}, "`min_similarity` would have no effect"),
        ({"min_similarity": 0, "same_as_live": True}, "greater than 0"),
        ({"min_similarity": 99, "same_as_live": True}, "at most 1"),
    ],
)
def test_min_similarity_is_refused_where_it_means_nothing(engine, keys, words):
    with pytest.raises(SkyServeError, match=words):
        engine.preview(run="true", ports=80, checks=[keys])
