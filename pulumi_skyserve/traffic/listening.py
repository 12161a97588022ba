"""Asking Linux which sockets listen on a port. It is far quicker than reading /proc."""

import socket
import struct
import sys
from collections.abc import Iterator

LOOPBACK = "127.0.0.1"

# The numbers and layouts are those of sock_diag(7).
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST_A_DUMP = 4, 20, 0x301
_DONE, _LISTENING = 3, 1 << 10
_HEADER = struct.Struct("=IHHII")
_QUERY = struct.Struct("=BBxxI2s46x")
_ANSWER = struct.Struct("=4x2s2x16s44xI")
#: A listener on one of these addresses takes connections to `localhost`.
_LOCAL: dict[int, set[bytes]] = {
    family: {socket.inet_pton(family, address).ljust(16, b"\0") for address in addresses}
    for family, addresses in (
        (socket.AF_INET, ("0.0.0.0", LOOPBACK)),
        (socket.AF_INET6, ("::", "::1", f"::ffff:{LOOPBACK}")),
    )
}


def sockets(port: int = 0) -> dict[int, int] | None:
    """Return the listeners' ports by inode, or None if the kernel can't say. Port 0 lists all."""
    if sys.platform != "linux":
        return None
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
            return dict(each for family in _LOCAL for each in _dump(kernel, family, port))
    except OSError:
        return None


def _dump(kernel: socket.socket, family: int, port: int) -> Iterator[tuple[int, int]]:
    query = _QUERY.pack(family, socket.IPPROTO_TCP, _LISTENING, port.to_bytes(2, "big"))
    size = _HEADER.size + len(query)
    kernel.send(_HEADER.pack(size, _SOCK_DIAG_BY_FAMILY, _REQUEST_A_DUMP, 0, 0) + query)
    while True:
        data, start = kernel.recv(1 << 16), 0
        while start < len(data):
            size, kind, *_ = _HEADER.unpack_from(data, start)
            body = start + _HEADER.size
            if kind == _DONE and not any(data[body : body + 4]):
                return
            if kind != _SOCK_DIAG_BY_FAMILY:
                raise OSError("This kernel doesn't list its sockets.")
            raw_port, address, inode = _ANSWER.unpack_from(data, body)
            found = int.from_bytes(raw_port, "big")
            if address in _LOCAL[family] and port in (0, found):
                yield inode, found
            start += size
