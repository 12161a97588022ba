"""A replica that says what it was sent, or sends the bytes that a request's path asks for.

`/reply/HEX` has it send those bytes, with a pause at each `|`, and close. After a 101 it first
echoes what it hears.
"""

import json
import os
import socketserver
import time


class Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        while line := self.rfile.readline().decode("latin-1").rstrip("\r\n"):
            fields = []
            while field := self.rfile.readline().decode("latin-1").rstrip("\r\n"):
                name, _, value = field.partition(":")
                fields.append([name, value.strip(" ")])
            body = self.body({name.lower(): value for name, value in fields})
            if "/reply/" in line:
                return self.perform(bytes.fromhex(line.split()[1].removeprefix("/reply/")))
            seen = json.dumps({"line": line, "fields": fields, "body": body.decode("latin-1")})
            head = f"HTTP/1.1 200 OK\r\nContent-Length: {len(seen)}\r\n\r\n"
            self.wfile.write((head + ("" if line.startswith("HEAD") else seen)).encode())
        return None

    def body(self, fields):
        if "transfer-encoding" not in fields:
            return self.rfile.read(int(fields.get("content-length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def perform(self, script):
        for index, piece in enumerate(script.split(b"|")):
            time.sleep(0.03 if index else 0)
            self.wfile.write(piece)
        while script.startswith(b"HTTP/1.1 101") and (heard := self.rfile.read1()):
            self.wfile.write(heard)


if __name__ == "__main__":
    socketserver.ThreadingTCPServer.daemon_threads = True
    address = ("127.0.0.1", int(os.environ["SKYSERVE_PORT"]))
    socketserver.ThreadingTCPServer(address, Handler).serve_forever()
