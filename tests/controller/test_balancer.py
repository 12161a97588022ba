"""The load balancer, over real sockets."""

import asyncio
import hashlib
import shlex
import ssl
import sys
from pathlib import Path

import aiohttp
import httpx
import psutil
import pytest
import trustme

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
def test_a_request_that_was_sent_is_never_sent_again(serve, tmp_path, method):
    client = serve()

    assert client.request(method, "/hang_up").status_code == 502
    assert len((tmp_path / "events").read_text().splitlines()) == 1
    with pytest.raises(httpx.RemoteProtocolError):
        client.request(method, "/hang_up?midway")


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


def test_a_certificate_that_cannot_be_loaded_is_refused(serve, local, tmp_path):
    (tmp_path / "pem").write_text("not a certificate")

    with pytest.raises(SkyServeError, match="certfile must be a PEM certificate"):
        serve(tls={"keyfile": "pem", "certfile": "pem"})

    assert not local.status("service")
