"""Following a WebSocket's frames, only to learn whether it was closed in good order."""

_CLOSE = 8
#: After a length of 126 or 127, the real length follows in this many bytes.
_LONG_LENGTHS = {126: 2, 127: 8}
_MASK_BYTES = 4


class Frames:
    """One direction of a WebSocket."""

    def __init__(self) -> None:
        self.saw_close = False
        self._header = b""
        #: The number of bytes that are left of the current frame.
        self._skip = 0

    def feed(self, data: bytes) -> None:
        data, start = self._header + data, self._skip
        while start + 2 <= len(data):
            masked, length = divmod(data[start + 1], 128)
            payload = start + 2 + _LONG_LENGTHS.get(length, 0)
            if payload > len(data):
                break
            if length in _LONG_LENGTHS:
                length = int.from_bytes(data[start + 2 : payload], "big")
            self.saw_close |= data[start] & 15 == _CLOSE
            start = payload + masked * _MASK_BYTES + length
        self._header, self._skip = data[start:], max(0, start - len(data))
