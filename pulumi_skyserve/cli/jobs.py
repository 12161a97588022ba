"""The `jobs` command, which runs jobs on a pool of the local controller."""

import getpass
import sys
import time
from typing import Any

import click

from pulumi_skyserve.cli import common, completion, lookup, terminal
from pulumi_skyserve.client import connect
from pulumi_skyserve.client.errors import UnsupportedError
from pulumi_skyserve.client.interface import Controller, JobRunner
from pulumi_skyserve.client.rpc import jobs as queues
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.wire import jobs_pb2

#: A job is Python source. This source execs the user's command, with no shell in between.
_SOURCE = """\
import os, signal, sys
argv = {argv!r}
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
try:
    os.execvp(argv[0], argv)
except OSError as error:
    print(f"{{argv[0]}}: {{error.strerror}}", file=sys.stderr)
    sys.exit(127)
"""
_job_id = click.argument("job_id", metavar="ID", type=click.IntRange(1, 2**62))


@click.group()
def jobs() -> None:
    """Run jobs on a pool of the local controller."""


@jobs.command()
@click.argument("pool", shell_complete=completion.names)
@click.argument("command", nargs=-1, required=True)
@lookup.scope_options
def submit(pool: str, command: tuple[str, ...], scope: lookup.Scope) -> None:
    """Queue COMMAND, given after `--`, and print the job's id. One word is a shell script."""
    ref = scope.ref(pool, "pool")
    queue, pool = _queue_of(ref.controller), ref.name
    if ref.require().kind != "pool":
        raise SkyServeError(f"{pool!r} is a service. Only a pool runs jobs.")
    argv = ["bash", "-c", command[0]] if len(command) == 1 else list(command)
    # The job is named after the program alone, since its arguments may contain a secret.
    program = next((word for word in command[0].split() if "=" not in word), "job")
    added = queue.add(program[:40], _user(), resources=pool, metadata={"pool": pool})
    queue.queue(added, _SOURCE.format(argv=argv), pool)
    click.echo(added.job_id)


@jobs.command()
@common.json_option
@common.controller_option
def queue(as_json: bool, controller: str | None) -> None:
    """List jobs, newest first."""
    found = [_describe(job) for job in _queue_of(_connect(controller)).list()]
    if as_json:
        terminal.print_json(found)
        return
    rows = [
        [job["job_id"], job["pool"], job["name"], job["status"], _when(job["submitted_at"])]
        for job in found
    ]
    terminal.print_table(["ID", "POOL", "NAME", "STATUS", "SUBMITTED"], rows)


@jobs.command()
@_job_id
@common.controller_option
def logs(job_id: int, controller: str | None) -> None:
    """Follow a job to its end. Exits with 0 if it succeeded, 100 if it failed, 103 if cancelled."""
    code = 101
    for reply in _queue_of(_connect(controller)).tail_logs(job_id, follow=True):
        click.echo(reply.log_line, nl=False)
        code = reply.exit_code
    sys.exit(code)


@jobs.command()
@_job_id
@common.controller_option
def cancel(job_id: int, controller: str | None) -> None:
    """End a job, waiting or running."""
    queue = _queue_of(_connect(controller))
    if queue.cancel([job_id]):
        click.echo(f"job {job_id} is cancelled")
    elif (status := queue.statuses([job_id])[job_id]) == "UNSPECIFIED":
        raise SkyServeError(f"There is no job {job_id}. `pulumi-skyserve jobs queue` lists them.")
    else:
        click.echo(f"job {job_id} has ended already: {status}")


def _connect(controller: str | None) -> Controller:
    return connect.shared(common.controller_address(controller))


def _queue_of(controller: Controller) -> queues.Jobs:
    if not isinstance(controller, JobRunner):
        raise UnsupportedError(
            "Only the `local` controller takes jobs from this command. For a pool on "
            f"{controller.address}, use `sky jobs launch --pool`."
        )
    return controller.jobs()


def _describe(job: jobs_pb2.JobInfo) -> dict[str, Any]:
    return {
        "job_id": job.job_id,
        "pool": job.resources,
        "name": job.job_name,
        "user": job.username,
        "status": queues.status_name(job.status),
        "submitted_at": job.submitted_at,
        "started_at": job.start_at or None,
        "ended_at": job.end_at or None,
    }


def _when(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(timestamp))


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's uid may have no name.
        return "unknown"
