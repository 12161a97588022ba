"""A replica for tests. It runs on its own, with the standard library alone.

Variables: LABEL names the version. BOOT delays the start. BEHAVIOUR is "crash", "unready" or
"relapse". TRACE names a file that records every request that is not to /health or /check. ANSWER,
COLOUR and DELAY shape the reply to /check, which is a 500 while the file FAILS_IF exists. The
stream at /events ends in STREAM_ERROR. ECHO prints each request but the probes.
"""

import json
import os
import sys
import time
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ENV = os.environ
BEHAVIOUR = ENV.get("BEHAVIOUR", "")
probes = 0


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urllib.parse.urlsplit(self.path)
        query = dict(urllib.parse.parse_qsl(url.query))
        if url.path == "/health":
            return self.health()
        self.echo()
        if url.path == "/check" and os.path.exists(ENV.get("FAILS_IF", "")):
            return self.reply(500, "broken")
        if url.path == "/check":
            time.sleep(float(ENV.get("DELAY", "0")))
            answer = {"verdict": ENV.get("ANSWER", "good"), "colour": ENV.get("COLOUR", "red")}
            return self.reply(200, answer | {"at": time.time()})
        if url.path == "/events":
            return self.events()
        if "TRACE" in ENV:
            with open(ENV["TRACE"], "a") as trace:
                trace.write(ENV.get("LABEL", "") + "\n")
        if url.path == "/stream":
            return self.stream(int(query.get("chunks", 5)), float(query.get("pause", 0.1)))
        if url.path == "/env":
            return self.reply(200, ENV.get(query["name"]))
        if url.path == "/file":
            return self.reply(200, Path(query["path"]).expanduser().read_text())
        if url.path == "/hold":
            block = b"x" * (int(query["mb"]) << 20)
            time.sleep(float(query["seconds"]))
            return self.reply(200, len(block))
        if url.path == "/missing":
            return self.reply(404, "missing")
        replica = int(ENV["SKYPILOT_SERVE_REPLICA_ID"])
        return self.reply(200, {"label": ENV.get("LABEL"), "pid": os.getpid(), "replica": replica})

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.echo(body)
        allowed = self.headers.get("Authorization") == ENV.get("AUTHORIZATION")
        self.reply(200 if allowed else 401, json.loads(body or "null"))

    def echo(self, body=b""):
        if "ECHO" in ENV:
            values = [*urllib.parse.parse_qs(self.path.partition("?")[2]).values()]
            print("asked", self.path, values, self.headers.items(), body.decode(), flush=True)

    def health(self):
        global probes  # noqa: PLW0603
        probes += 1
        sick = BEHAVIOUR == "unready" or (BEHAVIOUR == "relapse" and probes > 1)
        self.reply(500 if sick else 200, "")

    def stream(self, chunks, pause):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for line in [f"{ENV.get('LABEL')}\n"] * chunks + ["end\n", ""]:
            self.wfile.write(f"{len(line):x}\r\n{line}\r\n".encode())
            time.sleep(pause if line not in ("end\n", "") else 0)

    def events(self):
        last = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
        if "STREAM_ERROR" in ENV:
            last = {"error": {"message": ENV["STREAM_ERROR"]}}
        first = {"choices": [{"index": 0, "delta": {"content": "good"}}]}
        events = [json.dumps(first), json.dumps(last), "[DONE]"]
        body = "".join(f"data: {event}\n\n" for event in events).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_with(body)

    def reply(self, status, value):
        self.send_response(status)
        self.end_with(json.dumps(value).encode())

    def end_with(self, body):
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    print("starting", ENV.get("LABEL", ""), flush=True)
    if BEHAVIOUR == "crash":
        sys.exit(f"out of cheese, with the token {ENV.get('TOKEN')}")
    time.sleep(float(ENV.get("BOOT", "0")))
    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer(("127.0.0.1", int(ENV["SKYSERVE_PORT"])), Handler).serve_forever()
