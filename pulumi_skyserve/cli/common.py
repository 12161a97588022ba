"""The options that several commands share."""

import os

import click

from pulumi_skyserve.model import address

controller_option = click.option(
    "--controller",
    metavar="ADDRESS",
    help=f"{address.FORMS}. Default: the stack's, else ${address.VARIABLE}, else local.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def controller_address(text: str | None) -> address.Address:
    return address.parse(text or os.environ.get(address.VARIABLE) or "local")
