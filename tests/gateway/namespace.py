"""Another machine on this one: a network namespace behind a veth pair."""

import asyncio
import concurrent.futures
import contextlib
import ctypes
import functools
import os
import secrets
import socket
import subprocess
import threading

from tests.lab import tools

_CLONE_NEWNET = 0x40000000


def ip(*words):
    command = [tools.path("ip"), *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


class Namespace:
    """It exists for the length of a `with` block. It has the address `ip`, and we have `near`."""

    def __init__(self):
        number = secrets.randbelow(1 << 14) * 4
        self.name = f"skyserve{number}"
        # This block is reserved for tests of networks.
        self.near, self.ip = (f"198.18.{number >> 8}.{number % 256 + last}" for last in (1, 2))
        #: What a command begins with to run there. `ip netns exec` would make a mount namespace.
        self.enter = ["nsenter", f"--net=/run/netns/{self.name}"]

    def __enter__(self):
        ip("netns", "add", self.name)
        ip("link", "add", self.name, "type", "veth", "peer", "name", "far", "netns", self.name)
        ends = [((), self.name, self.near), (("-n", self.name), "far", self.ip)]
        for where, device, address in ends:
            ip(*where, "address", "add", f"{address}/30", "dev", device)
            ip(*where, "link", "set", device, "up")
        ip("-n", self.name, "link", "set", "lo", "up")
        return self

    def __exit__(self, *_):
        ip("netns", "delete", self.name)

    def pids(self):
        return set(map(int, ip("netns", "pids", self.name).split()))

    @contextlib.contextmanager
    def forwarding(self, ports):
        """Let these loopback ports there lead to the same ones here."""
        with concurrent.futures.ThreadPoolExecutor(1) as inside:  # Only that thread moves.
            listeners = inside.submit(self._listen, ports).result()
        loop, stop = asyncio.new_event_loop(), asyncio.Event()
        thread = threading.Thread(target=loop.run_until_complete, args=[_serve(listeners, stop)])
        thread.start()
        try:
            yield
        finally:
            loop.call_soon_threadsafe(stop.set)
            thread.join()
            loop.close()

    def _listen(self, ports):
        with open(f"/run/netns/{self.name}") as file:
            if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), _CLONE_NEWNET):
                raise OSError(os.strerror(ctypes.get_errno()))
        return [socket.create_server(("127.0.0.1", port)) for port in ports]


async def _serve(listeners, stop):
    servers = [
        await asyncio.start_server(functools.partial(_relay, each.getsockname()), sock=each)
        for each in listeners
    ]
    await stop.wait()
    for server in servers:
        server.close()
    relays = asyncio.all_tasks() - {asyncio.current_task()}
    for relay in relays:
        relay.cancel()
    await asyncio.gather(*relays, return_exceptions=True)


async def _relay(place, reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
        theirs, to_them = await asyncio.open_connection(*place)
        with contextlib.closing(to_them):
            await asyncio.gather(_copy(reader, to_them), _copy(theirs, writer))


async def _copy(reader, writer):
    while block := await reader.read(1 << 16):
        writer.write(block)
        await writer.drain()
    writer.write_eof()
