"""The connection between the daemon and the load balancer: lines of JSON, and sockets."""

import asyncio
import collections
import contextlib
import errno
import itertools
import socket
from collections.abc import Callable
from typing import get_args

import msgspec

from pulumi_skyserve.traffic import messages

_DECODER: msgspec.json.Decoder[messages.Message] = msgspec.json.Decoder(messages.Message)
#: macOS has the last two for a socket that is too full to take a descriptor.
_FULL = (errno.EAGAIN, errno.ENOBUFS, errno.EMSGSIZE)
_DESCRIPTORS_AT_ONCE = 16


class Link:
    def __init__(
        self, connection: socket.socket, on_message: Callable[["Link", messages.Message], None]
    ) -> None:
        self.closed = asyncio.Event()
        #: The listening sockets that have arrived, by port. Whoever uses the link takes them.
        self.listeners: dict[int, socket.socket] = {}
        self._connection, self._on_message = connection, on_message
        self._loop = asyncio.get_running_loop()
        self._unread = b""
        self._unsent: collections.deque[tuple[bytes, socket.socket | None]] = collections.deque()
        self._numbers = itertools.count(1)
        self._calls: dict[int, asyncio.Future[messages.Message | None]] = {}
        connection.setblocking(False)
        self._loop.add_reader(connection.fileno(), self._read)

    def send(self, message: messages.Message, listener: socket.socket | None = None) -> None:
        """Queue a message without waiting. A closed link drops it."""
        if not self.closed.is_set():
            self._unsent.append((msgspec.json.encode(message) + b"\n", listener))
            self._write()

    def share(self, listener: socket.socket) -> None:
        self.send(messages.Listener(listener.getsockname()[1]), listener)

    async def call(
        self, message: messages.Command, seconds: float | None = None
    ) -> messages.Message | None:
        """Return the reply, or None if the link closes or the time passes first."""
        if self.closed.is_set():
            return None
        number = next(self._numbers)
        reply = self._calls[number] = self._loop.create_future()
        self.send(msgspec.structs.replace(message, call=number))
        try:
            await asyncio.wait([reply], timeout=seconds)
            return reply.result() if reply.done() else None
        finally:
            del self._calls[number]

    def close(self) -> None:
        if self.closed.is_set():
            return
        self.closed.set()
        self._loop.remove_reader(self._connection.fileno())
        self._loop.remove_writer(self._connection.fileno())
        for each in (self._connection, *self.listeners.values()):
            each.close()
        self.listeners.clear()
        for reply in self._calls.values():
            if not reply.done():
                reply.set_result(None)

    def _write(self) -> None:
        while self._unsent:
            data, listener = self._unsent[0]
            try:
                if listener and listener.fileno() >= 0:
                    sent = socket.send_fds(self._connection, [data], [listener.fileno()])
                else:
                    sent = self._connection.send(data)
            except OSError as error:
                if error.errno in _FULL:
                    self._loop.add_writer(self._connection.fileno(), self._write)
                else:
                    self.close()
                return
            self._unsent.popleft()
            if sent < len(data):
                self._unsent.appendleft((data[sent:], None))
        self._loop.remove_writer(self._connection.fileno())

    def _read(self) -> None:
        data, descriptors = b"", list[int]()
        try:
            data, descriptors, *_ = socket.recv_fds(self._connection, 1 << 16, _DESCRIPTORS_AT_ONCE)
        except BlockingIOError:
            return
        except OSError:
            pass
        if not data:
            self.close()
            return
        for descriptor in descriptors:
            listener = socket.socket(fileno=descriptor)
            listener.set_inheritable(False)
            self.listeners[listener.getsockname()[1]] = listener
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            # An unknown message is from a later release.
            with contextlib.suppress(msgspec.DecodeError):
                self._dispatch(_DECODER.decode(line))

    def _dispatch(self, message: messages.Message) -> None:
        if not isinstance(message, get_args(messages.Reply)):
            self._on_message(self, message)
        elif (reply := self._calls.get(message.call)) and not reply.done():
            reply.set_result(message)
