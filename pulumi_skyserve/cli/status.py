"""`status`."""

import click

from pulumi_skyserve.cli import common
from pulumi_skyserve.lifecycle import by_hand, state
from pulumi_skyserve.model.snapshot import Snapshot


@click.command()
@click.argument("name", required=False)
@common.json_option
@common.controller_option
def status(name: str | None, as_json: bool, controller: str | None) -> None:
    """List services and pools, or show one with its replicas."""
    reached = common.reach(controller)
    if as_json:  # For a program, a name that isn't there is an empty list.
        found = by_hand.listing(reached, None if name is None else [name])
        common.print_json(
            [{"kind": seen.kind, **state.outputs(seen, reached.address)} for seen in found]
        )
    elif name is not None:
        seen = common.require(reached, name)
        _print_services([seen])
        click.echo()
        _print_replicas(seen)
    elif found := by_hand.listing(reached, None):
        _print_services(found)
    else:
        click.echo(f"No services or pools on {reached.address}.")


def _print_services(found: list[Snapshot]) -> None:
    rows = []
    for seen in found:
        ready = f"{seen.ready_count}/{sum(row.live for row in seen.replicas)}"
        active = ",".join(map(str, seen.active_versions))
        rows.append([seen.name, seen.kind, seen.status, seen.version, active, ready, seen.endpoint])
    common.print_table(["NAME", "KIND", "STATUS", "VERSION", "ACTIVE", "READY", "ENDPOINT"], rows)


def _print_replicas(seen: Snapshot) -> None:
    rows = []
    for row in seen.replicas:
        detail = f"job {', '.join(map(str, row.used_by))}" if row.used_by else row.detail
        rows.append([row.replica_id, row.version, row.status, row.endpoint, detail])
    common.print_table(["ID", "VERSION", "STATUS", "ENDPOINT", "DETAIL"], rows)
    if seen.hold:
        click.echo(f"\nVersion {seen.version} is held back from traffic, until `pulumi up` ends.")
    if seen.rollout_error:
        click.echo(f"\nVersion {seen.version} was given up: {seen.rollout_error}")
