"""`apply`, `down`, `release` and `terminate-replica`. Each waits for its result."""

from typing import cast

import click

from pulumi_skyserve.cli import common
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import by_hand, teardown, watching
from pulumi_skyserve.lifecycle.desired import INLINE_FILES_KIB, Desired, pin
from pulumi_skyserve.lifecycle.ownership import releasing
from pulumi_skyserve.lifecycle.replica import operations
from pulumi_skyserve.model import abilities, names
from pulumi_skyserve.model.options import ServiceOptions, UpdateMode
from pulumi_skyserve.pricing.prices import Prices
from pulumi_skyserve.task.errors import printable

_purge_option = click.option(
    "--purge", is_flag=True, help="Erase the records of one that has failed or is stuck."
)


@click.command()
@click.argument("name")
@click.argument("file")
@click.option(
    "--mode", type=click.Choice(["auto", "rolling", "blue_green", "blue-green"]), default="auto"
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="How long to wait.",
)
@common.env_option
@common.secret_option
@common.controller_option
def apply(
    name: str,
    file: str,
    mode: str,
    timeout: float | None,
    envs: tuple[str, ...],
    secrets: tuple[str, ...],
    controller: str | None,
) -> None:
    """Create or update a service or pool from a task file. Pulumi sees this as drift."""
    names.validate(name)
    task, where = common.read_task(file, envs, secrets), common.place(controller)
    ctx = common.context()
    live = None if controller else by_hand.find(common.reach(controller), name)
    abilities.refuse_misplaced(task, where, by_default=not controller and not live)
    pinned, sources = pin(task, file, INLINE_FILES_KIB)
    options = ServiceOptions(cast(UpdateMode, mode.replace("-", "_")), timeout_seconds=timeout)
    desired = Desired(name, where, pinned, sources=sources, options=options)
    with ctx.redacting(desired.secret_values) as quiet, watching.patiently(quiet, timeout):
        seen = by_hand.apply(quiet, desired, Prices.read({}))
    at = f" at {seen.endpoint}" if seen.endpoint else ""
    click.echo(f"{name} is {seen.status}, version {seen.version}{at}")


@click.command()
@click.argument("name")
@_purge_option
@common.controller_option
def down(name: str, purge: bool, controller: str | None) -> None:
    """Remove a service or pool. Pulumi sees this as drift."""
    ctx, reached = common.context(), common.reach(controller)
    with watching.patiently(ctx):
        teardown.remove(ctx, reached, common.require(reached, name), purge)
    click.echo(f"{name} is gone")


@click.command()
@click.argument("name")
@common.controller_option
def release(name: str, controller: str | None) -> None:
    """Remove a service's owner, so that another stack can adopt or import it."""
    reached = common.reach(controller)
    seen = common.require(reached, name)
    if owner := seen.stored.mark.owner:
        releasing.release(common.context(), reached, seen)
        click.echo(f"{name} no longer belongs to {printable(owner)}")
    else:
        click.echo(f"{name} has no owner")


@click.command("terminate-replica")
@click.argument("name")
@click.argument("replica_id", metavar="ID", type=int)
@_purge_option
@common.controller_option
def terminate_replica(name: str, replica_id: int, purge: bool, controller: str | None) -> None:
    """End one replica. The service then restores its count."""
    reached = common.reach(controller)
    seen = common.require(reached, name)
    operations.require_terminable(reached, seen)
    row = seen.replica(replica_id)
    if row is None:
        listed = ", ".join(str(row.replica_id) for row in seen.replicas) or "none"
        raise SkyServeError(f"{name!r} has no replica {replica_id}. Its replicas: {listed}.")
    ctx = common.context()
    with watching.patiently(ctx):
        operations.terminate(ctx, reached, seen, row, purge)
    click.echo(f"replica {replica_id} of {name} is out of service")
