"""What the verbs share: options, finding a service, and printing."""

import json
import os
import sys
from collections.abc import Sequence
from typing import Any

import click

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import connect
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import by_hand
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model import address
from pulumi_skyserve.model.snapshot import Snapshot

controller_option = click.option(
    "--controller",
    envvar=address.VARIABLE,
    metavar="ADDRESS",
    help=f"{address.FORMS}. Default: ${address.VARIABLE}, else local.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
env_option = click.option(
    "--env", "envs", multiple=True, metavar="K[=V]", help="Set a variable; a bare K copies yours."
)
secret_option = click.option(
    "--secret",
    "secrets",
    multiple=True,
    metavar="K[=V]",
    help="Set a secret; a bare K copies yours.",
)


def place(text: str | None) -> address.Address:
    return address.parse(text or "local")


def reach(text: str | None) -> Controller:
    return connect.shared(place(text))


def require(controller: Controller, name: str) -> Snapshot:
    seen = by_hand.find(controller, name)
    if seen is None:
        raise SkyServeError(
            f"There is no service or pool {name!r} on {controller.address}. "
            "`pulumi-skyserve status` lists them."
        )
    return seen


def read_task(file: str, envs: Sequence[str], secrets: Sequence[str]) -> tasks.Task:
    document, warnings = tasks.read(file)
    given = {"envs": _variables("--env", envs), "secrets": _variables("--secret", secrets)}
    kind = tasks.kind_of(document)
    # With neither section, or both, `parse` has the better message.
    if kind and any(given.values()) and None in (document.get("service"), document.get("pool")):
        document = tasks.merge(document, {k: v for k, v in given.items() if v}, kind)
    task = tasks.parse(document, file)
    task.warnings.extend(warnings)
    return task


def context() -> Context:
    return Context(_Terminal())


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print plain columns that are never wrapped or cut, whatever the terminal's width."""
    from rich import console, table, text  # It is slow to import, and JSON output needs none of it.

    grid = table.Table.grid(padding=(0, 2))
    for row in (headings, *rows):
        grid.add_row(*(text.Text("-" if cell in (None, "") else str(cell)) for cell in row))
    for line in console.Console(width=sys.maxsize).render_lines(grid, pad=False):
        click.echo("".join(segment.text for segment in line).rstrip())


def _variables(flag: str, words: Sequence[str]) -> dict[str, str]:
    found = {}
    for position, word in enumerate(words, 1):
        name, equals, value = word.partition("=")
        if not equals and name not in os.environ:
            # A secret's bare word may be its value, typed in the wrong place.
            which = f"{flag} number {position}" if flag == "--secret" else f"{flag} {name}"
            raise SkyServeError(f"{which} names no variable of your environment. Use NAME=VALUE.")
        found[name] = value if equals else os.environ[name]
    return found


class _Terminal:
    """Progress goes to stderr, so that stdout holds only results."""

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
