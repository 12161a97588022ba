"""A replica that wants a key, can be wedged, and counts its POSTs under vLLM's names.

It runs on its own, with the standard library alone.
"""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

KEY = os.environ.get("API_KEY")
METRICS = """\
http_requests_total{{handler="/",method="POST",status="2xx"}} {requests}
vllm:generation_tokens_total{{model_name="m",version="the server's own"}} {tokens}
vllm:num_requests_waiting{{model_name="m"}} 0
"""


class Handler(BaseHTTPRequestHandler):
    requests, wedged = 0, False

    def do_GET(self):
        if self.path == "/metrics":
            return self.reply(200, METRICS.format(requests=self.requests, tokens=9 * self.requests))
        if self.path == "/health":
            return self.reply(
                401 if KEY and self.headers["Authorization"] != f"Bearer {KEY}" else 200
            )
        if self.wedged:
            return self.reply(500)
        Handler.wedged = self.path == "/wedge"
        weights = Path("weights.txt").read_text()
        about = {"label": os.environ.get("MODEL"), "key": KEY, "weights": weights[:20]}
        return self.reply(200, json.dumps({**about, "pid": os.getpid()}))

    def do_POST(self):
        Handler.requests += 1
        self.reply(200)

    def reply(self, status, text=""):
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    print("serving with the key", KEY, flush=True)
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["SKYSERVE_PORT"])), Handler).serve_forever()
