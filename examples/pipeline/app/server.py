"""A stand-in for a model server: it greets whoever has the key."""

import hmac
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

EXPECTED = f"Bearer {os.environ['API_KEY']}".encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/health":
            status, text = 200, "ok"
        elif hmac.compare_digest(self.headers.get("Authorization", "").encode(), EXPECTED):
            status, text = 200, f"Hello from {os.environ['ENVIRONMENT']}"
        else:
            status, text = 401, "The key is missing or wrong"
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())


address = (os.environ["BIND"], int(os.environ["SKYSERVE_PORT"]))
ThreadingHTTPServer(address, Handler).serve_forever()
