"""What each kind of controller can do. The address decides it, so a preview needs no call.

The fields' docstrings are the rows of the table in `docs/reference/controllers.md`.
"""

import contextlib
import dataclasses
import shlex

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.model import portability, sky_config
from pulumi_skyserve.model.address import Address


@dataclasses.dataclass(frozen=True)
class Capabilities:
    """The defaults are those of SkyPilot, reached through its skylet."""

    provisions: bool = True
    """Launch machines, with their GPUs, spot, images, buckets and several nodes"""
    prepares_tasks: bool = False
    """Look up volumes, fill buckets, and supply secrets that the server stores"""
    has_workspaces: bool = False
    """Launch in a `workspace`, with the config of `sky` and the server's admin policy"""
    keeps_replicas_with_files: bool = False
    """Keep replicas through a new count, probe or rollback, with a bucket mount or large files"""
    keeps_content: bool = True
    """Keep the files of every revision, so that a rollback needs no git or cache"""
    keeps_routing: bool = True
    """Rule out a gap at the endpoint in an update that keeps replicas"""
    settles_replicas: bool = False
    """Let a replica settle before it takes traffic, even with no `checks` or `trial`"""
    delays_after_update: bool = False
    """Keep to `downscale_delay_seconds` in an update, and not size for the traffic at once"""
    updates_overprovision: bool = False
    """Change `num_overprovision`"""
    swaps_autoscalers: bool = False
    """Turn off spot fallback, or a `target_qps_per_replica` for each GPU, in an update"""
    rewrites_annotation: bool = True
    """Change the ownership annotation without making a version"""
    makes_room: bool = False
    """With `max_unavailable`, launch a replica only once an old one has gone"""
    drains_workers: bool = False
    """Let a pool's jobs finish in an update"""
    terminates_workers: bool = False
    """Accept `pulumi-skyserve jobs`, and end one worker for a `Replica` of a pool"""
    removes_broken: bool = False
    """Remove a `CONTROLLER_FAILED` service and its replicas, without `purge`"""
    traffic_metrics: bool = False
    """Count requests and measure processes"""
    exact_names: bool = False
    """Tell apart names that differ only in case, or in `-`, `_` and `.`"""
    routes_at_once: bool = False
    """Answer at the endpoint as soon as a replica is ready"""
    lag_seconds: float = 25
    """Seconds that its status or its load balancer may lag behind a change"""
    provision_seconds: float = 1800
    """Seconds that a rollout's default timeout allows for machines and `setup`"""
    drain_seconds: float = 120
    """Seconds that a replica may take to finish its requests before it is ended"""
    teardown_seconds: float = 1200
    """Seconds that a teardown may take"""
    last_open_port: int | None = 30020
    """The last endpoint port that its firewall opens"""


LOCAL = Capabilities(
    provisions=False,
    keeps_replicas_with_files=True,
    settles_replicas=True,
    delays_after_update=True,
    updates_overprovision=True,
    swaps_autoscalers=True,
    makes_room=True,
    drains_workers=True,
    terminates_workers=True,
    removes_broken=True,
    traffic_metrics=True,
    exact_names=True,
    routes_at_once=True,
    lag_seconds=0,
    provision_seconds=600,
    drain_seconds=600,
    teardown_seconds=120,
    last_open_port=None,
)
SKYLET = Capabilities()
API_SERVER = Capabilities(
    prepares_tasks=True,
    has_workspaces=True,
    keeps_content=False,
    keeps_routing=False,
    rewrites_annotation=False,
)


def of(address: Address) -> Capabilities:
    if address.scheme == "local":
        return LOCAL
    return SKYLET if address.scheme in ("grpc", "ssh") else API_SERVER


def refusal(task: tasks.Task, address: Address) -> str | None:
    """Say why this controller can't run the task, and which can. None means that it can."""
    can = of(address)
    if not can.provisions:
        return portability.beyond_one_machine(task)
    return None if can.prepares_tasks else portability.beyond_skylet(task)


def refuse_misplaced(task: tasks.Task, address: Address, *, by_default: bool) -> None:
    """Raise unless the task can run there. `by_default` says that nobody chose the controller."""
    if by_default and (wanted := portability.wants_machines(task)):
        raise SkyServeError(
            f"The task asks for {' and '.join(wanted)}, but no controller is named. "
            f"{_how_to_name_one()}, or set it to `local` to run on this machine."
        )
    if problem := refusal(task, address):
        raise SkyServeError(problem)


def refuse_workspace(workspace: str | None, address: Address) -> None:
    can = of(address)
    if workspace and can.provisions and not can.has_workspaces:
        raise SkyServeError(
            f"workspace: {address} bypasses the API server, which alone knows workspaces. Use that "
            "server (https://) as the controller, or name no `workspace` or skyserve:workspace."
        )


def _how_to_name_one() -> str:
    command = "pulumi config set skyserve:controller"
    with contextlib.suppress(SkyServeError):  # A hint must not hide the error.
        if logins := sky_config.logins():
            server = str(logins[0].server)
            return (
                f"`sky` is logged in to {server}. To use it, run `{command} {shlex.quote(server)}`"
            )
    return f"Run `{command} https://HOST` (or ssh://HOST, or grpc://HOST:PORT)"
