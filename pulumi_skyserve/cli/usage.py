"""The `usage` command."""

import contextlib
import datetime
import functools
import itertools
import json
import re
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from pulumi_skyserve import task as tasks
from pulumi_skyserve.cli import common, completion, gateway, lookup, stacks, terminal
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.home import Home
from pulumi_skyserve.lifecycle import machines
from pulumi_skyserve.model import address
from pulumi_skyserve.model.gateway import GatewayAddress, parse_address
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot, Stored
from pulumi_skyserve.task.errors import printable

if TYPE_CHECKING:
    from pulumi_skyserve.gateway.usage.bill import Bill, Cost, Service
    from pulumi_skyserve.gateway.usage.records import Machines, Source

_HOUR, _PAGE_HOURS = 3600, 24
_COUNTED = ("requests", "errors", "prompt_tokens", "completion_tokens", "unknown_tokens")
_COLUMNS = ("KEY", "MODEL", "REQUESTS", "ERRORS", "TOKENS IN", "TOKENS OUT", "TOKENS UNKNOWN")


@click.command()
@click.argument("gateways", nargs=-1, metavar="[GATEWAY]...")
@click.option(
    "--since",
    default="30d",
    show_default=True,
    metavar="AGE|DATE",
    help="Such as 12h, 7d or 2026-03-01, in UTC. It is rounded down to the hour.",
)
@common.json_option
@click.option(
    "--stack",
    "-s",
    metavar="STACK",
    shell_complete=completion.stacks,
    help="Use the gateways and the prices of this stack, of the project in this folder.",
)
def usage(gateways: tuple[str, ...], since: str, as_json: bool, stack: str | None) -> None:
    """Show requests, tokens and shares of the GPU bill, by key and model.

    A GATEWAY is a name on this machine, or an address. Default: the stack's, else this machine's.
    """
    if stack == "":
        raise click.UsageError("--stack needs a stack's name.")
    scope = lookup.Scope(None, stacks.Stack(stack) if stack else None)
    start, places = first_hour(since, time.time()), _addresses(gateways, scope)
    bill = _read(places, start, scope)
    found = {
        "since": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(start * _HOUR)),
        "gateways": list(map(str, places)),
        **as_data(bill),
    }
    (terminal.print_json if as_json else _print)(found)


def first_hour(since: str, now: float) -> int:
    if age := re.fullmatch(r"([0-9]{1,9})([hd])", since):
        return max(0, int(now // _HOUR) - int(age[1]) * (24 if age[2] == "d" else 1))
    with contextlib.suppress(ValueError, OverflowError):
        moment = datetime.datetime.fromisoformat(re.sub("Z$", "+00:00", since))
        moment = moment.replace(tzinfo=moment.tzinfo or datetime.timezone.utc)
        return max(0, int(moment.timestamp() // _HOUR))
    raise SkyServeError("--since takes an age such as 12h or 7d, or a date such as 2026-03-01.")


def _addresses(words: Sequence[str], scope: lookup.Scope) -> list[GatewayAddress]:
    from pulumi_skyserve.gateway.folder import Folder

    if words:
        texts = [each if "/" in each else f"local/{gateway.find(each).name}" for each in words]
    elif scope.stack:
        texts = scope.stack.gateways
    else:
        texts = [f"local/{each.name}" for each in Folder.all(Home.current())]
    if not texts:
        where = f"the stack {scope.stack.name!r}" if scope.stack else Home.current().root
        raise SkyServeError(
            f"There is no gateway in {where}. Name one by its address, such as ssh://HOST/NAME."
        )
    # A host can be spelled in several ways, and its gateway must still count once.
    return list({each.name: each for each in map(parse_address, texts)}.values())


def _read(places: Sequence[GatewayAddress], start: int, scope: lookup.Scope) -> "Bill":
    """Every gateway must answer, as the requests of a missing one would look like idle time."""
    from pulumi_skyserve.gateway import client
    from pulumi_skyserve.gateway.usage import records
    from pulumi_skyserve.gateway.usage.bill import Bill

    bill = Bill(functools.cache(functools.partial(price, scope)))
    hours = [start]
    while hours:
        request = records.ReadUsage(min(hours), min(hours) + _PAGE_HOURS)
        ask = functools.partial(client.Gateway.call, request=request)
        pages: list[records.Page] = list(client.on_each(places, ask).values())
        for hour in range(request.start, request.stop):
            bill.add([page.hours[hour] for page in pages if hour in page.hours])
        hours = [page.next_hour for page in pages if page.next_hour is not None]
    return bill


def price(scope: lookup.Scope, service: "Service", had: "Machines") -> float | None:
    """What `status` would give for a replica that had these machines."""
    where, name = address.parse(service[0]), service[1]
    ours = (ref for ref in scope.of_stack() if (ref.address, ref.name) == (where, name))
    prices = next(ours, lookup.ServiceRef(name, where, True, scope.stack)).prices
    row = ReplicaRow(
        0,
        0,
        "",
        launched_at=1,
        is_spot=had.is_spot,
        resources=had.resources,
        cloud=had.cloud,
        region=had.region,
    )
    stored = Stored(tasks.Task(json.loads(had.task)) if had.task else None)
    seen = Snapshot(name, "service", "", 0, replicas=(row,), load_stored=lambda: stored)
    return next((cluster.dollars(prices) for cluster in machines.billed(seen, prices)), None)


def as_data(bill: "Bill") -> dict[str, Any]:
    """The form of `--json`."""
    from pulumi_skyserve.gateway.usage import records

    def counted(source: "Source") -> dict[str, Any]:
        counts = bill.counts[source]
        return {
            **{name: getattr(source, name) or None for name in ("key", "key_owner", "model")},
            "requests": counts.requests,
            "errors": sum(counts.outcomes.get(each, 0) for each in records.ERRORS),
            "outcomes": counts.outcomes,
            **{name: getattr(counts, name) for name in _COUNTED[2:]},
        }

    sources = itertools.groupby(sorted(bill.counts), key=lambda source: source[:2])
    by_service = {service: list(group) for service, group in sources}
    unrouted = by_service.pop(("", ""), [])
    services = []
    for service in sorted(by_service.keys() | bill.totals.keys()):
        total = bill.totals[service]
        keys = [counted(s) | _cost(bill.shares[s], total) for s in by_service.get(service, ())]
        about = {"controller": service[0], "service": service[1], **_cost(total, total)}
        services.append({**about, "keys": keys, "idle": _cost(bill.idle[service], total)})
    return {"services": services, "unrouted": list(map(counted, unrouted))}


def _cost(cost: "Cost", total: "Cost") -> dict[str, float | None]:
    """A share is of the dollars if all of them are known, and else of the replicas' time."""
    is_priced = total.dollars and not total.unpriced_seconds
    part, whole = (cost.dollars, total.dollars) if is_priced else (cost.seconds, total.seconds)
    return {
        "replica_seconds": cost.seconds,
        "unpriced_seconds": cost.unpriced_seconds,
        "share": part / whole if whole else None,
        "dollars": cost.dollars if whole and not cost.unpriced_seconds else None,
        "known_dollars": cost.dollars,
    }


def rounded(parts: Sequence[float], digits: int) -> list[float]:
    """Round the parts so that they add up to their rounded sum."""
    sums = [round(each, digits) for each in itertools.accumulate(parts, initial=0.0)]
    return [after - before for before, after in itertools.pairwise(sums)]


def _print(found: dict[str, Any]) -> None:
    click.echo(f"Since {found['since']}, on {', '.join(found['gateways'])}.")
    for service in found["services"]:
        click.echo("\n" + printable(f"{service['service']} on {service['controller']}"))
        keys, blank = service["keys"], [None] * len(_COUNTED)
        rows = [*_rows(keys), ["(idle)", None, *blank]]
        rows.append(["(total)", None, *(f"{sum(k[n] for k in keys):,}" for n in _COUNTED)])
        costs = _costs([*keys, service["idle"]], service)
        terminal.print_table(
            [*_COLUMNS, "REPLICA HOURS", "SHARE", "COST"],
            [row + cost for row, cost in zip(rows, costs, strict=True)],
        )
    if found["unrouted"]:
        click.echo("\nRequests that reached no service")
        terminal.print_table(_COLUMNS[:4], [row[:4] for row in _rows(found["unrouted"])])
    elif not found["services"]:
        click.echo("Nothing is recorded.")


def _rows(keys: Sequence[dict[str, Any]]) -> list[list[str | None]]:
    """Keys that share a name go by their owners."""
    owners: dict[str, set[str]] = {}
    for each in keys:
        owners.setdefault(each["key"], set()).add(each["key_owner"])
    return [
        [
            each["key" if len(owners[each["key"]]) == 1 else "key_owner"],
            each["model"],
            *(f"{each[name]:,}" for name in _COUNTED),
        ]
        for each in keys
    ]


def _costs(parts: Sequence[dict[str, Any]], total: dict[str, Any]) -> list[list[str | None]]:
    """The last three cells of each part's row, and of the total's."""

    def column(name: str, digits: int, factor: float = 1) -> list[str]:
        values = rounded([(each[name] or 0) * factor for each in parts], digits)
        return [f"{value:,.{digits}f}" for value in (*values, sum(values))]

    is_small = any(0 < each["known_dollars"] < 0.01 for each in parts)
    columns = (
        column("replica_seconds", 2, 1 / _HOUR),
        column("share", 1, 100),
        column("known_dollars", 4 if is_small else 2),
    )
    found: list[list[str | None]] = []
    for each, hours, share, dollars in zip([*parts, total], *columns, strict=True):
        cost = f"${dollars}"
        if each["dollars"] is None:
            cost = f"{cost} + unknown" if each["known_dollars"] else "unknown"
        found.append([hours, None if each["share"] is None else f"{share}%", cost])
    return found
