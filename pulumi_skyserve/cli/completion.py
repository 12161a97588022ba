"""Shell completion for names and stacks. It starts no controller, and never shows an error."""

import contextlib
from pathlib import Path

import click

from pulumi_skyserve.cli import common
from pulumi_skyserve.cli.stacks import Stack
from pulumi_skyserve.client import connect
from pulumi_skyserve.errors import SkyServeError

_SECONDS = 3


def names(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
    found: set[str] = set()
    with contextlib.suppress(SkyServeError):
        if stack := ctx.params.get("stack"):
            found.update(each.resource for each in Stack(stack).recorded)
        else:
            where = common.controller_address(ctx.params.get("controller"))
            with contextlib.closing(connect.connect(where, start=False)) as controller:
                for kind in ("service", "pool"):
                    found.update(seen.name for seen in controller.status(kind, None, _SECONDS))
    return sorted(name for name in found if name.startswith(start) and name.isprintable())


def stacks(_: click.Context, __: click.Parameter, start: str) -> list[str]:
    found = (path.stem.removeprefix("Pulumi.") for path in Path().glob("Pulumi.*.y*ml"))
    return sorted(name for name in found if name.startswith(start))
