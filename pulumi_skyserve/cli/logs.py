"""The `logs` command."""

import os
from pathlib import Path
from typing import cast

import click

from pulumi_skyserve.cli import lookup
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.model.snapshot import LogTarget, Snapshot


@click.command()
@lookup.name_argument
@click.argument("replica_id", type=click.IntRange(1, 2**62), required=False)
@click.option(
    "--target",
    type=click.Choice(["replica", "controller", "load-balancer"]),
    help="Whose log. Default: the newest replica's, or with --sync-down all.",
)
@click.option("--follow", "-f", is_flag=True, help="Keep printing as the log grows.")
@click.option(
    "--tail", type=click.IntRange(0, 2**31 - 1), metavar="N", help="Only the last N lines."
)
@click.option(
    "--sync-down",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write the logs into a folder.",
)
@lookup.scope_options
def logs(
    name: str,
    replica_id: int | None,
    target: str | None,
    follow: bool,
    tail: int | None,
    sync_down: Path | None,
    scope: lookup.Scope,
) -> None:
    """Print the log of a replica, or of a service's controller or load balancer."""
    if replica_id is not None and target not in (None, "replica"):
        raise click.UsageError(f"The {target}'s log takes no REPLICA_ID.")
    if follow and sync_down:
        raise click.UsageError("--sync-down can't go with --follow.")
    ref = scope.ref(name)
    reached, seen = ref.controller, ref.require()
    chosen = cast(LogTarget, target.replace("-", "_")) if target else None
    if sync_down:
        _save(reached, seen, _selection(seen, chosen, replica_id), tail, sync_down)
        return
    if chosen in (None, "replica") and replica_id is None:
        if not seen.replicas:
            raise SkyServeError(f"{name!r} has no replica. Try `--target controller`.")
        replica_id = seen.replicas[-1].replica_id
        if len(seen.replicas) > 1:
            click.echo(f"Replica {replica_id}, the newest of {len(seen.replicas)}:", err=True)
    for text in reached.logs(seen, chosen or "replica", replica_id, follow, tail):
        click.echo(text, nl=False)


def _selection(
    seen: Snapshot, target: LogTarget | None, replica_id: int | None
) -> list[tuple[LogTarget, int | None]]:
    if replica_id is not None:
        return [("replica", replica_id)]
    every: list[tuple[LogTarget, int | None]] = [("controller", None)]
    if seen.kind == "service":
        every.append(("load_balancer", None))
    every += [("replica", row.replica_id) for row in seen.replicas]
    return [log for log in every if target in (None, log[0])]


def _save(
    controller: Controller,
    seen: Snapshot,
    selection: list[tuple[LogTarget, int | None]],
    tail: int | None,
    folder: Path,
) -> None:
    for target, replica_id in selection:
        stem = target.replace("_", "-") if replica_id is None else f"replica-{replica_id}"
        path, partial = folder / f"{stem}.log", folder / f".{stem}.{os.getpid()}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            try:  # An earlier copy is replaced only by a whole new one.
                with partial.open("w", encoding="utf-8") as file:
                    file.writelines(controller.logs(seen, target, replica_id, tail=tail))
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
        except OSError as error:
            raise SkyServeError(f"Can't write {path}: {error.strerror}.") from None
        click.echo(path)
