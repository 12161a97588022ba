"""Requests for a model that has no replica, in a real Envoy."""

import asyncio
import contextlib
import socket
from concurrent import futures

import aiohttp
import pytest

from pulumi_skyserve import processes
from pulumi_skyserve.gateway.agent import waiting
from tests.gateway.helpers import KEY, Authority
from tests.support import machine, wait_until

pytestmark = pytest.mark.slow

MIB = 1 << 20


def assert_told_to_retry(reply, why):
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "5")
    assert reply.json()["error"]["code"] == "model_unavailable"
    assert why in reply.json()["error"]["message"]


@pytest.fixture
def pool(front):
    with futures.ThreadPoolExecutor(16) as threads:
        yield threads
        front.http.close()


def test_every_kind_of_request_waits_and_the_first_replica_answers_it(front, service, pool):
    chat = service("chat", replicas=0, secrets={"API_KEY": "backend"})
    front.put_route(chat.route(priority=5, backend_key="API_KEY"), {1: "backend"})
    front.put_route(service("first", replicas=0).route("chat", wait_seconds=0))

    async def echo():
        url, headers = f"{front.url}/models/chat/", {"x-api-key": KEY}
        async with aiohttp.ClientSession() as http, http.ws_connect(url, headers=headers) as ws:
            await ws.send_str("hello")
            return await ws.receive_str()

    plain = pool.submit(front.ask, "chat", "/a?b=c")
    large = pool.submit(front.http.post, "/", json={"model": "chat", "x": "a" * 30 * MIB})
    upload = pool.submit(front.http.post, "/models/chat/up", content=iter([b"a" * MIB] * 3))
    stream = pool.submit(front.http.get, "/models/chat/stream")
    websocket = pool.submit(asyncio.run, echo())
    wait_until(lambda: front.waiting("chat") == 5)
    chat.up("chat", replicas=1)

    got = plain.result().json()
    assert got["path"] == "/a?b=c"
    assert not [name for name in got["headers"] if "skyserve" in name]
    assert large.result().json()["bytes"] > 30 * MIB
    assert upload.result().json()["bytes"] == 3 * MIB
    assert stream.result().text == "chat\n" * 8 + "end\n"
    assert websocket.result() == "hello"
    lines = front.log(lambda found: len(found) == 5)
    assert {(each["service"], each["key"]) for each in lines} == {("chat", "tests")}


def test_a_wait_ends_with_its_time_its_key_its_route_or_the_agent(front, service, pool):
    chat, awake = service("chat", replicas=0), service("awake")
    front.put_route(awake.route())
    for seconds in (0, 0.2):
        front.put_route(chat.route(wait_seconds=seconds))
        assert_told_to_retry(front.ask("chat"), "no ready replica")
    assert front.log(lambda found: len(found) == 2)[1]["duration_ms"] >= 200

    front.put_route(chat.route(wait_seconds=3000))
    limited = front.client(front.add_key("limited", requests_per_minute=1))
    revoked = pool.submit(limited.get, "/models/chat/")
    wait_until(lambda: front.waiting("chat") == 1)
    assert limited.get("/models/chat/").status_code == 429
    assert front.client("sk-wrong").get("/models/chat/").status_code == 401
    other = front.client(front.add_key("other", models=("awake",)))
    assert other.get("/models/chat/").status_code == 404
    assert front.waiting("chat", "rq_total") == 3
    front.remove_key("limited")
    assert revoked.result().json()["error"]["code"] == "invalid_api_key"

    removed = pool.submit(front.ask, "chat")
    wait_until(lambda: front.waiting("chat") == 1)
    front.remove_route("chat")
    assert removed.result().json()["error"]["code"] == "model_not_found"

    front.put_route(chat.route(wait_seconds=3000))
    orphaned = pool.submit(front.ask, "chat")
    wait_until(lambda: front.waiting("chat") == 1)
    pids = front.pids()
    machine.kill(pids["supervisor"])
    machine.kill(pids["agent"])
    assert_told_to_retry(orphaned.result(), "Try again")
    assert_told_to_retry(front.ask("chat"), "Try again")
    assert front.serves("awake")


def test_the_waiting_are_bounded_and_one_key_leaves_room_for_another(front, service):
    processes.raise_file_limit()
    front.put_route(service("chat", replicas=0).route())
    other = front.add_key("other")

    @contextlib.contextmanager
    def waiting_requests(count, body=b"", key=KEY):
        head = f"POST /models/chat/ HTTP/1.1\r\nhost: x\r\nx-api-key: {key}\r\n"
        before = front.waiting("chat")
        with contextlib.ExitStack() as clients:
            for _ in range(count):
                client = socket.create_connection((front.listen.host, front.listen.port))
                clients.enter_context(client)
                client.sendall(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
            wait_until(lambda: front.waiting("chat") == before + count)
            yield
        wait_until(lambda: front.waiting("chat") == before)

    # Each round has room only if the clients that hung up before it have stopped counting.
    for count, body in ((waiting.MOST_REQUESTS // 2, b""), (4, b"a" * (waiting.MOST_BYTES // 8))):
        with waiting_requests(count, body):
            assert_told_to_retry(front.http.post("/models/chat/", content=iter([b"a"])), "Too many")
            with waiting_requests(1, body, other):
                assert_told_to_retry(front.ask("chat"), "Too many")
                assert front.waiting("chat") == count + 1


@pytest.mark.parametrize("via", ["replicas", "endpoint"])
def test_no_request_fails_as_the_last_replica_leaves_or_the_first_arrives(
    front, service, tmp_path, via
):
    authority = Authority()
    chat = service("chat", tls=authority.write(tmp_path))
    front.put_route(chat.route(via=via, certificate=authority.certificate))
    with front.traffic("chat") as labels:
        for _ in range(2):
            chat.up("chat", replicas=0)
            wait_until(lambda: front.waiting("chat") == 3)
            served = len(labels)
            chat.up("chat", replicas=1)
            wait_until(lambda served=served: len(labels) > served)


def test_a_request_that_is_still_arriving_when_the_last_replica_leaves_waits(front, service):
    chat = service("chat")
    front.put_route(chat.route())

    def body():
        yield b"begun"
        chat.up("chat", replicas=0)
        wait_until(lambda: not front.observe("chat").routed)
        yield b"ended"

    with futures.ThreadPoolExecutor(1) as pool:
        reply = pool.submit(front.http.post, "/models/chat/", content=body())
        wait_until(lambda: reply.done() or front.waiting("chat"))
        chat.up("chat", replicas=1)
    assert reply.result().json()["bytes"] == 10
