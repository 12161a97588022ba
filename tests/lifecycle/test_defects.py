"""An answer that is empty, cut short or an error is no evidence, whatever its status."""

import base64
import json
import math
import re
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulumi_skyserve.model.check import Check
from pulumi_skyserve.replies.reply import Reply
from pulumi_skyserve.replies.verdicts import Judge

ASK, HEALTH = Check(post_data={"prompt": "hi"}), Check("/health")


def answer(body, status=200, kind="application/json"):
    return Reply(status, body if isinstance(body, bytes) else json.dumps(body).encode(), 1, kind)


def chat(finish_reason="stop", **message):
    choice = {"message": {"role": "assistant", **message}, "finish_reason": finish_reason}
    return {"object": "chat.completion", "choices": [choice]}


def embeddings(*vectors):
    return {"data": [{"index": i, "embedding": vector} for i, vector in enumerate(vectors)]}


def encoded(*numbers):
    return base64.b64encode(struct.pack(f"<{len(numbers)}f", *numbers)).decode()


def assert_refused(check, reply, words):
    for fault in (Judge(check).of_reply(reply), Judge(check).of_live_reply(reply)):
        assert fault and re.search(words, fault.splitlines()[0])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"error": {"message": "no memory"}}, "an error.*no memory"),
        ({"object": "error", "message": "no memory"}, "an error.*no memory"),
        ({"errors": [{"message": "no memory"}]}, "an error.*no memory"),
        ([{"error": "no memory"}], "an error.*no memory"),
        ({"object": "response", "status": "failed"}, "an error"),
        ({"success": False}, "an error"),
        ({"text": "Pa", "meta_info": {"finish_reason": {"type": "abort"}}}, "an error"),
        ({"choices": [{"text": "Pa", "error": {"code": 502}}]}, "an error.*502"),
        (chat("abort", content="Pa"), "gave up"),
        ({"choices": []}, "no choices"),
        ({"choices": None}, "no choices"),
        ({"object": "chat.completion"}, "no choices"),
        (chat(content=""), "no text at choices.0.message.content"),
        (chat(content=" \n"), "no text"),
        (chat(content=None, tool_calls=[], refusal=None), "no text"),
        (chat(content=[{"type": "text", "text": ""}]), "no text"),
        (chat("length", content=None, reasoning_content="Hm"), "only reasoning"),
        ({"choices": [{"text": "Paris"}, {"text": ""}]}, "no text at choices.1.text"),
        (embeddings([0.1, 0.2], [None, None]), "nulls at data.1.embedding"),
        (embeddings([0.1, None]), "nulls"),
        (embeddings([0.1, math.nan]), "NaN"),
        (embeddings(encoded(0.1, math.inf)), "NaN or infinity"),
        (embeddings([0, 0.0]), "zeros"),
        (embeddings([0.1, "NaN"]), "text in place of a vector"),
        (embeddings("not base64"), "text in place of a vector"),
        (embeddings([]), "no vector"),
        (embeddings(None), "no vector"),
        (embeddings(""), "no vector"),
        ({"data": [{"object": "embedding"}]}, "no vector"),
        ({"embeddings": [[0.1, 0.2], []]}, "no vector"),
        ([{"embedding": [[None, None]]}], "nulls"),
        (b'{"choices": [{"message": {"content": "Par', "breaks off"),
        (b"[0.1, 0.2", "breaks off"),
        pytest.param(b"[" * 500 + b"]" * 500, "malformed", id="deep"),
    ],
)
def test_it_fails_any_check(body, words):
    for check in (ASK, HEALTH):
        assert_refused(check, answer(body), words)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        *((body, "an empty answer") for body in (b"", b" \n", None, "", {}, [], [[None, None]])),
        ({"object": "list", "data": []}, "an empty answer at data"),
        ({"text": "", "meta_info": {"id": "a"}}, "an empty answer at text"),
        ([{"generated_text": ""}], "an empty answer at 0.generated_text"),
        ({"response": "", "done": True}, "an empty answer at response"),
        ({"message": {"role": "assistant", "content": ""}, "done": True}, "at message.content"),
        ({"type": "message", "content": [{"type": "thinking", "thinking": "Hm"}]}, "at content"),
        ([[0.1, None]], "null in place of a value"),
        (b"<!DOCTYPE html><title>502 Bad Gateway</title>", "a web page"),
        ({"score": math.nan}, "NaN at score"),
    ],
)
def test_it_is_no_answer_to_a_question_but_will_do_for_a_health_check(body, words):
    assert_refused(ASK, answer(body), words)
    assert Judge(HEALTH).of_reply(answer(body)) is None


@pytest.mark.parametrize(
    ("check", "reply"),
    [
        (Check("/ping", post_data={}), answer(b"")),
        (Check("/health", max_slowdown=2), answer(b"")),
        (Check(post_data={"job": 1}, status=204), answer(b"", 204)),
        (Check(post_data={"n": -1}, status=400), answer({"error": "bad n"}, 400)),
        (Check(post_data={"n": -1}, json={"error.code": 7}), answer({"error": {"code": 7}})),
        (Check(post_data={"q": "x"}, json={"data": []}), answer({"data": []})),
        (Check(contains="é"), answer({"text": "é"})),
        (HEALTH, answer(b"OK")),
        (HEALTH, answer(b"[INFO] up", kind="text/plain")),
        (HEALTH, answer(b"data: fine", kind="text/plain")),
        (HEALTH, answer({"errors": 3, "embedding": "all-MiniLM-L6-v2", "embeddings": False})),
        (ASK, answer(b'\xef\xbb\xbf{"text": "Paris"}')),
        (ASK, answer(chat(content="Paris") | {"error": None})),
        (ASK, answer(chat("length", content="Par"))),
        (ASK, answer(chat("tool_calls", content=None, tool_calls=[{"function": {"name": "f"}}]))),
        (ASK, answer(chat(content=None, refusal="No."))),
        (ASK, answer(embeddings([0.1, 0], encoded(0.1, 0.2)))),
        (ASK, answer({"choices": ["yes", "no"]})),
        (ASK, answer({"code": 0, "data": None})),
        (ASK, answer(0)),
        (ASK, Reply(200, b'{"text": "long', 1, "application/json", cut=True)),
    ],
)
def test_what_is_rightly_short_or_an_error_passes(check, reply):
    assert Judge(check).of_reply(reply) is None


def test_only_a_value_that_json_names_is_expected():
    check = Check(json={"choices.0.finish_reason": "stop"})
    assert_refused(check, answer(chat(content="")), "no text")


def test_broken_json_needs_no_content_type():
    assert_refused(HEALTH, answer(b'{"text": "Par', kind=""), "breaks off")


def test_plain_json_is_no_answer_to_a_request_for_a_stream():
    assert_refused(Check(post_data='{"stream": true}'), answer(chat(content="a")), "for a stream")


@pytest.mark.parametrize(
    ("paths", "body"),
    [(True, b""), (True, {"a": []}), (("a",), {"a": ""}), (("a", "b"), {"a": None, "b": [" "]})],
)
def test_empty_answers_are_not_compared(paths, body):
    assert_refused(Check(same_as_live=paths), answer(body), "only an empty answer")


KEYS = ["choices", "message", "delta", "text", "content", "data", "embedding", "embeddings"]
KEYS += ["error", "object", "type", "index", "finish_reason", "done", "meta_info", "reasoning"]
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, 0.5, math.nan, 10**400, "", "a", "error", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3)
    ),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(VALUES, min_size=1, max_size=3))
def test_any_reply_gets_a_verdict_and_a_passing_one_is_a_baseline(values):
    stream = "".join(f"data: {json.dumps(value)}\n\n" for value in values).encode()
    for more in ({"contains": "a"}, {"same_as_live": True, "min_similarity": 0.9}):
        judge = Judge(Check(post_data={"prompt": "hi"}, **more))
        for reply in (answer(values[0]), answer(stream, kind="text/event-stream")):
            if judge.of_reply(reply) is None:
                assert judge.of_live_reply(reply) is None
                assert judge.of_steadiness([reply, reply]) is None
