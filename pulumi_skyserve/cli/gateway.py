"""The `gateway` command, which runs, inspects and stops the gateways of this machine."""

import os
import sys
from typing import TYPE_CHECKING, Any

import click

from pulumi_skyserve import processes
from pulumi_skyserve.cli import common, terminal
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.home import Home

if TYPE_CHECKING:
    from pulumi_skyserve.gateway.folder import Folder

name_argument = click.argument("name", required=False)


@click.group()
def gateway() -> None:
    """Manage this machine's gateways. NAME is needed only if it has several."""


@gateway.command()
@name_argument
def run(name: str | None) -> None:
    """Run a gateway in the foreground, as under systemd. If it runs already, take it over."""
    from pulumi_skyserve.gateway import launcher

    launcher.become_supervisor(find(name))


@gateway.command()
@name_argument
@click.option("--purge", is_flag=True, help="Also delete it, with every stack's routes and keys.")
def stop(name: str | None, purge: bool) -> None:
    """Stop a gateway, and end its open requests. Its routes and keys are kept."""
    from pulumi_skyserve.gateway import launcher

    folder = find(name)
    with processes.locked(folder.start_lock):
        (launcher.purge if purge else launcher.stop)(folder)
    click.echo(f"{folder.name} is {'deleted' if purge else 'stopped'}.")


@gateway.command()
@name_argument
@common.json_option
def status(name: str | None, as_json: bool) -> None:
    """Show each gateway's routes and keys, and whether it serves."""
    from pulumi_skyserve.gateway.folder import Folder

    found = [_status(each) for each in ([find(name)] if name else Folder.all(Home.current()))]
    if as_json:
        terminal.print_json(found)
        return
    for each in found:
        _print_status(each)
    if not found:
        click.echo(f"There is no gateway in {Home.current().root}.")


@gateway.command(hidden=True)
def answer() -> None:
    """Answer each request on the standard input. A provider runs this over ssh."""
    from pulumi_skyserve.gateway import host

    for line in sys.stdin.buffer:
        sys.stdout.buffer.write(host.answer(Home.current(), line))
        sys.stdout.buffer.flush()


def find(name: str | None) -> "Folder":
    """The gateway with this name or address. Its name may lack the suffix."""
    from pulumi_skyserve.gateway.folder import Folder

    home, wanted = Home.current(), os.path.basename(name or "")
    every = Folder.all(home)
    found = [each for each in every if wanted in ("", each.name, each.name.rpartition("-")[0])]
    if len(found) == 1:
        return found[0]
    if not every:
        raise SkyServeError(f"There is no gateway in {home.root}. `pulumi up` makes one.")
    raise SkyServeError(f"Name one of these gateways: {', '.join(each.name for each in every)}.")


def _status(folder: "Folder") -> dict[str, Any]:
    import msgspec

    from pulumi_skyserve.gateway import client, launcher
    from pulumi_skyserve.model.address import LOCAL
    from pulumi_skyserve.model.gateway import GatewayAddress

    seen = client.Gateway(GatewayAddress(LOCAL, folder.name)).describe()
    routes = [
        {
            **{name: getattr(each.route, name) for name in ("service", "controller", "owner")},
            **msgspec.to_builtins(each.route.options),
            "standby": each.standby,
            "replicas": each.routed,
            "problem": each.problem or (each.signal.problem if each.signal else ""),
            "scaling": msgspec.to_builtins(each.route.scaling),
            "holds_schedule": bool(each.signal and each.signal.holds_schedule),
        }
        for each in seen.routes
    ]
    shown = ("name", "owner", "models", "requests_per_minute")
    return {
        "name": seen.name,
        "owner": seen.owner.name,
        "listen": str(seen.settings.listen),
        "tls": bool(seen.settings.tls),
        "serving": not seen.problem,
        "problem": seen.problem,
        "pids": launcher.pids(folder),
        "folder": str(folder.root),
        "routes": routes,
        "keys": [{name: getattr(key, name) for name in shown} for key in seen.keys],
    }


def _print_status(found: dict[str, Any]) -> None:
    state = f"doesn't serve: {found['problem']}" if found["problem"] else "serves"
    click.echo(f"{found['name']} on {found['listen']} {state}. Its files are in {found['folder']}.")
    routes = [
        [
            *(each[name] for name in ("model", "service", "controller", "priority", "weight")),
            "standby" if each["standby"] else _replicas(each),
            "" if found["problem"] else each["problem"],
        ]
        for each in found["routes"]
    ]
    keys = [
        [
            each["name"],
            "all" if each["models"] is None else ", ".join(each["models"]),
            each["requests_per_minute"],
            each["owner"],
        ]
        for each in found["keys"]
    ]
    for headings, rows in (
        (["MODEL", "SERVICE", "CONTROLLER", "PRIORITY", "WEIGHT", "REPLICAS", "PROBLEM"], routes),
        (["KEY", "MODELS", "PER MINUTE", "OWNER"], keys),
    ):
        if rows:
            click.echo()
            terminal.print_table(headings, rows)


def _replicas(route: dict[str, Any]) -> str:
    parts = [f"{n} of version {version}" for version, n in sorted(route["replicas"].items())]
    return ", ".join([*parts, "keeps the schedule"] if route["holds_schedule"] else parts)
