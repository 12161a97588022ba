"""The `summary` command."""

import contextlib
import json
import re
import sys
from collections.abc import Iterator

import click
import msgspec

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.task.text.reading import decode

_MOST_BYTES = 256 << 20
_OBJECT_START = re.compile(r'\{\s*"')


@click.command()
def summary() -> None:
    """Turn `pulumi preview --json`, read from stdin, into Markdown for a pull request."""
    from pulumi_skyserve.cli import markdown  # It loads much that other commands don't need.

    data = b"" if sys.stdin.isatty() else sys.stdin.buffer.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise SkyServeError(f"The preview is over the limit of {_MOST_BYTES >> 20} MiB.")
    previews = []
    for value in _json_objects(data):
        with contextlib.suppress(msgspec.ValidationError):
            preview = msgspec.convert(value, markdown.Preview)
            previews += [preview] if preview.steps or preview.diagnostics else []
    if len(previews) != 1:
        raise SkyServeError(
            f"stdin holds {len(previews) or 'no'} whole previews, and must hold one. Run `pulumi "
            "preview --json --show-sames | pulumi-skyserve summary`."
        )
    sys.stdout.buffer.write(markdown.of(previews[0]).encode(errors="replace"))


def _json_objects(data: bytes) -> Iterator[object]:
    """Yield JSON objects, skipping other text such as Pulumi's stderr or a wrapper's banner."""
    with contextlib.suppress(UnicodeError):
        text, end = decode(data)[0], 0
        while start := _OBJECT_START.search(text, end):
            try:
                value, end = json.JSONDecoder().raw_decode(text, start.start())
            except (ValueError, RecursionError):
                end = start.end()
            else:
                yield value
