"""The `pulumi-skyserve` command."""

from typing import Any

import click

from pulumi_skyserve.about import VERSION
from pulumi_skyserve.cli import (
    daemon,
    exporter,
    gateway,
    jobs,
    logs,
    revisions,
    status,
    summary,
    teardown,
    usage,
    validate,
    versions,
)
from pulumi_skyserve.errors import SkyServeError


class _Main(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SkyServeError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Main, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="pulumi-skyserve")
def main() -> None:
    """Look at SkyServe services and pools, and change them by hand in an emergency."""


for _command in (
    validate.validate,
    summary.summary,
    status.status,
    logs.logs,
    revisions.get,
    revisions.history,
    versions.rollback,
    versions.apply,
    versions.scale,
    versions.restart,
    teardown.down,
    teardown.release,
    teardown.terminate_replica,
    jobs.jobs,
    exporter.exporter,
    daemon.controller,
    gateway.gateway,
    usage.usage,
):
    main.add_command(_command)
