"""`pulumi-resource-skyserve`, which Pulumi starts with its own address as the last argument."""

import os
import signal
import sys
import threading
from concurrent import futures

import grpc
from pulumi.runtime.proto import provider_pb2_grpc

from pulumi_skyserve.about import VERSION
from pulumi_skyserve.native.servicer import Servicer

#: Each call may wait minutes for GPUs, and `Cancel` must never queue behind them.
_THREADS = 1024
_MESSAGE_BYTES = 400 << 20  # The engine's own limit.
_GRACE_SECONDS = 5


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[-1].startswith("-"):
        sys.exit(
            f"This is the Pulumi plugin of pulumi-skyserve {VERSION}, which Pulumi starts by "
            "itself. The command for people is `pulumi-skyserve`."
        )
    cancelled, stopping = threading.Event(), threading.Event()
    server = grpc.server(
        futures.ThreadPoolExecutor(_THREADS),
        options=[("grpc.max_receive_message_length", _MESSAGE_BYTES)],
    )
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(
        Servicer(sys.argv[-1], cancelled), server
    )
    port, engine = server.add_insecure_port("127.0.0.1:0"), os.getppid()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    server.start()
    print(port, flush=True)
    # A killed engine tells nobody, and a rollback must not go on behind the user's back.
    while not stopping.wait(0.5) and os.getppid() == engine:
        pass
    cancelled.set()
    server.stop(_GRACE_SECONDS).wait()
