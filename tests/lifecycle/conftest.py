import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@pytest.fixture
def serve():
    """Start a server that answers with `answer(handler)`, and return its URL."""
    servers = []

    def start(answer):
        handler = {
            "do_GET": answer,
            "do_POST": answer,
            "log_message": lambda *_: None,
            "protocol_version": "HTTP/1.1",
        }
        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), type("H", (Base,), handler)))
        threading.Thread(target=servers[-1].serve_forever, args=[0.01]).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


class Base(BaseHTTPRequestHandler):
    def send(self, *pieces, status=200, pause=0, end=b"0\r\n\r\n"):
        self.send_response(status)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            time.sleep(pause)
        self.wfile.write(end)
        self.close_connection = True
