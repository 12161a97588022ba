"""The load balancer, over real sockets."""

import asyncio
import contextlib
import hashlib
import itertools
import random
import shlex
import socket
import ssl
import struct
import sys
from pathlib import Path

import aiohttp
import httpx
import psutil
import pytest
import trustme
from prometheus_client import parser

from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.errors import SkyServeError
from tests.support import wait_until

ECHO = shlex.join(["exec", sys.executable, str(Path(__file__).with_name("echo.py"))])


@pytest.fixture
def serve(engine, tmp_path):
    """Deploys two echo replicas, and returns a client of their endpoint."""
    (tmp_path / "events").touch()
    program = {"run": ECHO, "ports": 80, "envs": {"EVENTS": str(tmp_path / "events")}}

    def deploy(verify=False, **changes):
        made = engine.up(**{"name": "echo", "replicas": 2, "settle_seconds": 0} | program | changes)
        return httpx.Client(base_url=made["endpoint"], trust_env=False, timeout=60, verify=verify)

    return deploy


def test_a_request_and_its_reply_pass_unaltered(serve):
    client = serve()
    path = "/a%2Fb//c%20d?q=%2B+x&status=302"

    reply = client.get(path, headers={"X-Mine": "1", "Connection": "X-Hop", "X-Hop": "1"})
    again = httpx.get(client.base_url, trust_env=False)

    assert (reply.status_code, reply.json()["path"]) == (302, path)
    assert reply.headers.get_list("Set-Cookie") == ["a=1", "b=2"]
    sent = dict(reply.json()["headers"])
    assert (sent["X-Mine"], sent["X-Forwarded-For"]) == ("1", "127.0.0.1")
    assert "X-Hop" not in sent
    assert "Cookie" not in dict(again.json()["headers"])
    assert int(client.head("/").headers["Content-Length"]) > 0
    assert client.get("/?status=204").status_code == 204


def test_large_bodies_are_streamed_both_ways(serve, home):
    client, block = serve(), bytes(1 << 20)
    balancer = psutil.Process(launcher.describe(home).balancer_pid)
    sizes = [balancer.memory_info().rss]

    def blocks():
        for _ in range(200):
            sizes.append(balancer.memory_info().rss)
            yield block

    assert client.post("/upload", content=blocks()).text == hashlib.sha256(block * 200).hexdigest()
    assert client.put("/upload", content=block).text == hashlib.sha256(block).hexdigest()
    with client.stream("GET", "/download?mb=200") as reply:
        received = [(len(c), sizes.append(balancer.memory_info().rss)) for c in reply.iter_raw()]
    assert sum(size for size, _ in received) == 200 << 20
    assert max(sizes) - sizes[0] < 50 << 20


@pytest.mark.parametrize(("policy", "others"), [("least_load", 1), ("round_robin", 2)])
def test_only_least_load_avoids_a_busy_replica(serve, policy, others):
    client = serve(load_balancing_policy=policy)

    with client.stream("GET", "/held") as reply:
        lines = reply.iter_lines()
        busy = next(lines)
        ids = [client.get("/").json()["id"] for _ in range(6)]

    assert len(set(ids)) == others
    assert ids.count(busy) == (0 if policy == "least_load" else 3)


def test_a_clients_disconnect_reaches_the_replica(serve, tmp_path):
    with serve().stream("GET", "/held") as reply:
        replica = next(reply.iter_lines())

    wait_until(lambda: f"left {replica}" in (tmp_path / "events").read_text())


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_request_that_was_sent_on_a_new_connection_is_never_sent_again(serve, tmp_path, method):
    client = serve()

    assert client.request(method, "/hang_up").status_code == 502
    assert len((tmp_path / "events").read_text().splitlines()) == 1
    with pytest.raises(httpx.RemoteProtocolError):
        client.request(method, "/hang_up?midway")


def test_no_request_is_lost_to_a_kept_connection_that_the_replica_closes(serve, local):
    client = serve(replicas=1)
    requests = [("GET", b""), ("OPTIONS", b""), ("GET", b"a"), ("POST", b""), ("POST", b"b" * 9999)]

    for path, (method, body) in itertools.product(("/last", "/last?politely"), requests):
        replies = [client.get(path), *(client.request(method, path, content=body) for _ in "12")]

        assert [(r.status_code, r.content) for r in replies] == [(200, b""), *[(200, body)] * 2]

    local.terminate_replica("echo", 1)
    wait_until(lambda: not local.find("echo", "service").replica(1), timeout=20)  # None is in hand.


@pytest.mark.parametrize(
    ("method", "path", "times"),
    [("GET", "/hang_up", 2), ("GET", "/hang_up?for_good", 1), ("POST", "/hang_up", 1)],
)
def test_only_a_safe_request_is_repeated_once_and_to_the_same_replica(
    serve, tmp_path, method, path, times
):
    client = serve(load_balancing_policy="round_robin")
    assert {client.get("/").json()["id"] for _ in range(2)} == {"1", "2"}

    assert client.request(method, path).status_code == 502

    heard = (tmp_path / "events").read_text().splitlines()
    assert 1 <= len(heard) <= times  # A kept connection may have expired by now.
    assert len(set(heard)) == 1


def test_a_retired_replica_gets_no_new_request_and_finishes_its_stream(serve, local, tmp_path):
    client = serve(load_balancing_policy="round_robin")

    with client.stream("GET", "/held") as reply:
        lines = reply.iter_lines()
        retired = next(lines)
        local.terminate_replica("echo", int(retired))
        wait_until(lambda: local.find("echo", "service").ready_count == 2)
        assert retired not in {client.get("/").json()["id"] for _ in range(6)}
        assert local.find("echo", "service").replica(int(retired)).status == "SHUTTING_DOWN"
        (tmp_path / "release").touch()
        assert list(lines) == ["end"]

    wait_until(lambda: not local.find("echo", "service").replica(int(retired)))


def test_a_silent_stream_is_cut_at_the_stream_timeout(serve):
    with pytest.raises(httpx.RemoteProtocolError):
        serve(load_balancer={"stream_timeout_seconds": 0.5}).get("/held")


def test_with_no_replica_the_answer_is_503(serve):
    assert serve(replicas=0).get("/").status_code == 503


def test_websockets_and_tls(serve, tmp_path):
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    url = serve(verify=trust, tls={"keyfile": "pem", "certfile": "pem"}).base_url

    async def talk():
        async with (
            aiohttp.ClientSession() as session,
            session.ws_connect(
                f"{url}/socket", ssl=trust, protocols=["chat"], max_msg_size=0
            ) as peer,
        ):
            await peer.send_str("hello")
            await peer.send_bytes(bytes(5 << 20))
            heard = [await peer.receive_str(), len(await peer.receive_bytes())]
            await peer.send_str("bye")
            last = await peer.receive()
            return peer.protocol, heard, last.data, last.extra

    assert url.scheme == "https"
    assert asyncio.run(talk()) == ("chat", ["HELLO", 5 << 20], 4000, "as asked")


def metric(local, name, **labels):
    families = parser.text_string_to_metric_families(local.metrics(10))
    samples = [sample for family in families for sample in family.samples]
    chosen = [s for s in samples if s.name == name and labels.items() <= s.labels.items()]
    return sum(sample.value for sample in chosen)


def test_a_websocket_is_counted_by_how_it_ended(serve, local):
    url = serve().base_url

    async def talk(politely):
        async with aiohttp.ClientSession() as session:
            peer = await session.ws_connect(f"{url}/socket")
            await peer.send_str("hello")
            assert await peer.receive_str() == "HELLO"
            if politely:
                await peer.close()

    for politely in (True, False):
        asyncio.run(talk(politely))

    def ended():
        reasons = ("done", "client", "replica")
        return [metric(local, "skyserve_lb_streams_closed_total", reason=each) for each in reasons]

    wait_until(lambda: ended() == [1, 1, 0])


def test_too_large_a_head_is_refused_and_a_secret_in_a_path_stays_out_of_the_log(serve, local):
    client = serve(secrets={"KEY": "hunter2"})

    assert client.get("/a/hunter2?k=1").status_code == 200
    assert client.get("/", headers={"Authorization": "t" * 200_000}).status_code == 431

    assert "GET /a/[secret] 200" in "".join(
        local.logs(local.find("echo", "service"), "load_balancer")
    )


@pytest.mark.parametrize("secure", [False, True])
def test_clients_that_break_off_anywhere_leave_nothing_behind(serve, local, home, tmp_path, secure):
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    client = serve(
        verify=trust, **({"tls": {"keyfile": "pem", "certfile": "pem"}} if secure else {})
    )
    balancer, seeded = psutil.Process(launcher.describe(home).balancer_pid), random.Random(7)
    before = balancer.num_fds() + 1  # The event loop sets one aside at its first connection.
    start = b" HTTP/1.1\r\nHost: h\r\n"
    requests = [b"GET %b%b\r\n" % (path, start) for path in (b"/", b"/held", b"/hang_up?midway")]
    requests += [
        b"GET /download?mb=3%b\r\n" % start,
        b"PUT /upload%bContent-Length: 300000\r\n\r\n%b" % (start, bytes(300_000)),
        b"PUT /upload%bTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n" % start,
        b"GET /socket%bConnection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
        b"Sec-WebSocket-Key: %b==\r\n\r\n" % (start, b"A" * 22),
    ]

    for _ in range(200):
        data = b"".join(seeded.choices(requests, k=seeded.randint(1, 3)))
        whole, reset, shakes = (seeded.random() < odds for odds in (0.6, 0.5, 0.9))
        data = data if whole else data[: seeded.randrange(len(data))]
        peer = socket.create_connection(("127.0.0.1", client.base_url.port), 30)
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
        if secure and shakes:
            peer = trust.wrap_socket(peer, server_hostname="127.0.0.1")
        with peer, contextlib.suppress(OSError):
            peer.settimeout(0.01)
            peer.sendall(data)
            peer.recv(100)

    wait_until(lambda: balancer.num_fds() <= before, timeout=30)
    assert metric(local, "skyserve_lb_streams_open") == 0
    assert {client.get("/").json()["id"] for _ in range(4)} == {"1", "2"}  # Neither counts as busy.


def test_a_certificate_that_cannot_be_loaded_is_refused(serve, local, tmp_path):
    (tmp_path / "pem").write_text("not a certificate")

    with pytest.raises(SkyServeError, match="certfile must be a PEM certificate"):
        serve(tls={"keyfile": "pem", "certfile": "pem"})

    assert not local.status("service")
