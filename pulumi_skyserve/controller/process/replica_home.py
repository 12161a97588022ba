"""A replica's own home folder, and the orders that run in it."""

import os
import shutil
import sys
from pathlib import Path

from pulumi_skyserve import task as tasks
from pulumi_skyserve.controller.process import rewrite
from pulumi_skyserve.controller.process.group import Orders
from pulumi_skyserve.controller.store.folder import ServiceFolder
from pulumi_skyserve.controller.store.records import ReplicaRecord
from pulumi_skyserve.controller.store.stored_version import Version
from pulumi_skyserve.traffic.backends import LOOPBACK

_FETCH = """\
set -e
export HOME="$SKYSERVE_USER_HOME" GIT_TERMINAL_PROMPT=0
git init -q .
git fetch -q --depth 1 -- "$SKYSERVE_GIT_URL" "$SKYSERVE_GIT_REF" ||
  git fetch -q --tags -- "$SKYSERVE_GIT_URL" '+refs/heads/*:refs/remotes/origin/*'
git checkout -q "$SKYSERVE_GIT_REF" -- 2>/dev/null || git checkout -q FETCH_HEAD --
"""


def build(
    files: ServiceFolder, version: Version, replica: ReplicaRecord, secrets: list[str]
) -> Orders:
    """Copy the task's files into a fresh folder. This blocks, so call it in a thread."""
    folder, task = files.replica(replica.replica_id), version.task
    cwd = workdir(files, replica)
    cwd.mkdir(parents=True)
    for key, reference in tasks.local_sources(task.document).items():
        if key[0] == "workdir":
            _copy(files.content(reference), cwd)
    for destination, reference in task.document.get("file_mounts", {}).items():
        inside_home = destination == "~" or destination.startswith("~/")
        target = cwd.parent / destination[2:] if inside_home else cwd / destination
        _copy(files.content(reference), target)

    env = environment(files, version, replica)
    scripts, banner = {}, ""
    if isinstance(repository := task.document.get("workdir"), dict):
        scripts["fetch"] = _FETCH
        env["SKYSERVE_USER_HOME"] = version.record.environment.get("HOME", "/")
        env["SKYSERVE_GIT_URL"] = repository["url"]
        env["SKYSERVE_GIT_REF"] = repository.get("ref") or "HEAD"
    scripts["setup"] = task.setup or ""
    if task.port is not None:
        written = task.run or ""
        scripts["run"] = rewrite.rewrite(written, task.port, replica.port)
        banner = f"[skyserve] SKYSERVE_PORT={replica.port}\n"
        for old, new in zip(written.split("\n"), scripts["run"].split("\n"), strict=True):
            if old != new:
                change = f"port {task.port} rewritten to {replica.port}"
                banner += f"[skyserve] {change}: {new.strip()}\n"
    bash = shutil.which("bash", path=env["PATH"]) or "/bin/bash"
    steps = []
    for step, script in scripts.items():
        if script or step == "run":
            # The script goes in a file, as it may hold a secret and command lines are public.
            (folder / f"{step}.sh").write_text(script, encoding="utf-8")
            steps.append((step, [bash, str(folder / f"{step}.sh")]))
    return Orders(steps, cwd, env, secrets, banner)


def workdir(files: ServiceFolder, replica: ReplicaRecord) -> Path:
    return files.replica(replica.replica_id) / "home" / "sky_workdir"


def environment(files: ServiceFolder, version: Version, replica: ReplicaRecord) -> dict[str, str]:
    inherited, task = version.record.environment, version.task
    path = [inherited.get("PATH", os.defpath), os.path.dirname(sys.executable)]
    user_cache = os.path.join(inherited.get("HOME", "/"), ".cache")
    env = {
        **inherited,
        "PATH": os.pathsep.join(path),
        "HOME": str(workdir(files, replica).parent),
        # The replicas share a cache, so that a model or a wheel is downloaded only once.
        "XDG_CACHE_HOME": inherited.get("XDG_CACHE_HOME", user_cache),
        "PYTHONUNBUFFERED": "1",
        "SKYPILOT_NUM_NODES": "1",
        "SKYPILOT_NODE_RANK": "0",
        "SKYPILOT_NODE_IPS": LOOPBACK,
        "SKYPILOT_NUM_GPUS_PER_NODE": f"{task.accelerators[0][1]:g}" if task.accelerators else "0",
        **task.envs,
        **task.secrets,
        "SKYPILOT_SERVE_REPLICA_ID": str(replica.replica_id),
    }
    if replica.port:
        env["SKYSERVE_PORT"] = str(replica.port)
    return env


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    else:
        if target.is_symlink():  # Writing through it would change a file outside the replica.
            target.unlink()
        shutil.copy(source, target)
