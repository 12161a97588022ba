"""A replica for the load balancer's tests."""

import asyncio
import hashlib
import os
import select
import threading
from pathlib import Path
from socket import SHUT_WR

from aiohttp import web

ID = os.environ["SKYPILOT_SERVE_REPLICA_ID"]
EVENTS = Path(os.environ["EVENTS"])


def note(event):
    with EVENTS.open("a") as file:
        file.write(f"{event} {ID}\n")


async def upload(request):
    digest = hashlib.sha256()
    async for chunk in request.content.iter_any():
        digest.update(chunk)
    return web.Response(text=digest.hexdigest())


async def download(request):
    response = web.StreamResponse()
    await response.prepare(request)
    for _ in range(int(request.query["mb"])):
        await response.write(bytes(1 << 20))
    return response


async def held(request):
    """Sends a line, and another once the file `release` exists."""
    response = web.StreamResponse()
    await response.prepare(request)
    await response.write(f"{ID}\n".encode())
    try:
        while not EVENTS.with_name("release").exists():
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        note("left")
        raise
    await response.write(b"end\n")
    return response


async def hang_up(request):
    note("hung up")
    if "midway" in request.query:
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"half")
    if "for_good" in request.query:
        os._exit(1)
    request.transport.close()
    return web.Response()


async def last(request):
    """Replies as if the connection stayed open, and closes it once more arrives, unread."""
    body, peer = await request.read(), request.transport.get_extra_info("socket").dup()
    request.transport.abort()

    def linger():
        with peer:
            peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
            select.select([peer], [], [])
            if "politely" in request.query:  # Otherwise, what is unread resets it.
                peer.shutdown(SHUT_WR)

    threading.Thread(target=linger, daemon=True).start()
    return web.Response()


async def socket(request):
    peer = web.WebSocketResponse(protocols=["chat"], max_msg_size=0)
    await peer.prepare(request)
    async for message in peer:
        if message.data == "bye":
            await peer.close(code=4000, message=b"as asked")
        elif isinstance(message.data, str):
            await peer.send_str(message.data.upper())
        else:
            await peer.send_bytes(message.data)
    return peer


async def describe(request):
    found = {"id": ID, "path": request.raw_path, "headers": list(request.headers.items())}
    response = web.json_response(found, status=int(request.query.get("status", 200)))
    response.headers.extend([("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Location", "/x")])
    return response


if __name__ == "__main__":
    app = web.Application()
    for handler in (upload, download, held, hang_up, last, socket):
        app.router.add_route("*", f"/{handler.__name__}", handler)
    app.router.add_route("*", "/{rest:.*}", describe)
    port = int(os.environ["SKYSERVE_PORT"])
    web.run_app(app, host="127.0.0.1", port=port, handler_cancellation=True, shutdown_timeout=0.1)
