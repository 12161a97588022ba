"""Starting and stopping a gateway's processes on this machine."""

import os
import shutil
import sys
from typing import NoReturn

from pulumi_skyserve import processes
from pulumi_skyserve.client.errors import RefusedError
from pulumi_skyserve.gateway import pid_files
from pulumi_skyserve.gateway.envoy import binary
from pulumi_skyserve.gateway.folder import Folder
from pulumi_skyserve.model import sky_config

_FOREGROUND = "--foreground"
#: These lead to logins that last. A token in the environment is one run's, so it isn't passed on.
_FOR_LOGINS = ("NETRC", "SKYPILOT_API_COOKIE_FILE", "SKYPILOT_USER", "SKYPILOT_USER_ID")


def is_started(folder: Folder) -> bool:
    """Whether any of its processes runs. Envoy alone still serves."""
    return any(pids(folder).values())


def pids(folder: Folder) -> dict[str, int | None]:
    files = (folder.supervisor_pid, folder.agent_pid, folder.envoy_pid)
    return {each.stem: found.pid if (found := pid_files.holder(each)) else None for each in files}


def start(folder: Folder) -> None:
    """Start the supervisor in the background, unless it runs. Hold the start lock."""
    if pid_files.holder(folder.supervisor_pid):
        return
    binary.find()
    folder.prepare()
    extra = {
        name: os.environ[name] for name in (*_FOR_LOGINS, "SSH_AUTH_SOCK") if name in os.environ
    }
    extra |= sky_config.paths()
    try:
        processes.start_daemon(__package__, [str(folder.root)], folder.agent_log, os.environ, extra)
    except processes.StartError as error:
        raise RefusedError(f"The gateway did not start: {error}") from None


def become_supervisor(folder: Folder) -> NoReturn:
    """Replace this process with the supervisor. One in the background leaves its agent to it."""
    binary.find()
    folder.load()
    folder.prepare()
    with processes.locked(folder.start_lock):
        if other := pid_files.holder(folder.supervisor_pid):
            if _FOREGROUND in other.cmdline():
                raise RefusedError(
                    f"{folder.name} already runs in the foreground (pid {other.pid})."
                )
            other.kill()
        held = pid_files.take(folder.supervisor_pid)
    os.set_inheritable(held, True)
    os.execv(sys.executable, [sys.executable, "-m", __package__, str(folder.root), _FOREGROUND])


def stop(folder: Folder) -> None:
    """Hold the start lock."""
    for each in (folder.supervisor_pid, folder.agent_pid, folder.envoy_pid):
        pid_files.end(each)
    shutil.rmtree(folder.claims, ignore_errors=True)
    sockets = folder.agent_socket, folder.admin_socket, folder.discovery_socket
    for each in (*sockets, folder.waiting_socket):
        each.unlink(missing_ok=True)


def purge(folder: Folder) -> None:
    stop(folder)
    shutil.rmtree(folder.root)
