"""Normalises sizes, counts and durations. Each function raises ValueError for a bad value."""

import re
from typing import Any

from pulumi_skyserve.task.document import whole

_NUMBER = r"([0-9]{1,15}\.?[0-9]*|\.[0-9]+)"
_GIGABYTES = {"k": 2**-20, "m": 2**-10, "g": 1, "t": 2**10, "p": 2**20}
_MINUTES = {"m": 1, "h": 60, "d": 24 * 60, "w": 7 * 24 * 60}


def _match(pattern: str, value: Any, shapes: str) -> re.Match[str]:
    if match := re.fullmatch(pattern, str(value).strip().lower()):
        return match
    raise ValueError(f"must be {shapes}.")


def _with_suffix(number: float, suffix: str) -> Any:
    return f"{whole(number)}{suffix}" if suffix else whole(number)


def cpus(value: Any) -> Any:
    """A count, or a string such as `4+`."""
    match = _match(rf"(?=.*[1-9]){_NUMBER}(\+?)", value, "a number above 0, such as 4 or 4+")
    return _with_suffix(float(match[1]), match[2])


def memory(value: Any) -> Any:
    """Gigabytes, or a string such as `16+` (at least) or `4x` (for each CPU)."""
    match = _match(
        rf"{_NUMBER}\s*(?:([kmgtp])[bi])?([+x]?)", value, "a size such as 16, 16+ or 512MB"
    )
    return _with_suffix(float(match[1]) * _GIGABYTES[match[2] or "g"], match[3])


def disk_size(value: Any) -> int:
    """Whole gigabytes."""
    shapes = "a whole number of gigabytes above 0, such as 512 or 1TB"
    match = _match(r"([0-9]{1,15})(?:([kmgtp])[bi])?", value, shapes)
    size = int(match[1]) * _GIGABYTES[match[2] or "g"]
    if size < 1 or size != int(size):
        raise ValueError(f"must be {shapes}.")
    return int(size)


def local_disk(value: Any) -> str:
    """`MODE:SIZE`, with SkyPilot's default for a part that is left out."""
    text = str(value).strip().lower()
    if text in ("nvme", "ssd"):
        return f"{text}:100+"
    match = _match(rf"(?:(nvme|ssd):)?{_NUMBER}(\+?)", text, "like nvme:1000+, ssd or 500")
    return f"{match[1] or 'nvme'}:{_with_suffix(float(match[2]), match[3])}"


def minutes(value: Any) -> int:
    """A duration such as `90`, `30m` or `2h`."""
    match = _match(r"(-?[0-9]{1,15})([mhdw]?)", value, "minutes, or a time such as 30m or 2h")
    return int(match[1]) * _MINUTES[match[2] or "m"]
