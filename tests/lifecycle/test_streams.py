"""A check reads a stream as a client does. The `openai` client is the oracle."""

import json
import re
import sys

import httpx
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulumi_skyserve.lifecycle.errors import RolloutError
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.replies.reply import Reply
from pulumi_skyserve.replies.verdicts import Judge
from tests.support.engine import QUICK

EVENTS, LINES, DONE = "text/event-stream", "application/x-ndjson", "data: [DONE]\n\n"


def event(value, indent=None, end="\n"):
    lines = json.dumps(value, indent=indent, ensure_ascii=False).split("\n")
    return "".join(f"data: {line}{end}" for line in lines) + end


def chunk(index=0, finish_reason=None, logprobs=None, **delta):
    choice = {"index": index, "delta": delta, "finish_reason": finish_reason, "logprobs": logprobs}
    return {"id": "c", "object": "chat.completion.chunk", "created": 1, "choices": [choice]}


def reply(body, kind=EVENTS):
    return Reply(200, body.encode(), 1, kind)


TEXTS = st.lists(st.text('ab \n\u2028é"', max_size=3), min_size=1, max_size=4)


@st.composite
def choices(draw, index):
    """The chunks of one choice, after the one with its role."""
    kind, found = draw(st.sampled_from(["content", "refusal", "tool_calls"])), []
    for number in range(draw(st.integers(1, 2)) if kind == "tool_calls" else 0):
        function = {"name": f"f{number}", "arguments": ""}
        call = {"index": number, "id": f"id{number}", "type": "function", "function": function}
        found.append(chunk(index, tool_calls=[call]))
        for text in draw(TEXTS):
            piece = {"index": number, "function": {"arguments": text}}
            found.append(chunk(index, tool_calls=[piece | draw(st.sampled_from([{}, {"id": ""}]))]))
    for text in () if kind == "tool_calls" else draw(TEXTS):
        token = {"token": text, "logprob": -1.0, "bytes": [1], "top_logprobs": []}
        found.append(chunk(index, logprobs={kind: [token]}, sources=[text], **{kind: text}))
    return [*found, chunk(index, "stop"), *draw(st.sampled_from([[], [chunk(index, "")]]))]


@st.composite
def chunk_lists(draw):
    queues = [draw(choices(index)) for index in range(draw(st.integers(1, 3)))]
    turns = draw(st.permutations([index for index, queue in enumerate(queues) for _ in queue]))
    roles = [chunk(index, role="assistant") for index in range(len(queues))]
    return [*roles, *(queues[index].pop(0) for index in turns)]


def read_by_openai(body, kind):
    answer = httpx.Response(200, headers={"Content-Type": kind}, content=body.encode())
    http = httpx.Client(transport=httpx.MockTransport(lambda _: answer))
    client = openai.OpenAI(api_key="none", base_url="http://127.0.0.1:1", http_client=http)
    with client, client.chat.completions.stream(model="m", messages=[]) as stream:
        return stream.get_final_completion().model_dump(exclude_none=True)["choices"]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    chunk_lists(),
    st.sampled_from([None, 1]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([EVENTS, "application/json"]),
)
def test_it_is_merged_as_the_openai_client_merges_it(chunks, indent, end, kind):
    body = ": ping\n\n" + "".join(event(each, indent, end) for each in chunks) + DONE
    body += event(chunk(content="after the end"))

    ours = reply(body, kind)

    completion = read_by_openai(body, kind)
    for theirs in completion:
        for name in ("message", "finish_reason", "logprobs"):
            assert ours.at(f"choices.{theirs['index']}.{name}") == theirs.get(name)
    fault = Judge(Check()).of_reply(ours)
    if all(has_answer(choice["message"]) for choice in completion):
        assert fault is None
    else:
        assert "a completion with no text" in fault


def has_answer(message):
    return "tool_calls" in message or message.get("content", message.get("refusal", "")).strip()


def test_choices_are_sorted_and_a_repeated_role_is_one():
    chunks = [
        chunk(i, role="assistant", content=text) for i, text in [(1, "x"), (0, "a"), (1, "y")]
    ]

    found = reply("".join(map(event, chunks)) + DONE)

    assert found.at("choices.0.message.content") == "a"
    assert found.at("choices.1.message") == {"role": "assistant", "content": "xy"}


@pytest.mark.parametrize(
    ("pieces", "text"),
    [
        (["Pa", "Pari", "Paris", "Paris", ""], "Paris"),
        (["Pa", "ris"], "Paris"),
        (["ha", "ha"], "haha"),
    ],
)
def test_cumulative_text_is_read_once(pieces, text):
    assert reply("".join(event({"text": piece}) for piece in pieces)).at("text") == text


def test_only_the_servers_that_repeat_their_text_are_read_so():
    def read(key, *pieces, **more):
        return reply("".join(event({key: piece} | more) for piece in pieces)).at(key)

    assert read("response", "1", "10") == read("content", "1", "10") == "110"
    assert read("text", "Paris", "Paris", meta_info={}) == "Paris"
    assert read("text", ["Pa", "L"], ["Paris", "Lyon"]) == ["Paris", "Lyon"]
    assert reply("data: Par\n\ndata: is\n\n" + DONE).whole == "Paris"


def anthropic(delta):
    middle = {"type": "content_block_delta", "index": 0, "delta": delta}
    return "".join(map(event, [{"type": "message_start"}, middle, {"type": "message_stop"}]))


def responses(kind):
    ends = [{"type": f"response.{name}"} for name in ("created", "completed")]
    return "".join(map(event, [ends[0], {"type": kind, "delta": "Paris"}, ends[1]]))


BEGUN = event(chunk(content="Paris"))
CUMULATIVE = "".join(event(chunk(content=text)) for text in ("Pa", "Pari", "Paris"))


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        (BEGUN + event({"error": {"message": "no memory"}}) + DONE, EVENTS, "error.*no memory"),
        (BEGUN + event({"object": "error", "message": "no memory"}) + DONE, EVENTS, "no memory"),
        (BEGUN + "event: error\ndata: no memory\n\n" + DONE, EVENTS, "error.*no memory"),
        (event({"type": "response.failed", "response": {}}), EVENTS, "an error inside"),
        ('{"response": "Paris"}\n{"error": "no memory"}\n', LINES, "error.*no memory"),
        (BEGUN, EVENTS, "before the answer was finished"),
        (event(chunk(0, "stop")) + event(chunk(1, content="Pa")), EVENTS, "before the answer"),
        (BEGUN + event(chunk(0, "stop"))[:-9], EVENTS, "before the answer"),
        ('{"response": "Paris", "done": false}\n', LINES, "before the answer"),
        (event({"content": "Paris", "stop": False}), EVENTS, "before the answer"),
        (BEGUN + 'data: {"choices": [\n\n' + DONE, EVENTS, "before the answer"),
        ('data: {"text": "Pa"}\n\ndata: {"text": "ris"}', EVENTS, "before the answer"),
        ('{"text": "Pa"}\n{"text": "ri', LINES, "before the answer"),
        (event({"token": {"text": "Pa"}, "generated_text": None}), EVENTS, "before the answer"),
        (event({"text": "Pa", "meta_info": {"finish_reason": None}}), EVENTS, "before the answer"),
        (event({"type": "message_start"}) + event({"type": "ping"}), EVENTS, "before the answer"),
        (event({"type": "response.created"}), EVENTS, "before the answer"),
        (anthropic({"type": "text_delta", "text": ""}), EVENTS, "no answer in it"),
        (anthropic({"type": "thinking_delta", "thinking": "Hm"}), EVENTS, "no answer in it"),
        (responses("response.reasoning_text.delta"), EVENTS, "no answer in it"),
        (BEGUN + event(chunk(0, "abort")) + DONE, EVENTS, 'finish_reason: "abort"'),
        (BEGUN + "event: error\n\n" + DONE, EVENTS, "an error inside"),
        (event(chunk(0, "stop", role="assistant")) + DONE, EVENTS, "no text"),
        (event({"choices": [], "usage": {"n": 1}}) + DONE, EVENTS, "no choices"),
        (CUMULATIVE + DONE, EVENTS, "repeated its whole text"),
        (BEGUN + event({"error": "no memory"}) + DONE, "text/plain", "error.*no memory"),
        (BEGUN, "application/json", "before the answer"),
        ('{"response": "Paris"}\n{"error": "no memory"}\n', "", "error.*no memory"),
        ('{"choices": [{"text": "Paris"}]}', EVENTS, "an empty stream"),
        (": ping\n\n" + DONE, EVENTS, "an empty stream"),
        ("", LINES, "an empty stream"),
    ],
)
def test_a_broken_stream_is_no_evidence_and_no_baseline(body, kind, words):
    judge = Judge(Check())
    for fault in (judge.of_reply(reply(body, kind)), judge.of_live_reply(reply(body, kind))):
        assert re.search(words, fault)


@pytest.mark.parametrize(
    "body",
    [
        BEGUN + DONE,
        BEGUN + event(chunk(0, "stop")),
        BEGUN + event(chunk(0, "length")) + "data: [DONE]",
        "data: Paris\n\n",
        event({"error": None}),
        anthropic({"type": "text_delta", "text": "Paris"}),
        anthropic({"type": "input_json_delta", "partial_json": "{}"}),
        responses("response.output_text.delta"),
    ],
)
def test_a_whole_stream_passes(body):
    assert Judge(Check()).of_reply(reply(body)) is None


@pytest.mark.parametrize(
    "message",
    [
        {"reasoning_content": "Paris, or Lyon?", "content": "Lyon"},
        {"reasoning": "Paris, or Lyon?", "content": "Lyon"},
        {"content": "<think>Paris, or Lyon?</think>Lyon"},
        {"content": "Paris, or Lyon?</think>Lyon"},
    ],
)
def test_contains_skips_the_reasoning(message):
    whole = reply(json.dumps({"choices": [{"message": message}]}), "application/json")
    pieces = [chunk(**{name: letter}) for name, text in message.items() for letter in text]

    for found in (whole, reply("".join(map(event, pieces)) + DONE)):
        assert "without the text" in Judge(Check(contains="Paris")).of_reply(found)
        for text in ("Lyon", '"content":"Lyon"', '"content": "Lyon"'):
            assert Judge(Check(contains=text)).of_reply(found) is None


@pytest.mark.parametrize(
    "body",
    [
        "<think>Paris, or Lyon?</think>Lyon",
        '{"output": [{"type": "reasoning", "content": [{"text": "Paris"}]}, {"text": "Lyon"}]}',
        '{"reasoning": "Paris", "text": "Lyon", "logprobs": {"tokens": ["Paris", "Lyon"]}}',
    ],
)
def test_contains_skips_reasoning_in_other_places(body):
    assert "without the text" in Judge(Check(contains="Paris")).of_reply(reply(body, ""))
    assert Judge(Check(contains="Lyon")).of_reply(reply(body, "")) is None


SERVER = """
import http.server, os

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(os.environ["BODY"].encode())

http.server.HTTPServer(("127.0.0.1", int(os.environ["SKYSERVE_PORT"])), Handler).serve_forever()
"""


def test_a_version_that_streams_an_error_fails_and_the_old_one_answers(engine, tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    run = f"exec {sys.executable} {tmp_path / 'server.py'}"
    program = QUICK | {"run": run, "checks": [{"contains": "Paris"}]}
    endpoint = engine.up(**program, envs={"BODY": BEGUN + DONE})["endpoint"]

    with pytest.raises(
        RolloutError, match=r"(?s)an error inside its stream.*no memory.*Rolled back"
    ):
        engine.up(**program, envs={"BODY": BEGUN + event({"error": "no memory"}) + DONE})

    assert httpx.get(endpoint, trust_env=False).text == BEGUN + DONE
