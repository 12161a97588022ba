"""Servers for the tests of ports. Arguments are words such as `port=8080`.

port   Where to listen; by default `SKYSERVE_PORT`. `$NAME` is read from the environment.
ask    Answer with what the server on this port says.
reuse  Bind with SO_REUSEPORT.
late   Listen on this port too, from the first request on.
say    What to answer; by default `LABEL`. A bare argument is taken for this, or for the port if
       `BARE` says so.
"""

import http.client
import http.server
import json
import os
import socket
import sys

options = {}
for word in sys.argv[1:]:
    name, _, value = word.rpartition("=")
    options[name or os.environ.get("BARE", "say")] = os.path.expandvars(value)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if late := options.pop("late", None):
            self.server.second = Server(("127.0.0.1", int(late)), Handler)
        body = json.dumps({"label": options.get("say", os.environ.get("LABEL"))}).encode()
        if "ask" in options:
            other = http.client.HTTPConnection("127.0.0.1", int(options["ask"]))
            other.request("GET", "/")
            body = other.getresponse().read()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    def server_bind(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, "reuse" in options)
        super().server_bind()


if __name__ == "__main__":
    port = int(options.get("port", os.environ["SKYSERVE_PORT"]))
    Server(("127.0.0.1", port), Handler).serve_forever()
