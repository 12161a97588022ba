"""Finding out which processes listen on this machine's ports."""

import asyncio
import collections
import contextlib
import dataclasses
import os
import time
from collections.abc import Collection, Iterable

import psutil

from pulumi_skyserve.controller.process.group import UID_VARIABLE
from pulumi_skyserve.traffic import listening

_LOCAL = ("0.0.0.0", listening.LOOPBACK, "::", "::1", f"::ffff:{listening.LOOPBACK}")
#: A socket's process can be missed while it forks, so it is searched for this many times.
_SEARCHES = 3


@dataclasses.dataclass(frozen=True)
class ListeningProcess:
    pid: int
    #: The uid of the replica or job that the process belongs to; empty if there is none.
    uid: str = ""
    program: str = ""
    cwd: str = ""


@dataclasses.dataclass(frozen=True)
class Listener:
    port: int
    #: None if the process can't be seen, as when it is another user's.
    process: ListeningProcess | None
    #: The socket's inode; 0 where the system doesn't report one.
    inode: int = 0


class ListenerTable:
    """The listeners at one moment, indexed by port and by replica."""

    def __init__(self, listeners: Iterable[Listener]) -> None:
        self._by_port: dict[int, list[Listener]] = collections.defaultdict(list)
        self._by_uid: dict[str, list[Listener]] = collections.defaultdict(list)
        for listener in listeners:
            self._by_port[listener.port].append(listener)
            if listener.process:
                self._by_uid[listener.process.uid].append(listener)

    def on(self, port: int) -> list[Listener]:
        return self._by_port.get(port, [])

    def of(self, uid: str) -> list[Listener]:
        return self._by_uid.get(uid, [])


class ListenerLookup:
    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._last, self._taken_at = ListenerTable([]), 0.0
        #: Each socket's process, by inode. Only a socket that is new needs a search.
        self._processes: dict[int, ListeningProcess] = {}
        self._missed: dict[int, int] = {}

    async def current(self) -> ListenerTable:
        """Return a table that is no older than this call. Concurrent callers share one."""
        asked_at = time.monotonic()
        async with self._lock:
            if self._taken_at <= asked_at:
                started = time.monotonic()
                self._last = ListenerTable(await asyncio.to_thread(self._listeners))
                self._taken_at = started
            return self._last

    def _listeners(self) -> list[Listener]:
        ports = listening.sockets()
        if ports is None:
            return _ask_each_process()
        known = {inode: each for inode, each in self._processes.items() if inode in ports}
        missed = {inode: self._missed.get(inode, 0) for inode in ports.keys() - known.keys()}
        known |= _processes_of([inode for inode, count in missed.items() if count < _SEARCHES])
        self._processes, self._missed = known, {inode: n + 1 for inode, n in missed.items()}
        if missed.keys() - known.keys():  # Drop the sockets that closed during the search.
            still = listening.sockets() or {}
            ports = {inode: port for inode, port in ports.items() if inode in still}
        return [Listener(port, known.get(inode), inode) for inode, port in ports.items()]


def _processes_of(inodes: Collection[int]) -> dict[int, ListeningProcess]:
    wanted, found = {f"socket:[{inode}]": inode for inode in inodes}, {}
    for pid in reversed(psutil.pids()) if wanted else ():  # New sockets are mostly in new pids.
        with contextlib.suppress(OSError, psutil.Error):
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(FileNotFoundError):
                    if (target := os.readlink(link := f"/proc/{pid}/fd/{descriptor}")) in wanted:
                        described = _describe(psutil.Process(pid))
                        # A child shares its parent's sockets until it execs, so check again.
                        if os.readlink(link) == target:
                            found[wanted.pop(target)] = described
        if not wanted:
            break
    return found


def _ask_each_process() -> list[Listener]:
    """List the listeners without Linux's help. This is slower, and sees only this user's."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if _ports(process):
                # The ports are read again after this, as in `_processes_of`.
                described = _describe(process)
                found += [Listener(port, described) for port in _ports(process)]
    return found


def _ports(process: psutil.Process) -> list[int]:
    return [
        each.laddr[1]
        for each in process.net_connections("tcp")
        if each.status == psutil.CONN_LISTEN and each.laddr and each.laddr[0] in _LOCAL
    ]


def _describe(process: psutil.Process) -> ListeningProcess:
    return ListeningProcess(process.pid, _uid(process), process.name(), process.cwd())


def _uid(process: psutil.Process | None) -> str:
    """Return a process's replica uid. Some overwrite their environment, so ancestors count too."""
    while process:
        with contextlib.suppress(psutil.AccessDenied):
            if uid := process.environ().get(UID_VARIABLE):
                return uid
        process = process.parent()
    return ""
