"""Removes terminal colour codes from what a controller prints."""

import re

CODE = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]")


def plain(text: str) -> str:
    return CODE.sub("", text).strip()
