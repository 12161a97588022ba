"""A replica that speaks a little of OpenAI's API. It runs on its own, with the standard library.

Variables: LABEL names it. With API_KEY it wants that bearer token. TRACE names a file that records
each request but the probes. While the file `FLAGS/fail-<replica id>` exists it answers 500.
It answers 500 to the fraction FAILING of requests, and takes DELAY seconds over each.
A stream with `?until=NAME` lasts until `FLAGS/NAME` does.
After a request with `?last=1` it drops the next on that connection, as if it had just closed it.
"""

import base64
import hashlib
import json
import os
import random
import time
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

LABEL, KEY = os.environ.get("LABEL"), os.environ.get("API_KEY")
REPLICA = int(os.environ["SKYPILOT_SERVE_REPLICA_ID"])
FLAGS = Path(os.environ["FLAGS"])
FAILING, DELAY = (float(os.environ.get(name, "0")) for name in ("FAILING", "DELAY"))
USAGE = {"prompt_tokens": 11, "completion_tokens": 3, "total_tokens": 14}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    is_spent = False

    def do_GET(self):
        url, body = urllib.parse.urlsplit(self.path), self.body()
        query = dict(urllib.parse.parse_qsl(url.query))
        if url.path == "/health":
            return self.reply(200, "")
        if "TRACE" in os.environ:
            with open(os.environ["TRACE"], "a") as trace:
                trace.write(json.dumps([LABEL, url.path, dict(self.headers)]) + "\n")
        if KEY and self.headers["Authorization"] != f"Bearer {KEY}":
            return self.reply(403, "wrong backend key")
        time.sleep(DELAY)
        if (FLAGS / f"fail-{REPLICA}").exists() or random.random() < FAILING:
            return self.reply(500, "broken")
        if url.path == "/drop" or self.is_spent:
            self.close_connection = True
            return None
        self.is_spent = "last" in query
        if self.headers["Upgrade"]:
            return self.websocket()
        if url.path == "/stream":
            return self.stream("text/plain", self.lines(query.get("until")))
        if url.path == "/v1/chat/completions":
            return self.stream("text/event-stream", self.events())
        if url.path == "/v1/embeddings":
            vector = [0.5] * json.loads(body).get("dimensions", 2)
            data = [{"object": "embedding", "index": 0, "embedding": vector}]
            return self.reply(200, {"data": data, "usage": {"prompt_tokens": 7, "total_tokens": 7}})
        about = {"label": LABEL, "replica": REPLICA, "pid": os.getpid(), "path": self.path}
        headers = {name.lower(): value for name, value in self.headers.items()}
        return self.reply(200, about | {"headers": headers, "bytes": len(body)})

    do_POST = do_PATCH = do_GET

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        parts = []
        while size := int(self.rfile.readline(), 16):
            parts.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(parts)

    def lines(self, until):
        for _ in range(8):
            yield f"{LABEL}\n"
            time.sleep(0.02 if until else 0.1)
        while until and not (FLAGS / until).exists():
            time.sleep(0.05)
        yield "end\n"

    def events(self):
        for word in ("Hello", ', "prompt_tokens": 999,', " world"):
            choice = {"index": 0, "delta": {"content": word}}
            yield f"data: {json.dumps({'choices': [choice], 'usage': None})}\n\n"
        last = f"data: {json.dumps({'choices': [], 'usage': USAGE})}\n\n"
        middle = last.index("11") + 1  # A number may lie across two chunks.
        yield last[:middle]
        time.sleep(0.05)
        yield last[middle:]
        yield "data: [DONE]\n\n"

    def websocket(self):
        """Answer the handshake, and then return each byte."""
        proof = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        accept = base64.b64encode(hashlib.sha1(proof.encode()).digest()).decode()
        self.send_header("Sec-WebSocket-Accept", accept)
        self.end_headers()
        self.close_connection = True
        while data := self.rfile.read1():
            self.wfile.write(data)

    def stream(self, kind, chunks):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(f"{len(chunk):x}\r\n{chunk}\r\n".encode())
        self.wfile.write(b"0\r\n\r\n")

    def reply(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 128
    where = (os.environ.get("HOST", "127.0.0.1"), int(os.environ["SKYSERVE_PORT"]))
    ThreadingHTTPServer(where, Handler).serve_forever()
