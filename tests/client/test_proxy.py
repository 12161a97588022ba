"""The fault proxy does to a call what its rule says, as a plain client sees it."""

import concurrent.futures
import http.client
import http.server
import threading
import urllib.parse

import grpc
import pytest

from tests.support import proxy


@pytest.fixture
def over_http():
    read = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            read.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response_only(200)
            self.end_headers()

    def call():
        link = http.client.HTTPConnection(urllib.parse.urlsplit(front.address).netloc)
        try:
            link.request("POST", "/Call", b"body")
            with link.getresponse() as reply:
                return reply.status
        except ConnectionError:
            return "cut"
        finally:
            link.close()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        with proxy.before(f"http://127.0.0.1:{server.server_port}") as front:
            yield front, call, read
        server.shutdown()


@pytest.fixture
def over_grpc():
    read = []

    def call():
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(front.address.removeprefix("grpc://"), options) as channel:
            try:
                return int(channel.unary_unary("/Any/Call")(b"body"))
            except grpc.RpcError as error:
                return int(error.details()[-3:]) if "the proxy" in error.details() else "cut"

    answer = grpc.unary_unary_rpc_method_handler(lambda body, _: read.append(body) or b"200")
    handler = grpc.method_handlers_generic_handler("Any", {"Call": answer})
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(1), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with proxy.before(f"grpc://127.0.0.1:{port}") as front:
        yield front, call, read
    server.stop(0)


@pytest.mark.parametrize("transport", ["over_http", "over_grpc"])
def test_each_fault_gives_its_answer_and_delivers_what_it_says(request, transport):
    front, call, read = request.getfixturevalue(transport)
    front.inject(proxy.Drop(), "*Other")
    front.inject(proxy.Refuse(429, retry_after=3), "*Call", skip=1, times=2)
    for fault in (proxy.Drop(), proxy.LoseReply(), proxy.LoseReply(502), proxy.DeliverLate()):
        front.inject(fault)

    seen = [(call(), len(read)) for _ in range(7)]

    assert seen == [(200, 1), (429, 1), (429, 1), ("cut", 1), ("cut", 2), (502, 3), (504, 3)]
    front.deliver_delayed()
    assert read == [b"body"] * 4
    with front.down():
        assert call() == "cut"
    assert call() == 200
    assert (len(front.calls), len(front.delivered), len(front.faulted)) == (8, 5, 6)
