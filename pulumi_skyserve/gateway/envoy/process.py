"""Envoy's process. It has a session of its own, so it serves on when the agent dies."""

import collections
import contextlib
import os
import subprocess

import psutil

from pulumi_skyserve import processes
from pulumi_skyserve.gateway import folder as folders
from pulumi_skyserve.gateway import pid_files
from pulumi_skyserve.gateway.envoy import binary, config

#: Each has its own copy of the keys and the clusters.
_MOST_WORKERS = 4
_OPTIONS = (
    "--disable-hot-restart",
    # Envoy would log each poll that finds no agent.
    *("--log-level", "warning", "--component-log-level", "config:error"),
    # A canary's failures are counted only once they have been written.
    *("--file-flush-interval-msec", "100"),
    # After a new certificate or port, old connections end with their requests, or after a day.
    *("--drain-strategy", "immediate", "--drain-time-s", "86400"),
)
#: The shell's input is the locked pid file. It writes its own pid there, which is then Envoy's.
_WITH_PID_FILE = ("sh", "-c", 'echo $$ >&0; exec "$@"', "sh")
_OPEN = (psutil.CONN_ESTABLISHED, psutil.CONN_SYN_SENT, psutil.CONN_CLOSE_WAIT)


class Envoy:
    def __init__(self, folder: folders.Folder) -> None:
        """This takes back the Envoy that an earlier agent left, if there is one."""
        self._folder = folder
        self._process = pid_files.holder(folder.envoy_pid)
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        if self._child:
            return self._child.poll() is None
        return self._process is not None and processes.running(self._process)

    def start(self) -> None:
        folder = self._folder
        # A client's connection may need one to a replica too.
        connections = max(100, processes.raise_file_limit() // 2 - 1000)
        bootstrap = config.bootstrap(folder.admin_socket, folder.discovery_socket, connections)
        folders.write(folder.bootstrap, bootstrap)
        workers = min(_MOST_WORKERS, os.cpu_count() or 1)
        command = [binary.find(), "-c", str(folder.bootstrap), "--concurrency", str(workers)]
        with open(pid_files.lock(folder.envoy_pid)) as lock, open(folder.envoy_log, "ab") as log:
            self._child = subprocess.Popen(
                [*_WITH_PID_FILE, *command, *_OPTIONS],
                stdin=lock,
                stdout=log,
                stderr=log,
                env=processes.inheritable(os.environ),
                start_new_session=True,
            )
        self._process = psutil.Process(self._child.pid)

    def connections(self) -> collections.Counter[tuple[str, int]]:
        """Envoy's open connections, by the address and port of their far end.

        Envoy forgets the requests of a backend that it no longer has, but closes its idle
        connections. So each connection that remains to it is one open request.
        """
        with contextlib.suppress(psutil.NoSuchProcess):
            found = self._process.net_connections("tcp") if self._process else []
            ends = (each.raddr for each in found if each.status in _OPEN)
            return collections.Counter((end[0], end[1]) for end in ends if end)
        return collections.Counter()

    def kill(self) -> None:
        if self._process:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._process.kill()
