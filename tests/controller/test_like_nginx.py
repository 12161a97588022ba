"""The same odd requests and replies, through the load balancer and through nginx."""

import contextlib
import dataclasses
import http.client
import json
import shlex
import socket
import sys
import types
from pathlib import Path

import pytest

from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.home import Home
from tests.support import nginx
from tests.support.engine import Engine

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("nginx")]

#: nginx as its manual sets it up for streams and WebSockets, with our limits.
SETTINGS = """
    map $http_upgrade $socket { default ""; ~*^websocket$ websocket; }
    map $socket $hop { "" ""; default upgrade; }
    map $http_host $named { "" localhost; default $http_host; }
    underscores_in_headers on; large_client_header_buffers 2 128k; client_max_body_size 0;
"""
ACTION = """
    proxy_pass %s; proxy_http_version 1.1; proxy_redirect off; proxy_ignore_client_abort on;
    proxy_buffering off; proxy_request_buffering off;
    proxy_buffer_size 128k; proxy_buffers 4 128k; proxy_busy_buffers_size 128k;
    proxy_set_header Host $named; proxy_set_header Upgrade $socket;
    proxy_set_header Connection $hop;
    proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Forwarded-Proto $scheme;
"""
#: A proxy signs its own replies, and frames each message as it likes.
OWN = {"server", "date", "connection", "keep-alive", "transfer-encoding"}
OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = b"Transfer-Encoding: chunked\r\n"
STREAM = OK + CHUNKED + b"\r\n1\r\na\r\n|1\r\nb\r\n|0\r\n\r\n"
HANDSHAKE = b"Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: a2V5\r\n"


@dataclasses.dataclass
class Case:
    request: bytes
    #: That of each reply. It keeps the two from agreeing only by both being broken.
    statuses: tuple
    half_close: bool = False


def ask(fields=b"", line=b"GET / HTTP/1.1", body=b"", status=200, host=b"Host: h\r\n", **options):
    return Case(line + b"\r\n" + host + fields + b"\r\n" + body, (status,), **options)


def answer(reply, status=200, fields=b"", method=b"GET", version=b"1.1", **options):
    line = b"%b /reply/%b HTTP/%b" % (method, reply.hex().encode(), version)
    return ask(fields, line, status=status, **options)


def post(fields, body, status=200, version=b"1.1"):
    return ask(fields, b"POST / HTTP/" + version, body, status)


def pipelined(*cases):
    return Case(b"".join(c.request for c in cases), tuple(s for c in cases for s in c.statuses))


CASES = {
    "a name in two cases": ask(b"X-A: 1\r\nx-a: 2\r\nX-A: 3\r\n"),
    "Latin-1 in a header": ask(b"X-Name: caf\xe9 \xff\r\n"),
    "an empty header, and a padded one": ask(b"X-Empty:\r\nX-Padded:   a  b   \r\n"),
    "an underscore": ask(b"X_A: 1\r\n"),
    "a 9 kB token": ask(b"Authorization: Bearer " + b"t" * 9000 + b"\r\n"),
    "a 100 kB token": ask(b"Authorization: Bearer " + b"t" * 100_000 + b"\r\n"),
    "500 headers": ask(b"".join(b"X-%d: v\r\n" % n for n in range(500))),
    "a long path": ask(line=b"GET /" + b"p" * 70_000 + b" HTTP/1.1"),
    "forged forwarding": ask(b"X-Forwarded-For: 192.0.2.1\r\nx-forwarded-proto: https\r\n"),
    "an odd path": ask(line=b'GET //a/./b/%2F%20{}|"x?q=%zz&a=[1]? HTTP/1.1'),
    "UTF-8 in a path": ask(line="GET /é?ü HTTP/1.1".encode()),
    "a URL as the target": ask(line=b"GET http://h/a?b HTTP/1.1"),
    "an unknown method": ask(line=b"FROBNICATE / HTTP/1.1"),
    "OPTIONS": ask(line=b"OPTIONS / HTTP/1.1"),
    "OPTIONS *": ask(line=b"OPTIONS * HTTP/1.1", status=400),
    "TRACE": ask(line=b"TRACE / HTTP/1.1", status=405),
    "a method in lower case": ask(line=b"get / HTTP/1.1", status=400),
    "a space in the path": ask(line=b"GET /a b HTTP/1.1", status=400),
    "HTTP/2's version": ask(line=b"GET / HTTP/2.0", status=505),
    "no Host": ask(host=b"", status=400),
    "two Hosts": ask(b"Host: other\r\n", status=400),
    "HTTP/1.0 with no Host": ask(line=b"GET / HTTP/1.0", host=b""),
    "bare line feeds": Case(b"GET / HTTP/1.1\nHost: h\nX-A: 1\n\n", (200,)),
    "blank lines first": Case(b"\r\n\r\n" + ask().request, (200,)),
    "a folded header": ask(b"X-A: 1\r\n 2\r\n", status=400),
    "a space before the colon": ask(b"X-A : 1\r\n", status=400),
    "a NUL in a header": ask(b"X-A: 1\x002\r\n", status=400),
    "a carriage return in a header": ask(b"X-A: 1\rX-B: 2\r\n", status=400),
    "a GET with a body": ask(b"Content-Length: 2\r\n", body=b"hi"),
    "a POST with no length": post(b"", b""),
    "a chunked body": post(CHUNKED, b"2;x=y\r\nhi\r\n3\r\n\n\r\n\r\n0\r\nX-Sum: 1\r\n\r\n"),
    "a bad chunk": post(CHUNKED, b"zz\r\nhi\r\n0\r\n\r\n", 400),
    "a length and chunks": post(b"Content-Length: 5\r\n" + CHUNKED, b"0\r\n\r\n", 400),
    "two lengths": post(b"Content-Length: 1\r\nContent-Length: 2\r\n", b"hi", 400),
    "a negative length": post(b"Content-Length: -1\r\n", b"", 400),
    "an unknown coding": post(b"Transfer-Encoding: gzip\r\n", b"", 501),
    "chunks in HTTP/1.0": post(CHUNKED, b"0\r\n\r\n", 400, b"1.0"),
    "Expect": post(b"Expect: 100-continue\r\nContent-Length: 2\r\n", b"hi"),
    "an offer of h2c": post(b"Connection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 2\r\n", b"hi"),
    "pipelining": pipelined(
        post(CHUNKED, b"1\r\na\r\n0\r\n\r\n"), post(b"Content-Length: 1\r\n", b"b"), ask()
    ),
    "Connection: close": ask(b"Connection: close\r\n"),
    "HTTP/1.0 with keep-alive": ask(b"Connection: keep-alive\r\n", b"GET / HTTP/1.0"),
    "HTTP/1.0 with keep-alive and a stream": answer(
        STREAM, fields=b"Connection: keep-alive\r\n", version=b"1.0"
    ),
    "a client that half-closes": ask(half_close=True),
    "one that half-closes before a stream": answer(b"|" + STREAM, half_close=True),
    "a reply with no type": answer(OK + b"Content-Length: 2\r\n\r\nhi"),
    "odd headers in a reply": answer(
        OK + b"X-A: 1\r\nx-a: \xe9\r\nX-B:\r\nContent-Length: 0\r\n\r\n"
    ),
    "a large header in a reply": answer(OK + b"X-A: %b\r\n\r\n" % (b"a" * 30_000)),
    "a reply that ends by closing": answer(b"HTTP/1.0 200 OK\r\n\r\na|b"),
    "a reply with bare line feeds": answer(b"HTTP/1.1 200 OK\nContent-Length: 2\n\nhi"),
    "a head in pieces": answer(b"HTTP/1|.1 200 OK\r|\nContent-Length: 2\r\n\r|\nh|i"),
    "an odd status": answer(b"HTTP/1.1 799 Caf\xe9\r\nContent-Length: 0\r\n\r\n", 799),
    "no reason": answer(b"HTTP/1.1 200\r\nContent-Length: 0\r\n\r\n"),
    "a stream": answer(STREAM),
    "trailers": answer(OK + CHUNKED + b"\r\n1;x\r\na\r\n0\r\nX-Sum: 1\r\n\r\n"),
    "HEAD": answer(OK + b"Content-Length: 9\r\n\r\n", method=b"HEAD"),
    "HEAD of a stream": answer(OK + CHUNKED + b"\r\n", method=b"HEAD"),
    "204": answer(b"HTTP/1.1 204 No Content\r\n\r\n", 204),
    "304 with a length": answer(b"HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n", 304),
    "compression": answer(OK + b"Content-Encoding: gzip\r\nContent-Length: 2\r\n\r\n\x1f\x8b"),
    "more than the length": answer(OK + b"Content-Length: 1\r\n\r\nabc"),
    "less than the length": answer(OK + b"Content-Length: 9\r\n\r\n|abc"),
    "a stream that breaks off": answer(OK + CHUNKED + b"\r\n|1\r\na\r\n"),
    "a bad chunk in a reply": answer(OK + CHUNKED + b"\r\n|1\r\na\r\n|zz\r\n"),
    "no reply": answer(b"", 502),
    "half a head": answer(OK + b"Content-", 502),
    "a WebSocket with a cookie": answer(
        b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: upgrade\r\n"
        b"Set-Cookie: a=1\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\r\n",
        101,
        HANDSHAKE,
    ),
    "a WebSocket's own headers": ask(HANDSHAKE + b"Sec-WebSocket-Extensions: x\r\nCookie: a\r\n"),
    "a WebSocket that is redirected": answer(
        b"HTTP/1.1 307 Moved\r\nLocation: /there\r\nContent-Length: 0\r\n\r\n", 307, HANDSHAKE
    ),
    "a WebSocket that is refused": answer(
        b"HTTP/1.1 401 No\r\nWWW-Authenticate: Bearer\r\nContent-Length: 3\r\n\r\nwho",
        401,
        HANDSHAKE,
    ),
}


@pytest.fixture(scope="module")
def ports(tmp_path_factory):
    """Those of the load balancer and of nginx, in front of one replica."""
    folder = tmp_path_factory.mktemp("proxies").resolve()
    run = shlex.join(["exec", sys.executable, str(Path(__file__).with_name("mirror.py"))])
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as cleanup:
        patch.setenv("SKYSERVE_HOME", str(folder / "home"))
        cleanup.callback(launcher.stop, Home.current(), stop_replicas=True)
        made = Engine().up(name="mirror", run=run, ports=80, settle_seconds=0)
        proxy = nginx.running(folder, ACTION % made["replica_info"][0]["endpoint"], SETTINGS)
        yield int(made["endpoint"].rpartition(":")[2]), cleanup.enter_context(proxy)
        assert "Traceback" not in Home.current().log.read_text()


def in_order(fields, ignored):
    """Only the order of fields with one name has a meaning."""
    kept = [(name, value) for name, value in fields if name.lower() not in ignored]
    return sorted(kept, key=lambda field: field[0].lower())


def read_reply(stream, method):
    unclosable = types.SimpleNamespace(
        **{name: getattr(stream, name) for name in ("read", "readline", "flush")}, close=list
    )
    reply = http.client.HTTPResponse(
        types.SimpleNamespace(makefile=lambda _: unclosable), method=method
    )
    reply.begin()
    try:
        body, whole = reply.read(), True
    except http.client.IncompleteRead as error:
        body, whole = error.partial, False
    if reply.status in (400, 405, 501, 502, 505):  # The proxy's own page.
        return {"status": reply.status}
    fields = in_order(reply.getheaders(), OWN)
    if body.startswith(b'{"line"'):
        body, fields = json.loads(body), None
        body["fields"] = in_order(body["fields"], {"transfer-encoding", "content-length"})
    return {"status": reply.status, "reason": reply.reason, "fields": fields, "body": (body, whole)}


def converse(port, case):
    """What a client sees: each reply, and whether the connection can then be used again."""
    with socket.create_connection(("127.0.0.1", port), 20) as peer, peer.makefile("rb") as stream:
        peer.sendall(case.request)
        if case.half_close:
            peer.shutdown(socket.SHUT_WR)
        method = "HEAD" if case.request.startswith(b"HEAD") else "GET"
        replies = [read_reply(stream, method) for _ in case.statuses]
        try:
            peer.sendall(ask().request)
            return replies, stream.readline()
        except OSError as error:
            assert not isinstance(error, TimeoutError)
            return replies, b""


@pytest.mark.parametrize("name", CASES)
def test_both_do_the_same(ports, name):
    ours, theirs = (converse(port, CASES[name]) for port in ports)

    assert ours == theirs
    assert tuple(reply["status"] for reply in ours[0]) == CASES[name].statuses


#: Where we differ on purpose: each case, and the status that nginx gives instead.
DIFFERENCES = {
    "a control character in a header": (ask(b"X-A: \x01\r\n", status=400), 200),
    "a bracket in a header's name": (ask(b"X(A): 1\r\n", status=400), 200),
    "headers past the limit": (ask(b"X-A: " + b"a" * 140_000 + b"\r\n", status=431), 400),
}


@pytest.mark.parametrize("name", DIFFERENCES)
def test_where_they_differ(ports, name):
    case, instead = DIFFERENCES[name]

    statuses = [converse(port, case)[0][0]["status"] for port in ports]

    assert statuses == [*case.statuses, instead]


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (b"not HTTP\r\n\r\n", 502),
        (OK + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", 502),
        (b"HTTP/1.1 103 Hints\r\n\r\n|" + STREAM, 200),
    ],
)
def test_a_reply_that_nginx_treats_by_its_version(ports, reply, status):
    (seen,), _ = converse(ports[0], answer(reply))

    assert seen["status"] == status
