"""`summary`."""

import sys

import click
import msgspec

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.task.text.reading import decode

_MOST_BYTES = 256 << 20


@click.command()
def summary() -> None:
    """Turn `pulumi preview --json`, read from stdin, into Markdown for a pull request."""
    from pulumi_skyserve.cli import markdown  # It loads much that the other verbs don't need.

    data = b"" if sys.stdin.isatty() else sys.stdin.buffer.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise SkyServeError(f"The preview is over the limit of {_MOST_BYTES >> 20} MiB.")
    try:
        preview = msgspec.json.decode(decode(data)[0], type=markdown.Preview)
    except (UnicodeError, msgspec.DecodeError):
        preview = markdown.Preview()
    if not preview.steps and not preview.diagnostics:
        raise SkyServeError(
            "stdin holds no preview, or more than its JSON. Run `pulumi preview --json "
            "--show-sames | pulumi-skyserve summary`, and keep Pulumi's stderr out of the pipe."
        )
    sys.stdout.buffer.write(markdown.of(preview).encode(errors="replace"))
