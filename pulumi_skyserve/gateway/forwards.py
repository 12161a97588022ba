"""Forwards loopback ports to replicas through a gateway's machine, until this process ends.

They pass neither Envoy nor its public port, so no client's key opens one, and none counts as usage.
"""

import atexit
import contextlib
import functools
import socket
import socketserver
import threading
import urllib.parse

import msgspec

from pulumi_skyserve.client.skypilot.ssh.forwards import Forwards
from pulumi_skyserve.model.address import Address

_LOOPBACK = "127.0.0.1"


def over_ssh(host: Address, endpoint: str) -> str:
    return _ssh_forwards(host).url_of(endpoint)


def over_socket(tunnel: str, endpoint: str) -> str:
    """`tunnel` is the agent's socket. It helps a run with a network of its own, or a proxy."""
    url = urllib.parse.urlsplit(endpoint)
    port = _listen(tunnel, url.hostname or "", url.port or 80)
    return url._replace(netloc=f"{_LOOPBACK}:{port}").geturl()


@functools.cache
def _ssh_forwards(host: Address) -> Forwards:
    forwards = Forwards(host)
    atexit.register(forwards.close)
    return forwards


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128


@functools.cache
def _listen(tunnel: str, host: str, port: int) -> int:
    class Relay(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as agent:
                agent.connect(tunnel)
                agent.sendall(msgspec.json.encode([host, port]) + b"\n")
                threading.Thread(target=_copy, args=[self.request, agent], daemon=True).start()
                _copy(agent, self.request)

    server = _Server((_LOOPBACK, 0), Relay)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_address[1]


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        try:
            while block := source.recv(1 << 16):
                sink.sendall(block)
        finally:
            sink.shutdown(socket.SHUT_WR)
