"""`down`, `release` and `terminate-replica`. Each waits for its result."""

import click

from pulumi_skyserve.cli import lookup, terminal
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle import releasing, route_removal, teardown
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.replica import operations
from pulumi_skyserve.task.errors import printable

_purge_option = click.option(
    "--purge", is_flag=True, help="Erase the records of what has failed or is stuck."
)


@click.command()
@lookup.name_argument
@_purge_option
@lookup.scope_options
def down(name: str, purge: bool, scope: lookup.Scope) -> None:
    """Remove a service or pool. Pulumi sees this as drift."""
    ref = scope.ref(name)
    with terminal.waiting() as ctx:
        live = ref.require()
        annotated = () if live.withheld else live.stored.annotation.gateways
        teardown.remove(ctx, ref.controller, live, purge)
        route_removal.remove_any(ctx, live, str(ref.address), ref.options().gateways or annotated)
    click.echo(f"{ref.name} is gone")


@click.command()
@lookup.name_argument
@lookup.scope_options
def release(name: str, scope: lookup.Scope) -> None:
    """Remove a service's owner, so that another stack can adopt or import it."""
    ref = scope.ref(name)
    seen = ref.require()
    if owner := seen.stored.annotation.owner:
        releasing.release(Context(terminal.Lines()), ref.controller, seen)
        click.echo(f"{seen.name} no longer belongs to {printable(owner)}")
    else:
        click.echo(f"{seen.name} has no owner")


@click.command("terminate-replica")
@lookup.name_argument
@click.argument("replica_id", metavar="ID", type=int)
@_purge_option
@lookup.scope_options
def terminate_replica(name: str, replica_id: int, purge: bool, scope: lookup.Scope) -> None:
    """End one replica. The service then restores its count."""
    ref = scope.ref(name)
    seen = ref.require()
    operations.require_terminable(ref.controller, seen)
    row = seen.replica(replica_id)
    if row is None:
        listed = ", ".join(str(row.replica_id) for row in seen.replicas) or "none"
        raise SkyServeError(f"{seen.name!r} has no replica {replica_id}. Its replicas: {listed}.")
    with terminal.waiting() as ctx:
        operations.terminate(ctx, ref.controller, seen, row, purge)
    click.echo(f"replica {replica_id} of {seen.name} is out of service")
