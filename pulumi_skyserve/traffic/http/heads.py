"""Reading the head of a request or a reply, and writing the one that is passed on.

A field that is passed on keeps its place, its case and its bytes.
"""

import dataclasses
import http
import re
import urllib.parse

import httptools

from pulumi_skyserve.traffic.http import bodies
from pulumi_skyserve.traffic.http.bodies import MalformedError

#: The most that a request's or a reply's first line and headers may take together.
LIMIT_BYTES = 128 << 10
CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"

_END = re.compile(rb"\n\r?\n")
_REQUEST_LINE = re.compile(rb"([A-Z_-]+) +(\S+) +HTTP/(\d\.\d) *\r?\n")
_STATUS_LINE = re.compile(rb"HTTP/1\.(\d) +([1-9]\d\d)(?: ([^\r\n]*))?\r?\n")
_ABSOLUTE = re.compile(rb"https?://([^/?#@]+)(?=[/?]|\Z)/?(.*)", re.IGNORECASE)
_HOST = re.compile(rb"[^\s/]+")
_CONTROL = re.compile(rb"[\0-\x1f\x7f]")
_HOP_BY_HOP = frozenset(
    (b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization", b"te")
) | {b"proxy-connection", b"trailer", b"transfer-encoding", b"upgrade", b"expect"}
#: A replica may trust these headers, so a client's are dropped. WSGI servers read `_` as `-`.
_FORWARDING = frozenset(
    b"x%bforwarded%b%b" % (first, second, name)
    for first in (b"-", b"_")
    for second in (b"-", b"_")
    for name in (b"for", b"proto")
) | {b"forwarded"}
_NOT_FROM_CLIENTS = _HOP_BY_HOP | _FORWARDING
#: We read these headers, so a `Connection` header can't have them dropped.
_ESSENTIAL = frozenset((b"host", b"content-length"))
_READ = _HOP_BY_HOP | _ESSENTIAL
_UPGRADE = b"Connection: upgrade\r\nUpgrade: websocket\r\n"
_CHUNKED = b"Transfer-Encoding: chunked\r\n"


@dataclasses.dataclass(slots=True)
class Request:
    method: str
    #: The path for the log. It leaves out the query, which may hold a key.
    path: bytes
    #: The request line and headers that the replica is sent.
    head: bytes
    body: bodies.Body
    chunked: bool = False
    #: True for an HTTP/1.1 client, which can take a chunked reply.
    http11: bool = True
    keep_alive: bool = False
    websocket: bool = False
    expects_continue: bool = False
    #: True if the request changes nothing and has no body, so it can be sent a second time.
    repeatable: bool = False


@dataclasses.dataclass(slots=True)
class Reply:
    status: int
    #: The status line and the fields that are passed on.
    lines: bytes
    body: bodies.Body
    #: True if the body's length is not known in advance.
    streamed: bool
    #: True if the replica's connection can take another request.
    keep_alive: bool

    def head(self, chunked: bool, keep_alive: bool) -> bytes:
        if self.status == 101:
            return self.lines + _UPGRADE + b"\r\n"
        connection = b"keep-alive" if keep_alive else b"close"
        return b"%b%bConnection: %b\r\n\r\n" % (
            self.lines,
            _CHUNKED if chunked else b"",
            connection,
        )


def end(data: bytes, searched: int = 0) -> int:
    """Return where the head ends, or 0 if it is unfinished. `searched` bytes are skipped."""
    if match := _END.search(data, max(0, searched - 2), LIMIT_BYTES):
        return match.end()
    if len(data) >= LIMIT_BYTES:
        raise MalformedError(f"The headers are larger than {LIMIT_BYTES >> 10} KiB.", 431)
    return 0


def request(head: bytes, forwarding: bytes) -> Request:
    """Parse a request's head. `forwarding` has the headers that say who the client is."""
    line = _REQUEST_LINE.match(head)
    if not line or _CONTROL.search(line[2]):
        raise MalformedError("The request's first line is malformed.")
    method, target, version = line.groups()
    if not version.startswith(b"1."):
        raise MalformedError("Only HTTP/1 is spoken here.", 505)
    if method in (b"CONNECT", b"TRACE"):
        raise MalformedError("That method is not passed on.", 405)
    http11 = version != b"1.0"
    fields = _Fields(head[line.end() :], _NOT_FROM_CLIENTS, lenient=False)
    read, host = fields.read, fields.read.get(b"host")
    if (http11 and host is None) or (host is not None and not _HOST.fullmatch(host)):
        raise MalformedError("A request needs one valid Host header.")
    added = forwarding
    if not target.startswith(b"/"):
        if not (absolute := _ABSOLUTE.fullmatch(target)):
            raise MalformedError("A request's target must be a path or a URL.")
        target, added = b"/" + absolute[2], b"Host: %b\r\n%b" % (absolute[1], added)
        fields.drop({b"host"})
    elif host is None:
        added = b"Host: localhost\r\n" + added
    if chunked := fields.chunked():
        if not http11:
            raise MalformedError("HTTP/1.0 has no chunked bodies.")
        added += _CHUNKED
    if websocket := read.get(b"upgrade", b"").lower() == b"websocket":
        added += _UPGRADE
    body = bodies.Chunked() if chunked else _sized(read.get(b"content-length", b""))
    return Request(
        method.decode(),
        target.partition(b"?")[0],
        b"%b %b HTTP/1.1\r\n%b%b\r\n" % (method, target, b"".join(fields.lines), added),
        body,
        chunked,
        http11,
        fields.keep_alive(http11),
        websocket,
        http11 and read.get(b"expect", b"").lower() == b"100-continue",
        body.done and method in (b"GET", b"HEAD", b"OPTIONS"),
    )


def reply(head: bytes, method: str) -> Reply:
    """Parse the head of a reply to a request of this `method`."""
    line = _STATUS_LINE.match(head)
    if not line:
        raise MalformedError("The reply's first line is malformed.")
    status, fields = int(line[2]), _Fields(head[line.end() :], _HOP_BY_HOP, lenient=True)
    length, keep_alive = fields.read.get(b"content-length"), fields.keep_alive(line[1] != b"0")
    body, streamed = bodies.Body(), False
    if status < 200 or status in (204, 304) or method == "HEAD":
        body = bodies.Sized(0)
    elif fields.chunked():
        body, streamed = bodies.Chunked(), True
    elif length is not None:
        body = _sized(length)
    else:
        streamed, keep_alive = True, False
    lines = b"HTTP/1.1 %b %b\r\n%b" % (line[2], line[3] or b"", b"".join(fields.lines))
    return Reply(status, lines, body, streamed, keep_alive)


def own_reply(status: int, text: str, keep_alive: bool, method: str = "") -> bytes:
    body = text.encode() + b"\n"
    lines = (
        f"HTTP/1.1 {status} {http.HTTPStatus(status).phrase}\r\n"
        f"Content-Type: text/plain; charset=utf-8\r\nContent-Length: {len(body)}\r\n"
        f"Connection: {'keep-alive' if keep_alive else 'close'}\r\n\r\n"
    )
    return lines.encode() + (b"" if method == "HEAD" else body)


def printable(path: bytes) -> str:
    return path.decode() if path.isascii() else urllib.parse.quote(path, safe="/%")


def _sized(length: bytes) -> bodies.Sized:
    return bodies.Sized(int(length.lstrip(b"0") or 0))  # Python refuses a very long number.


class _Fields:
    """A head's fields. The parser refuses what two servers might read in two ways."""

    __slots__ = ("_options", "_unwanted", "lines", "read")

    def __init__(self, text: bytes, unwanted: frozenset[bytes], lenient: bool) -> None:
        #: The header lines to pass on.
        self.lines: list[bytes] = []
        #: The values that we act on, by name in lower case. Repeats are joined, as in a list.
        self.read: dict[bytes, bytes] = {}
        self._unwanted = unwanted
        parser = httptools.HttpResponseParser(self)
        parser.set_dangerous_leniencies(lenient_headers=lenient, lenient_optional_cr_before_lf=True)
        try:
            parser.feed_data(b"HTTP/1.1 200 OK\r\n" + text)
        except httptools.HttpParserError:
            raise MalformedError("A header is malformed, or contradicts another.") from None
        self._options: set[bytes] = set()
        if connection := self.read.get(b"connection"):
            self._options = {word.strip() for word in connection.lower().split(b",")}
            if named := self._options - _READ - {b"close"}:
                self.drop(named)

    def on_header(self, name: bytes | None, value: bytes | None) -> None:
        name, value = name or b"", (value or b"").rstrip(b" \t")
        lower = name.lower()
        if lower in _READ:
            earlier = self.read.get(lower)
            self.read[lower] = value if earlier is None else b"%b, %b" % (earlier, value)
        if lower not in self._unwanted:
            self.lines.append(b"%b: %b\r\n" % (name, value))

    def drop(self, names: set[bytes]) -> None:
        self.lines = [line for line in self.lines if line.partition(b":")[0].lower() not in names]

    def keep_alive(self, by_default: bool) -> bool:
        return b"close" not in self._options and (by_default or b"keep-alive" in self._options)

    def chunked(self) -> bool:
        coding = self.read.get(b"transfer-encoding")
        if coding is None:
            return False
        if coding.lower() != b"chunked":
            raise MalformedError("The only transfer coding known here is chunked.", 501)
        if b"content-length" in self.read:
            raise MalformedError("A body has a length or is chunked, but not both.")
        return True
