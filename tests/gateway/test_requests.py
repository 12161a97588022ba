"""What clients get from a real Envoy."""

import asyncio
import contextlib
import random
import string

import aiohttp
import httpx
import openai
import pytest

from tests.gateway.helpers import KEY, Authority, Front
from tests.support import wait_until

pytestmark = pytest.mark.slow

MIB = 1 << 20
HELLO = [{"role": "user", "content": "a private prompt"}]


def test_the_openai_client_works_over_tls(home, gateways, service):
    authority = Authority()
    front = Front(home, authority.settings(), authority.context)
    front.put_route(service("chat").route("Qwen/Qwen3-8B"))
    front.put_route(service("embed").route())

    def sdk(key):
        http = httpx.Client(verify=authority.context, trust_env=False)
        return openai.OpenAI(
            base_url=f"{front.url}/v1", api_key=key, http_client=http, max_retries=0
        )

    ours = sdk(KEY)
    assert [each.id for each in ours.models.list()] == ["Qwen/Qwen3-8B", "embed"]
    assert ours.models.retrieve("Qwen/Qwen3-8B").id == "Qwen/Qwen3-8B"
    chunks = ours.chat.completions.create(model="Qwen/Qwen3-8B", messages=HELLO, stream=True)
    said = "".join(each.choices[0].delta.content for each in chunks if each.choices)
    assert said == 'Hello, "prompt_tokens": 999, world'
    assert ours.embeddings.create(model="embed", input="x").data[0].embedding == [0.5, 0.5]

    with pytest.raises(openai.AuthenticationError) as caught:
        sdk("sk-wrong").models.list()
    assert caught.value.code == "invalid_api_key"
    with pytest.raises(openai.NotFoundError) as caught:
        ours.embeddings.create(model="a private name", input="x")
    assert caught.value.code == "model_not_found"

    small = sdk(front.add_key("small", models=("embed", "later"), requests_per_minute=2))
    assert [each.id for each in small.models.list()] == ["embed"]
    with pytest.raises(openai.NotFoundError):
        small.chat.completions.create(model="Qwen/Qwen3-8B", messages=HELLO)
    with pytest.raises(openai.NotFoundError):
        small.models.retrieve("Qwen/Qwen3-8B")
    for _ in range(2):
        small.embeddings.create(model="embed", input="x")
    front.put_route(service("third").route())  # A new model doesn't renew a key's allowance.
    with pytest.raises(openai.RateLimitError) as caught:
        small.embeddings.create(model="embed", input="x")
    assert caught.value.code == "rate_limit_exceeded"
    assert ours.embeddings.create(model="embed", input="x").usage.prompt_tokens == 7

    lines = front.log(lambda found: any(each["status"] == 429 for each in found))
    chat = next(each for each in lines if each["service"] == "chat")
    assert chat.pop("duration_ms") >= chat.pop("first_byte_ms") >= 0
    assert chat.pop("start").endswith("Z")
    assert chat == {
        "key": "tests",
        "key_owner": "org/tests/dev/key/tests",
        "model": "Qwen/Qwen3-8B",
        "controller": "local",
        "service": "chat",
        "version": 1,
        "replica": 1,
        "status": 200,
        "flags": "-",
        "details": "via_upstream",
        "attempts": 1,
        "prompt_tokens": 11,
        "completion_tokens": 3,
    }
    embed = next(each for each in lines if each["service"] == "embed")
    assert (embed["prompt_tokens"], embed["completion_tokens"]) == (7, None)
    stored = "".join(each.read_text() for each in front.folder.root.glob("*.*") if each.is_file())
    assert KEY not in stored
    assert "private" not in front.folder.access_log.read_text()
    assert front.folder.root.stat().st_mode & 0o077 == 0


def test_requests_reach_the_replica_whole_and_without_the_key(front, service):
    chat = service("chat")
    front.put_route(chat.route("org/chat"))

    for headers in ({"x-api-key": KEY}, {"authorization": f"bearer {KEY}", "x-api-key": KEY}):
        got = front.client(None).patch("/models/org/chat/a/b%20c?q=%2F", headers=headers).json()
        assert got["path"] == "/a/b%20c?q=%2F"
        assert not {"authorization", "x-api-key", "x-skyserve-cluster"} & got["headers"].keys()
    assert front.http.get("/models/org%2Fchat").json()["path"] == "/"
    with_charset = {"content-type": "application/json; charset=utf-8"}
    assert front.http.post("/", content='{"model":"org/chat"}', headers=with_charset).is_success
    assert KEY not in str(chat.trace())

    had = len(chat.trace())
    for wrong in ("", KEY[:-1], KEY + "x" * 60, front.describe().keys[0].digest):
        assert front.client(wrong).get("/models/org/chat/").status_code == 401
    as_json = {"content-type": "application/json"}
    for body in ("", "{", "[]", '{"model": 5}', '{"model": {}}', "[" * 100_000):
        refusal = front.http.post("/", content=body, headers=as_json)
        assert refusal.json()["error"]["code"] == "model_not_found"
    assert front.http.get("/models/org/chatter/").status_code == 404
    assert len(chat.trace()) == had

    padding = 32 * MIB - len('{"model":"org/chat","x":""}')
    largest = b'{"model":"org/chat","x":"' + b"a" * padding + b'"}'
    assert front.http.post("/", content=largest, headers=as_json).json()["bytes"] == 32 * MIB
    assert front.http.post("/models/org/chat/", content=iter([largest])).json()["bytes"] == 32 * MIB
    for body in (largest + b" ", iter([largest, b" "])):
        refusal = front.http.post("/models/org/chat/", content=body)
        assert (refusal.status_code, refusal.json()["error"]["code"]) == (413, "request_too_large")
    wide = front.http.post("/v1/embeddings", json={"model": "org/chat", "dimensions": 8 * MIB})
    assert wide.is_success
    assert len(wide.content) > 32 * MIB

    async def echo():
        url, headers = f"{front.url}/models/org/chat/", {"x-api-key": KEY}
        async with (
            aiohttp.ClientSession() as session,
            session.ws_connect(url, headers=headers) as ws,
        ):
            await ws.send_str("hello")
            return await ws.receive_str(timeout=30)

    assert asyncio.run(echo()) == "hello"

    had = len(chat.trace())
    dropped = front.http.get("/models/org/chat/drop", headers={"x-envoy-retry-on": "reset,5xx"})
    assert (dropped.status_code, dropped.json()["error"]["code"]) == (503, "model_unavailable")
    assert len(chat.trace()) == had + 1  # The replica had begun it, so it isn't sent again.


def test_no_request_follows_a_stream_on_its_connection(front, service):
    """llama.cpp closes it, though it has said that it keeps it alive."""
    front.put_route(service("chat").route())
    for _ in range(3):
        body = {"model": "chat", "stream": True}
        assert "[DONE]" in front.http.post("/v1/chat/completions?last=1", json=body).text
        assert front.serves("chat")


def test_keys_change_at_once_and_disturb_nothing(front, service):
    chat = service("chat")
    hostile = "a\"]] \\ %s %REQ(x)% é'--"
    front.put_route(chat.route(hostile))
    before, draw = front.pids(), random.Random(29)
    with front.open_stream(chat, "".join(f"%{byte:02x}" for byte in hostile.encode())):
        for length in (1, 3, 4, 31, 46, 54, 55):
            key = "".join(draw.choices(string.ascii_letters + string.punctuation, k=length))
            front.add_key(f"{hostile}\n{length}", key, models=(hostile,))
            with front.client(key) as http:
                assert http.get("/v1/models").json()["data"][0]["id"] == hostile
                assert http.post("/", json={"model": hostile}).is_success
                front.remove_key(f"{hostile}\n{length}")
                assert http.post("/", json={"model": hostile}).status_code == 401
    assert front.pids() == before
    assert front.log(lambda found: f"{hostile}\n55" in [each["key"] for each in found])


def test_the_least_busy_replica_is_chosen_and_a_failing_one_ejected(front, service):
    chat = service("chat", replicas=2)
    front.put_route(chat.route())

    def replicas(count):
        replies = [front.ask("chat") for _ in range(count)]
        return [each.json()["replica"] if each.is_success else each.status_code for each in replies]

    assert set(replicas(40)) == {1, 2}
    with contextlib.ExitStack() as streams:
        streams.enter_context(front.open_stream(chat))
        assert len(set(replicas(20))) == 1
        streams.enter_context(front.open_stream(chat))
        assert front.observe("chat").open_requests == {1: 2}

    (chat.flags / "fail-1").touch()
    wait_until(lambda: set(replicas(20)) == {2})
    (chat.flags / "fail-2").touch()
    assert set(replicas(20)) == {500}  # When all are ejected, they are still asked.
    (chat.flags / "fail-1").unlink()
    (chat.flags / "fail-2").unlink()
    assert set(replicas(20)) <= {1, 2}
