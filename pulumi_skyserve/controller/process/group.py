"""The processes of one replica or job, seen from the controller."""

import asyncio
import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from pulumi_skyserve import log_writer, processes
from pulumi_skyserve.controller import supervisor

UID_VARIABLE = "SKYSERVE_PROCESS_UID"
_POLL_SECONDS = 1


@dataclasses.dataclass(frozen=True)
class LaunchSpec:
    """The commands that a supervisor is to run, with their folder and environment."""

    steps: Sequence[tuple[str, list[str]]]
    cwd: Path
    env: dict[str, str] = dataclasses.field(repr=False)
    secrets: Sequence[str] = dataclasses.field(repr=False)
    banner: str = ""


@dataclasses.dataclass(frozen=True)
class Progress:
    """How far a supervisor has got. `code` is set when its last step has ended."""

    pid: int | None = None
    step: str = ""
    code: int | None = None

    def __str__(self) -> str:
        if self.code is not None and self.code < 0:
            return f"{self.step} was killed by signal {-self.code}"
        return f"{self.step} exited with code {self.code}"


class Group:
    """A supervisor and all of its descendants.

    The supervisor keeps a FIFO open, and writes to it at each step. Any controller, even a later
    one, can tell from the FIFO whether the supervisor is alive, and trusts its stored pid only
    then.
    """

    def __init__(self, folder: Path, uid: str, log: Path) -> None:
        self._folder, self._uid, self._log = folder, uid, log
        # A supervisor of an earlier release may still run, so its name for the FIFO stays.
        self._fifo_path = folder / "bell"
        self._fifo: int | None = None
        self._on_change: Callable[[], None] | None = None
        self._next_poll: asyncio.TimerHandle | None = None
        self._child: subprocess.Popen[bytes] | None = None

    def spawn(self, spec: LaunchSpec) -> None:
        """Start the supervisor. This blocks, so call it in a thread."""
        os.mkfifo(self._fifo_path)
        fifo = os.open(self._fifo_path, os.O_RDWR)
        uid_variable = {UID_VARIABLE: self._uid}
        libraries = {k: v for k, v in os.environ.items() if k.endswith("LIBRARY_PATH")}
        try:
            self._child = subprocess.Popen(
                [sys.executable, "-I", "-S", supervisor.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                cwd=spec.cwd,
                env=uid_variable | libraries,
                pass_fds=[fifo],
                start_new_session=True,
            )
        finally:
            os.close(fifo)
        message = {
            "steps": spec.steps,
            "env": spec.env | uid_variable,
            "secrets": spec.secrets,
            "banner": spec.banner,
            "log": str(self._log),
            "log_limit": log_writer.LIMIT_BYTES,
            "progress": str(self._folder / "progress"),
            "bell": fifo,
        }
        assert self._child.stdin
        with self._child.stdin as stdin:
            stdin.write(json.dumps(message).encode())

    def watch(self, on_change: Callable[[], None]) -> None:
        """Call `on_change` now, at each step, and when the supervisor dies."""
        if self.alive():
            assert self._fifo is not None
            self._on_change = on_change
            asyncio.get_running_loop().add_reader(self._fifo, on_change)
            self._poll()
        on_change()

    def unwatch(self) -> None:
        self._on_change = None
        if self._next_poll:
            self._next_poll.cancel()
        if self._fifo is not None:
            asyncio.get_running_loop().remove_reader(self._fifo)

    def alive(self) -> bool:
        try:
            if self._fifo is None:
                self._fifo = os.open(self._fifo_path, os.O_RDONLY | os.O_NONBLOCK)
            while os.read(self._fifo, 64):
                # This read took the bytes that would have woken the watcher, so wake it here.
                asyncio.get_running_loop().call_soon(self._notify)
        except BlockingIOError:
            return True
        except (FileNotFoundError, NotADirectoryError):
            pass
        return False

    def _poll(self) -> None:
        """Poll the FIFO, since on macOS the event loop isn't told when its last writer exits."""
        if self.alive():
            self._next_poll = asyncio.get_running_loop().call_later(_POLL_SECONDS, self._poll)
        else:
            self._notify()

    def _notify(self) -> None:
        if self._on_change:
            self._on_change()

    def progress(self) -> Progress:
        try:
            return Progress(**json.loads((self._folder / "progress").read_bytes()))
        except (OSError, ValueError):
            return Progress()

    def leader(self) -> int | None:
        """Return the supervisor's pid while it lives. That is also the group and session id."""
        pid = self._child.pid if self._child else self.progress().pid
        return pid if self.alive() else None

    async def members(self) -> list[psutil.Process]:
        return await asyncio.to_thread(_members, self.leader(), self._uid)

    async def stop(self, grace_seconds: float) -> None:
        """Send SIGTERM, then SIGKILL after `grace_seconds`. Return when no process is left."""
        self.unwatch()
        # A shell that is still starting checks this file: see `shell`.
        notice = self._folder / "stopping"
        with contextlib.suppress(OSError):
            notice.touch()
        members = await self.members()
        leader = self.leader()
        if leader:
            with contextlib.suppress(OSError):
                os.killpg(leader, signal.SIGTERM)
        for member in members:
            with contextlib.suppress(psutil.Error, OSError):
                if os.getpgid(member.pid) != leader:
                    member.terminate()
        exited = await _wait_for_exit(members, grace_seconds)
        # On Linux a supervisor exits only after its descendants, so its exit shows that they have.
        if not (exited and leader and psutil.LINUX):
            while members := [*filter(processes.running, members), *await self.members()]:
                for member in members:
                    with contextlib.suppress(psutil.Error):
                        member.kill()
                await _wait_for_exit(members, 1)
        with contextlib.suppress(OSError):
            notice.unlink()
        if self._child:
            self._child.wait()
        if self._fifo is not None:
            os.close(self._fifo)
            self._fifo = None


async def _wait_for_exit(members: list[psutil.Process], seconds: float) -> bool:
    deadline, pause = time.monotonic() + seconds, 0.005
    while any(map(processes.running, members)):
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return True


def _members(leader: int | None, uid: str) -> list[psutil.Process]:
    found: set[psutil.Process] = set()
    if leader:
        with contextlib.suppress(psutil.Error):
            found.add(process := psutil.Process(leader))
            found.update(process.children(recursive=True))
    if not (leader and psutil.LINUX):
        found.update(_sessions_with_uid(uid))
    return [process for process in found if processes.running(process)]


def _sessions_with_uid(uid: str) -> list[psutil.Process]:
    """Return whole sessions that carry this uid, as some programs overwrite their environment."""
    by_session: dict[int, list[psutil.Process]] = {}
    sessions = set()
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process, session = psutil.Process(pid), os.getsid(pid)
            by_session.setdefault(session, []).append(process)
            if process.environ().get(UID_VARIABLE) == uid:
                sessions.add(session)
    return [process for session in sessions for process in by_session[session]]
