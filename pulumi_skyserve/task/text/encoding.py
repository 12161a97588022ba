"""Text from bytes, however an editor saved them."""

import codecs

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)

# With no mark, the zero bytes around the first ASCII characters tell the width and the order.
_ZERO_PATTERNS: dict[tuple[bool, ...], str] = {
    (False, True, True, True): "utf-32-le",
    (True, True, True, False): "utf-32-be",
    (False, True, False, True): "utf-16-le",
    (False, True, False, False): "utf-16-le",
    (True, False, True, False): "utf-16-be",
    (True, False, False, False): "utf-16-be",
}

# From the stand-ins that `surrogateescape` leaves for bytes that aren't UTF-8.
_WINDOWS_1252 = {
    0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte)
    for byte in range(0x80, 0x100)
}


def decode(data: bytes) -> str:
    """Read UTF-8, UTF-16 or UTF-32. In UTF-8, stray bytes are taken as Windows-1252.

    Raises UnicodeDecodeError for UTF-16 or UTF-32 that is damaged.
    """
    marked = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if wide := marked or _ZERO_PATTERNS.get(tuple(byte == 0 for byte in data[:4])):
        text = data.decode(wide)
    else:
        text = data.decode("utf-8", "surrogateescape").translate(_WINDOWS_1252)
    return text.lstrip("\ufeff")
