"""The `status` command."""

import dataclasses
import time
from collections.abc import Iterator
from typing import Any

import click

from pulumi_skyserve import task as tasks
from pulumi_skyserve.cli import common, completion, lookup, stacks, terminal
from pulumi_skyserve.client import connect
from pulumi_skyserve.client.errors import ControllerError, NeverStartedError
from pulumi_skyserve.lifecycle import manual_changes, overview, watching
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.ownership import orphans
from pulumi_skyserve.model import outputs, statuses
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.model.snapshot import Snapshot
from pulumi_skyserve.pricing import money
from pulumi_skyserve.task.errors import printable

_COLUMNS = (
    *("NAME", "KIND", "STATUS", "VERSION", "ACTIVE", "READY", "ENDPOINT"),
    *("AGE", "GPUS", "COST", "OWNER"),
)
_UNITS = (("d", 86400), ("h", 3600), ("m", 60))


@dataclasses.dataclass(frozen=True)
class _Entry:
    ref: lookup.ServiceRef
    seen: Snapshot
    facts: overview.Overview

    @classmethod
    def of(cls, ref: lookup.ServiceRef, seen: Snapshot) -> "_Entry":
        return cls(ref, seen, overview.of(seen, ref.prices, time.time()))


@click.command()
@click.argument("name", required=False, shell_complete=completion.names)
@common.json_option
@lookup.scope_options
def status(name: str | None, as_json: bool, scope: lookup.Scope) -> None:
    """List services and pools, or show one with its replicas."""
    if as_json:  # In JSON, an unknown name gives an empty list, not an error.
        terminal.print_json([_as_json(entry) for entry in _entries(scope, name)])
    elif name is not None:
        ref = scope.ref(name)
        entry = _Entry.of(ref, ref.require())
        _print_services([entry])
        click.echo()
        _print_replicas(entry)
    elif found := list(_entries(scope, None)):
        _print_services(found)
    else:
        where = f"in the stack {scope.stack.name}" if scope.stack else None
        click.echo(
            f"No services or pools {where or f'on {common.controller_address(scope.controller)}'}."
        )


def _entries(scope: lookup.Scope, name: str | None) -> Iterator[_Entry]:
    if scope.stack is None:
        ref = scope.ref(name or "")
        for seen in manual_changes.listing(ref.controller, None if name is None else [name]):
            yield _Entry.of(ref, seen)
    elif name is not None:
        ref = scope.ref(name)
        yield from [_Entry.of(ref, live)] if (live := ref.find()) else []
    else:
        yield from _of_stack(scope.of_stack())
        yield from _orphans(scope, scope.stack)


def _of_stack(refs: list[lookup.ServiceRef]) -> Iterator[_Entry]:
    """Each controller is asked once, however many of the stack's services it runs."""
    for where in dict.fromkeys(ref.address for ref in refs):
        here = [ref for ref in refs if ref.address == where]
        listed = manual_changes.listing(here[0].controller, [ref.name for ref in here])
        found = {(seen.name, seen.kind): seen for seen in listed}
        for ref in here:
            assert ref.recorded
            if seen := found.get((ref.name, ref.recorded.kind)):
                yield _Entry.of(ref, seen)
            else:
                terminal.Lines().warn(f"{ref.name} is in the stack, but gone from {where}")


def _orphans(scope: lookup.Scope, stack: stacks.Stack) -> Iterator[_Entry]:
    """The stack's services that its state lacks, such as after a killed create."""
    recorded = {(ref.address, ref.name) for ref in scope.of_stack()}
    for kind in ("service", "pool"):
        for where in scope.controllers(kind):
            for seen in _listing(where, kind):
                if (where, seen.name) in recorded or not stack.names(orphans.owner_of(seen)):
                    continue
                if warning := orphans.warning(seen, where, stack.backend):
                    terminal.Lines().warn(printable(warning))
                    yield _Entry.of(lookup.ServiceRef(seen.name, where, True, stack), seen)


def _listing(where: Address, kind: tasks.Kind) -> list[Snapshot]:
    try:
        return connect.shared(where).status(kind)
    except NeverStartedError:
        return []
    except ControllerError as error:
        terminal.Lines().warn(f"{where} may have {kind}s that the stack's state lacks: {error}")
        return []


def _as_json(entry: _Entry) -> dict[str, Any]:
    observed = outputs.of(entry.seen, entry.ref.address)
    if entry.seen.replicas_unknown:
        observed |= {key: None for key in observed if key.startswith(("ready_", "replica_"))}
    return {"kind": entry.seen.kind, **observed, **dataclasses.asdict(entry.facts)}


def _print_services(found: list[_Entry]) -> None:
    terminal.print_table(_COLUMNS, [_row(entry.seen, entry.facts) for entry in found])
    if notes := [f"{e.seen.name}: {e.facts.progress}" for e in found if e.facts.progress]:
        click.echo("\n" + "\n".join(map(printable, notes)))


def _row(seen: Snapshot, facts: overview.Overview) -> list[object]:
    ready = f"{seen.ready_count}/{sum(row.live for row in seen.replicas)}"
    ready = "?" if seen.replicas_unknown else ready
    active = ",".join(map(str, seen.active_versions))
    gpus = ",".join(f"{name}:{count:g}" for name, count in facts.gpus.items())
    cost = None if facts.cost_per_hour is None else f"{money.dollars(facts.cost_per_hour)}/h"
    known = [seen.name, seen.kind, seen.status, seen.version, active, ready, seen.endpoint]
    return [*known, _age(facts.age_seconds), gpus, cost, "?" if seen.withheld else facts.owner]


def _print_replicas(entry: _Entry) -> None:
    seen, rows = entry.seen, []
    for row in seen.replicas:
        jobs = f"job {', '.join(map(str, row.used_by))}" if row.used_by else None
        age = _age(row.launched_at and time.time() - row.launched_at)
        detail = jobs or overview.reason(row)
        rows.append([row.replica_id, row.version, row.status, row.endpoint, age, detail])
    terminal.print_table(["ID", "VERSION", "STATUS", "ENDPOINT", "AGE", "DETAIL"], rows)
    if entry.facts.held:
        click.echo(f"\nVersion {seen.version} is held back from traffic, until `pulumi up` ends.")
    if seen.rollout_error:
        click.echo(f"\nVersion {seen.version} was given up: {printable(seen.rollout_error)}")
    failed = [row for row in seen.replicas if row.failed and row.status != statuses.FAILED_CLEANUP]
    if failed:  # The log is printed last, as SkyPilot can take seconds to return it.
        ctx = Context(terminal.Lines())
        tail = watching.log_tail(ctx, entry.ref.controller, seen, failed[-1])
        click.echo("\n".join(map(printable, tail.split("\n"))))


def _age(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    unit, length = next((each for each in _UNITS if seconds >= 2 * each[1]), ("s", 1))
    return f"{max(0, int(seconds // length))}{unit}"
