"""What the commands print. A terminal gets colour and live progress, and a pipe gets plain lines.

rich is slow to import, so it is loaded only to draw.
"""

import contextlib
import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import click

from pulumi_skyserve.lifecycle import watching
from pulumi_skyserve.lifecycle.context import Context, Reporter
from pulumi_skyserve.model import statuses
from pulumi_skyserve.task.errors import printable

_COLOURS = {
    **dict.fromkeys((*statuses.OF_SERVICE, *statuses.OF_REPLICA), "yellow"),
    **dict.fromkeys((*statuses.REPLICA_FAILED, *statuses.SERVICE_BROKEN), "red"),
    **dict.fromkeys((statuses.READY, "SUCCEEDED"), "green"),
}


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print columns that are never wrapped or cut, whatever the terminal's width."""
    from rich import console, table, text

    grid = table.Table.grid(padding=(0, 2))
    grid.add_row(*(text.Text(heading, "bold") for heading in headings))
    for row in rows:
        cells = ["-" if cell in (None, "") else printable(str(cell)) for cell in row]
        styles = [
            _COLOURS.get(cell, "") if heading == "STATUS" else ""
            for heading, cell in zip(headings, cells, strict=True)
        ]
        grid.add_row(*map(text.Text, cells, styles))
    screen = console.Console(width=sys.maxsize, force_terminal=sys.stdout.isatty())
    for segments in screen.render_lines(grid, pad=False):
        line = text.Text.assemble(*((each.text, each.style or "") for each in segments))
        line.rstrip()
        screen.print(line, soft_wrap=True)


@contextlib.contextmanager
def waiting(timeout: float | None = None) -> Iterator[Context]:
    """A context that retries transient errors. It reports to stderr, so stdout has only results."""
    with _live() if sys.stderr.isatty() else contextlib.nullcontext(Lines()) as reporter:
        ctx = Context(reporter)
        with watching.with_retries(ctx, timeout):
            yield ctx


class Lines:
    """A reporter for pipes, which prints each new state of a wait on its own line."""

    def __init__(self) -> None:
        self._last = ""

    def progress(self, text: str) -> None:
        if text != self._last:
            self._last = text
            self.info(text)

    def info(self, text: str) -> None:
        click.echo(text, err=True)

    def warn(self, text: str) -> None:
        self.info(f"warning: {text}")


@contextlib.contextmanager
def _live() -> Iterator[Reporter]:
    from rich import console, progress, text

    screen = console.Console(stderr=True)
    columns = [
        progress.SpinnerColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
    ]
    display = progress.Progress(*columns, console=screen, transient=True, redirect_stdout=False)

    class Spinner:
        """One line shows the state of the wait, beneath what has been reported."""

        def progress(self, line: str) -> None:
            display.update(task, description=printable(line), refresh=True)

        def info(self, lines: str) -> None:
            screen.print(text.Text(lines), soft_wrap=True)

        def warn(self, lines: str) -> None:
            screen.print(text.Text.assemble(("warning: ", "yellow"), lines), soft_wrap=True)

    if not screen.is_interactive:  # As with TERM=dumb.
        yield Lines()
        return
    with display:
        task = display.add_task("", total=None)
        yield Spinner()
