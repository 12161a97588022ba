"""A proxy on loopback that puts faults between a client and an API server or a skylet.

with proxy.before(lab.address("http")) as front:
    front.inject(proxy.Refuse(503, retry_after=1), "/serve/up", times=2)
    ...  # Use front.address as the controller.
    assert front.delivered.count("/serve/up") == 1

A call's path is its URL's path over HTTP, and its method's name, such as `AddJob`, over gRPC.
"""

import concurrent.futures
import contextlib
import dataclasses
import fnmatch
import functools
import http.client
import http.server
import socket
import threading
import urllib.parse

import grpc

LOOPBACK = "127.0.0.1"


@dataclasses.dataclass(frozen=True)
class Refuse:
    """Answer with this status, and deliver nothing. Over gRPC, all but 401 are UNAVAILABLE."""

    status: int = 503
    retry_after: object = None


@dataclasses.dataclass(frozen=True)
class Drop:
    """Cut the link, and deliver nothing. Over gRPC, other calls in flight are cut too."""


@dataclasses.dataclass(frozen=True)
class LoseReply:
    """Deliver the call. Then cut the link, or answer with `status` if there is one."""

    status: int | None = None


@dataclasses.dataclass(frozen=True)
class DeliverLate:
    """Answer 504 or DEADLINE_EXCEEDED now. Deliver after `seconds`, or at `deliver_held()`."""

    seconds: float | None = None


@dataclasses.dataclass
class _Rule:
    fault: object
    path: str
    skip: int
    times: float


def before(address):
    """A running proxy for an http:// or grpc:// address on loopback. Close it, or use `with`."""
    url = urllib.parse.urlsplit(address)
    assert url.hostname == LOOPBACK, f"{address} is not on loopback"
    return {"http": _HttpProxy, "grpc": _GrpcProxy}[url.scheme](url)


class _Proxy(contextlib.AbstractContextManager):
    def __init__(self, url, inner_port):
        #: The path of every call that came, of each that was passed on, and of each with a fault.
        self.calls, self.delivered, self.faulted = [], [], []
        self._rules, self._held = [], []
        self._lock = threading.Lock()
        self._relay = _Relay(inner_port)
        self.address = url._replace(netloc=f"{LOOPBACK}:{self._relay.port}").geturl()

    def inject(self, fault, path="*", *, skip=0, times=1):
        """Of the coming calls that match the glob `path`, let `skip` by, then fail `times`.

        `times` may be `math.inf`. A call goes to the oldest rule that matches and is not used up.
        """
        with self._lock:
            self._rules.append(_Rule(fault, path, skip, times))

    def clear(self):
        """Drop every rule. Calls that are delayed stay delayed."""
        with self._lock:
            self._rules.clear()

    def deliver_delayed(self):
        """Deliver the calls that `DeliverLate` delayed, and return once the server has answered."""
        while self._held:
            timer = self._held.pop(0)
            timer.cancel()
            timer.function()

    @contextlib.contextmanager
    def down(self):
        """Cut every link, and refuse new ones for a while."""
        self._relay.close()
        try:
            yield
        finally:
            self._relay.open()

    def close(self):
        for timer in self._held:
            timer.cancel()
        self._relay.close()

    def __exit__(self, *_):
        self.close()

    def _interfere(self, path, deliver):
        """Return the call's fault, if any, with its part towards the server carried out."""
        fault = self._fault_for(path)
        if isinstance(fault, LoseReply):
            deliver()
        elif isinstance(fault, DeliverLate):
            timer = threading.Timer(fault.seconds, functools.cache(deliver))
            timer.daemon = True
            self._held.append(timer)
            timer.start()
        return fault

    def _fault_for(self, path):
        with self._lock:
            self.calls.append(path)
            for rule in self._rules:
                if not rule.times or not fnmatch.fnmatchcase(path, rule.path):
                    continue
                if rule.skip:
                    rule.skip -= 1
                    return None
                rule.times -= 1
                self.faulted.append(path)
                return rule.fault
            return None


class _HttpProxy(_Proxy):
    def __init__(self, url):
        self._target_port = url.port
        self._server = http.server.ThreadingHTTPServer((LOOPBACK, 0), _HttpHandler)
        self._server.answer = self._answer
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        super().__init__(url, self._server.server_port)

    def close(self):
        super().close()
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, call):
        """Each connection carries one call, so to return without an answer cuts the link."""
        path = urllib.parse.urlsplit(call.path).path
        body = call.rfile.read(int(call.headers.get("Content-Length", 0)))

        @contextlib.contextmanager
        def forward():
            link = http.client.HTTPConnection(LOOPBACK, self._target_port)
            with contextlib.closing(link):
                link.request(call.command, call.path, body, dict(call.headers))
                self.delivered.append(path)
                with link.getresponse() as reply:
                    yield reply

        def deliver():
            with forward() as reply:
                reply.read()

        match self._interfere(path, deliver):
            case None:
                with forward() as reply:
                    call.begin(reply.status, reply.getheaders())
                    for block in iter(reply.read1, b""):
                        call.wfile.write(block)
            case Refuse(status, retry_after) if retry_after is not None:
                call.begin(status, [("Retry-After", str(retry_after))])
            case Refuse(status) | LoseReply(status) if status:
                call.begin(status)
            case DeliverLate():
                call.begin(504)


class _HttpHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        with contextlib.suppress(OSError, http.client.HTTPException):  # Either side may leave.
            self.server.answer(self)

    do_POST = do_GET

    def begin(self, status, headers=()):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("connection", "transfer-encoding"):
                self.send_header(name, value)
        self.end_headers()


class _GrpcProxy(_Proxy, grpc.GenericRpcHandler):
    def __init__(self, url):
        options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
        self._channel = grpc.insecure_channel(url.netloc, options)
        self._server = grpc.server(concurrent.futures.ThreadPoolExecutor(32), [self])
        port = self._server.add_insecure_port(f"{LOOPBACK}:0")
        self._server.start()
        super().__init__(url, port)

    def close(self):
        super().close()
        self._server.stop(0).wait()
        self._channel.close()

    def service(self, handler_call_details):
        """On the wire, a single reply is a stream of one."""
        answer = functools.partial(self._answer, handler_call_details.method)
        return grpc.unary_stream_rpc_method_handler(answer)

    def _answer(self, method, request, context):
        path = method.rpartition("/")[2]

        def forward():
            self.delivered.append(path)
            return self._channel.unary_stream(method)(request)

        def deliver():
            with contextlib.suppress(grpc.RpcError):
                list(forward())

        match self._interfere(path, deliver):
            case None:
                replies = forward()
                context.add_callback(replies.cancel)
                try:
                    yield from replies
                except grpc.RpcError as error:
                    context.abort(error.code(), error.details())
            case Refuse(401):
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "the proxy answered 401")
            case Refuse(status) | LoseReply(status) if status:
                context.abort(grpc.StatusCode.UNAVAILABLE, f"the proxy answered {status}")
            case DeliverLate():
                context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, "the proxy answered 504")
            case _:
                self._relay.cut()


class _Relay:
    """Copies bytes between clients and a port, over links that can be cut."""

    def __init__(self, target_port):
        self._target_port, self._links, self.port = target_port, set(), 0
        self.open()

    def open(self):
        self._listener = socket.create_server((LOOPBACK, self.port))
        self.port = self._listener.getsockname()[1]
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()

    def cut(self):
        for link in list(self._links):
            _shut(link)

    def close(self):
        _shut(self._listener)
        self._listener.close()
        self._accepting.join(5)
        self.cut()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection((LOOPBACK, self._target_port))
                for source, sink in ((near, far), (far, near)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._links.add(source)
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with source, contextlib.suppress(OSError):
            while block := source.recv(1 << 16):
                sink.sendall(block)
        _shut(sink)
        self._links.discard(source)


def _shut(link):
    with contextlib.suppress(OSError):
        link.shutdown(socket.SHUT_RDWR)
