"""The processes that a test's own controller home has given rise to."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import psutil

from pulumi_skyserve import processes


def command(*args, check=True, **options):
    """Run `pulumi-skyserve`."""
    argv = [sys.executable, "-m", "pulumi_skyserve", *map(str, args)]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=300, check=False, **options)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def command_json(*args, **options):
    return json.loads(command(*args, "--json", **options).stdout)


def replica_processes(home):
    """Every process that works in a replica's folder under this home, even a deleted one."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.cwd().startswith(str(home.services)) and processes.running(process):
                found.append(process)
    return found


def daemons(home):
    """The controller and the load balancers of this home, by their modules' names."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            words = process.cmdline()
            if words[1:2] == ["-m"] and words[3:] == [str(home.root)]:
                found.append((words[2].rpartition(".")[2], process.pid))
    return sorted(found)


def kill(*pids):
    """SIGKILL them all at one moment, so that none can start another again."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in filter(None, pids):
            os.kill(pid, number)
    assert all(processes.wait_for_exit(pid, 30) for pid in filter(None, pids))


def alive(pid):
    try:
        return processes.running(psutil.Process(pid))
    except psutil.NoSuchProcess:
        return False
