"""Preparing a replica's home folder, and the commands that run in it."""

import shlex
import shutil
import sys
import time
from pathlib import Path

from pulumi_skyserve import task as tasks
from pulumi_skyserve.controller.process import git_workdir, port_rewrite, shell, variables
from pulumi_skyserve.controller.process.group import LaunchSpec
from pulumi_skyserve.controller.store.folder import ServiceFolder
from pulumi_skyserve.controller.store.records import JobRecord, ReplicaRecord
from pulumi_skyserve.controller.store.stored_version import Version
from pulumi_skyserve.model import gpus


def build(
    files: ServiceFolder,
    version: Version,
    replica: ReplicaRecord,
    rewrite: port_rewrite.Rewrite,
    secrets: list[str],
) -> LaunchSpec:
    """Copy the task's files into a fresh folder. This blocks, so call it in a thread."""
    folder, task = files.shell_safe_replica(replica.replica_id), version.task
    cwd = _workdir(folder)
    cwd.mkdir(parents=True)
    _copy_sources(files, task, cwd)

    machine, own = variables.of_machine(version, cwd.parent), variables.of_task(version, replica)
    own |= gpus.variables(gpus.of_replica(folder))
    run, banner = rewrite.script(task.run or "", replica.port), ""
    if task.port is not None:
        moved = rewrite.variables(task.envs, replica.port)
        offered = alternate_port(replica.port) if rewrite.guessed else replica.port
        own |= moved | {"SKYSERVE_PORT": str(offered)}
        lines = zip((task.run or "").split("\n"), run.split("\n"), strict=True)
        changes = [*(new.strip() for old, new in lines if old != new), *(f"${n}" for n in moved)]
        banner = f"[skyserve] SKYSERVE_PORT={offered}\n"
        for change in changes:
            banner += f"[skyserve] port {task.port} rewritten to {replica.port}: {change}\n"

    steps, path = [], machine["PATH"]
    if isinstance(repository := task.document.get("workdir"), dict):
        fetch = folder / "fetch.sh"
        fetch.write_text(git_workdir.script(repository, own, folder / "key"), encoding="utf-8")
        steps.append(("fetch", [shell.bash(path), str(fetch)]))
    if task.setup:
        given = own | variables.of_setup(task)
        steps.append(("setup", shell.command(folder / "setup.sh", task.setup, cwd, given, path)))
    if task.port is not None:
        given = own | variables.of_run(task)
        steps.append(("run", shell.command(folder / "run.sh", run, cwd, given, path)))
    return LaunchSpec(steps, cwd, machine | own, secrets, banner)


def alternate_port(port: int) -> int:
    """Return `SKYSERVE_PORT` for a replica whose script was rewritten on a guess.

    It differs from the rewritten port, so the port that the replica binds shows whether the guess
    was right.
    """
    return port - 10000


def job_spec(
    files: ServiceFolder,
    version: Version,
    worker: ReplicaRecord,
    job: JobRecord,
    source: Path,
    secrets: list[str],
) -> LaunchSpec:
    """Return the command that runs a job's Python source in a worker's environment."""
    cwd = _workdir(files.shell_safe_replica(worker.replica_id))
    machine = variables.of_machine(version, cwd.parent)
    own = variables.of_task(version, worker) | variables.of_run(version.task)
    own |= variables.of_job(job) | gpus.variables(gpus.of_replica(files.replica(worker.replica_id)))
    script = shlex.join(["exec", sys.executable, "-u", str(source)])
    command = shell.command(source.with_suffix(".sh"), script, cwd, own, machine["PATH"])
    return LaunchSpec([("the command", command)], cwd, machine | own, secrets)


def _workdir(folder: Path) -> Path:
    return folder / "home" / "sky_workdir"


def _copy_sources(files: ServiceFolder, task: tasks.Task, workdir: Path) -> None:
    for key, reference in tasks.local_sources(task.document).items():
        if key[0] == "workdir":
            _copy(files.content(reference), workdir)
    for destination, reference in task.document.get("file_mounts", {}).items():
        inside_home = destination == "~" or destination.startswith("~/")
        target = workdir.parent / destination[2:] if inside_home else workdir / destination
        _copy(files.content(reference), target)


def _copy_file(source: str, target: str) -> None:
    """Copy a file and yield the core, so that a large copy doesn't delay requests."""
    shutil.copy2(source, target)
    time.sleep(1e-5)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True, copy_function=_copy_file)
    else:
        if target.is_symlink():  # Writing through it would change a file outside the replica.
            target.unlink()
        shutil.copy(source, target)
