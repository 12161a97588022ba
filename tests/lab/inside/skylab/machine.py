"""A replica's "machine": a home folder and a detached process group."""

import contextlib
import json
import os
import pathlib
import shutil
import signal
import subprocess

import psutil

from skylab import ports

# It outlives the task, as a machine would, so that its id stays proof of whose group this is.
JOB = """\
finish() { echo "$1" > ../../status; exec sleep infinity; }
bash ../../setup.sh || finish FAILED_SETUP
echo RUNNING > ../../status
bash ../../run.sh && finish SUCCEEDED
finish FAILED
"""


def copy(source, target):
    os.makedirs(os.path.dirname(target), exist_ok=True)
    if os.path.isdir(source):
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


def machines():
    folder = pathlib.Path.home() / "machines"
    return list(folder.iterdir()) if folder.exists() else []


class Machine:
    """All state is in files, because one process launches a replica and another ends it."""

    def __init__(self, cluster_name):
        self._folder = pathlib.Path.home() / "machines" / cluster_name
        self._home = self._folder / "home"
        self._workdir = self._home / "sky_workdir"
        self.log = self._folder / "run.log"

    def create(self, workdir, mounts, log):
        self.destroy()
        self._workdir.mkdir(parents=True)
        if isinstance(workdir, str):  # Up to 0.14.1, a controller gets this as a mount.
            copy(os.path.expanduser(workdir), self._workdir)
        elif workdir:
            git = {"cwd": self._workdir, "stdout": log, "stderr": log}
            subprocess.check_call(["git", "clone", "--", workdir["url"], "."], **git)
            subprocess.check_call(["git", "checkout", workdir.get("ref") or "HEAD", "--"], **git)
        for destination, source in mounts.items():
            if destination.startswith("/"):
                print(f"The lab puts {destination} at ~/root{destination}.", file=log)
                target = self._home / "root" / destination.lstrip("/")
            elif destination.startswith("~/"):
                target = self._home / destination[2:]
            else:
                target = self._workdir / destination
            if not target.resolve().is_relative_to(self._home):
                raise ValueError(f"{destination} is outside the replica's home")
            copy(os.path.expanduser(source), target)

    def start(self, setup, run, task_env, first_line):
        port = ports.take()
        files = {"job.sh": JOB, "setup.sh": setup, "run.sh": run, "status": "SETTING_UP"}
        for name, text in files.items():
            (self._folder / name).write_text(text or "")
        self.log.write_text(f"{first_line}1 node.\n")
        env = {name: os.environ[name] for name in ("PATH", "LANG", "USER", "TMPDIR")}
        env.update(task_env, HOME=str(self._home), SKYSERVE_PORT=str(port))
        env.update(SKYLAB_REPLICA="1", PYTHONUNBUFFERED="1")
        env.update(SKYSERVE_MOUNT_ROOT=str(self._home / "root"))
        # Through a shell that exits: SkyPilot kills a controller's children before it cleans up.
        detach = ["/bin/bash", "-c", "bash ../../job.sh </dev/null >>../../run.log 2>&1 & echo $!"]
        pid = int(
            subprocess.check_output(detach, cwd=self._workdir, env=env, start_new_session=True)
        )
        record = {"pid": pid, "started": psutil.Process(pid).create_time(), "port": port}
        (self._folder / "process.json").write_text(json.dumps(record))

    def port(self):
        return self._record().get("port")

    def job_status(self):
        if self._process() is None:
            return "FAILED"
        return (self._folder / "status").read_text().strip() or "RUNNING"

    def destroy(self):
        if process := self._process():
            with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
                descendants = process.children(recursive=True)
                os.killpg(os.getpgid(process.pid), signal.SIGKILL)
                for descendant in descendants:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        descendant.kill()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _record(self):
        try:
            return json.loads((self._folder / "process.json").read_text())
        except FileNotFoundError:
            return {}

    def _process(self):
        record = self._record()
        with contextlib.suppress(KeyError, psutil.NoSuchProcess):
            process = psutil.Process(record["pid"])
            same = abs(process.create_time() - record["started"]) < 2
            if same and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None
