"""A parent for one server that also inherits whatever the server detaches.

SkyPilot detaches jobs and services. As a Linux subreaper the keeper becomes their parent, so it can
end exactly the lab's processes, by id. It does so when its stdin closes, which also happens when
the process that owns the lab is killed.
"""

import contextlib
import ctypes
import os
import pathlib
import select
import signal
import subprocess
import sys

import psutil

PR_SET_CHILD_SUBREAPER = 36


class Keeper:
    """The owner's end: starts and stops the server, and at last everything below it."""

    def __init__(self, command: list, env: dict[str, str], log: pathlib.Path) -> None:
        self.log = log
        with open(log, "ab") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-I", __file__, *map(str, command)],
                env=env,
                cwd=env["HOME"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                text=True,
                start_new_session=True,
            )

    def start(self) -> None:
        """Start the server unless it is running."""
        self._ask("start")

    def stop(self) -> None:
        """End the server and its children. What it detached keeps running."""
        self._ask("stop")

    def running(self) -> bool:
        return self._ask("poll") == "running"

    def processes(self) -> list[psutil.Process]:
        return psutil.Process(self._process.pid).children(recursive=True)

    def close(self) -> None:
        self._process.communicate(timeout=60)

    def _ask(self, word: str) -> str:
        print(word, file=self._process.stdin, flush=True)
        return self._process.stdout.readline().strip()


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def _reap(server: subprocess.Popen | None) -> None:
    for child in psutil.Process().children():
        if server and child.pid == server.pid:
            server.poll()
        else:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(child.pid, os.WNOHANG)


def _serve(command: list[str]) -> None:
    server = None
    while True:
        asked = select.select([sys.stdin], [], [], 2)[0]
        with contextlib.suppress(ChildProcessError):
            if os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                _reap(server)
        if not asked:
            continue
        word = sys.stdin.readline().strip()
        if not word:
            return
        running = server is not None and server.poll() is None
        if word == "start" and not running:
            server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr)
        elif word == "stop" and running:
            top = psutil.Process(server.pid)
            _kill([top, *top.children(recursive=True)])
            server.wait()
        print("running" if running else "stopped", flush=True)


def main() -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "prctl")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        _serve(sys.argv[1:])
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        while left := psutil.Process().children(recursive=True):
            _kill(left)
            _reap(None)


if __name__ == "__main__":
    main()
