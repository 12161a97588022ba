"""The `controller` command, which starts, stops and inspects the local controller."""

import click

from pulumi_skyserve.cli import common, terminal
from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.home import Home


@click.group()
def controller() -> None:
    """Manage the local controller. Any call that needs it also starts it."""


@controller.command()
@common.json_option
def start(as_json: bool) -> None:
    """Start the controller, unless it runs already."""
    launcher.ensure_running(Home.current())
    _print_status(as_json)


@controller.command()
@click.option(
    "--replicas", is_flag=True, help="Also end its replicas. The next start relaunches them."
)
@common.json_option
def stop(replicas: bool, as_json: bool) -> None:
    """Stop the controller. Services are kept, but their endpoints close until it starts again."""
    home = Home.current()
    if replicas and home.database.exists():
        launcher.ensure_running(home)  # Only the daemon knows which replicas it left running.
    was = launcher.stop(home, replicas)
    if was and not as_json:
        click.echo(f"The controller in {home.root} has stopped.")
    else:
        _print_status(as_json)
    if was and was.replicas and not replicas:
        click.echo(
            f"{was.replicas} replica(s) keep running, and the next start takes them back. "
            "`pulumi-skyserve controller stop --replicas` ends them.",
            err=True,
        )


@controller.command()
@common.json_option
def status(as_json: bool) -> None:
    """Say whether the controller runs."""
    _print_status(as_json)


def _print_status(as_json: bool) -> None:
    home = Home.current()
    found = launcher.describe(home)
    if as_json:
        terminal.print_json(
            {
                "running": found is not None,
                "pid": found.pid if found else None,
                "balancer_pid": (found.balancer_pid or None) if found else None,
                "version": found.package_version if found else None,
                "home": str(home.root),
                "socket": str(home.socket),
                "log": str(home.log),
            }
        )
    elif found:
        click.echo(
            f"The controller is running (pid {found.pid}) in {home.root}, with "
            f"{found.services} service(s) and {found.replicas} replica(s)."
        )
    else:
        click.echo(f"The controller in {home.root} is not running.")
