"""Finding the payload and the end of a body, as its bytes arrive."""

import httptools

LAST_CHUNK = b"0\r\n\r\n"


class MalformedError(Exception):
    """A message that can't be passed on. Its text never quotes the message."""

    def __init__(self, text: str, status: int = 400) -> None:
        super().__init__(text)
        self.status = status


class Body:
    """A message's body. This base class is one that lasts until its connection closes."""

    done = False

    def take(self, data: bytes) -> tuple[bytes, bytes]:
        """Return the payload in `data`, and what follows the body's end."""
        return data, b""


class Sized(Body):
    """A body with a `Content-Length`."""

    def __init__(self, length: int) -> None:
        self._left, self.done = length, not length

    def take(self, data: bytes) -> tuple[bytes, bytes]:
        payload, rest = data[: self._left], data[self._left :]
        self._left -= len(payload)
        self.done = not self._left
        return payload, rest


class Chunked(Body):
    """A chunked body. Its extensions and trailers are dropped."""

    #: The most bytes of framing and trailers that may come between two pieces of payload.
    _OVERHEAD_LIMIT = 1 << 17

    def __init__(self) -> None:
        self._found = _Payload()
        self._overhead = 0
        self._parser = httptools.HttpRequestParser(self._found)
        self._parser.set_dangerous_leniencies(lenient_spaces_after_chunk_size=True)
        self._parser.feed_data(b"PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n")

    def take(self, data: bytes) -> tuple[bytes, bytes]:
        found, start = self._found, 0
        try:
            while start < len(data) and not found.complete:
                end = _possible_end(data, start)
                self._parser.feed_data(data[start:end])
                start = end
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            raise MalformedError("A chunk of the body is malformed.") from None
        payload, self.done = b"".join(found.pieces), found.complete
        found.pieces.clear()
        self._overhead = 0 if payload else self._overhead + start
        if self._overhead > self._OVERHEAD_LIMIT:
            raise MalformedError("The body's trailers are too large.")
        return payload, data[start:]


class _Payload:
    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.on_body = self.pieces.append
        self.complete = False

    def on_message_complete(self) -> None:
        self.complete = True


def _possible_end(data: bytes, start: int) -> int:
    """Return the end of the next empty line. Only there can a chunked body end."""
    if not start and data.startswith((b"\n", b"\r\n")):
        return data.index(b"\n") + 1
    found = data.find(b"\n\r\n", max(0, start - 1))
    return found + 3 if found >= 0 else len(data)


def chunk(payload: bytes, last: bool) -> bytes:
    framed = b"%x\r\n%b\r\n" % (len(payload), payload) if payload else b""
    return framed + LAST_CHUNK if last else framed
