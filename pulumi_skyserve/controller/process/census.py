"""Finding out who listens on this machine's ports."""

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
#: A holder can be missed while it forks, so it is looked for this many times.
_SEARCHES = 3


@dataclasses.dataclass(frozen=True)
class Holder:
    pid: int
    #: That of the replica or job that it belongs to; empty if there is none.
    uid: str = ""
    program: str = ""
    cwd: str = ""


@dataclasses.dataclass(frozen=True)
class Listener:
    port: int
    #: None if it can't be seen, as when it is another user's.
    holder: Holder | None
    #: 0 where the system doesn't tell.
    inode: int = 0


class Survey:
    """The listeners of one moment."""

    def __init__(self, listeners: Iterable[Listener]) -> None:
        self._by_port: dict[int, list[Listener]] = collections.defaultdict(list)
        self._by_uid: dict[str, list[Listener]] = collections.defaultdict(list)
        for listener in listeners:
            self._by_port[listener.port].append(listener)
            if listener.holder:
                self._by_uid[listener.holder.uid].append(listener)

    def on(self, port: int) -> list[Listener]:
        return self._by_port.get(port, [])

    def of(self, uid: str) -> list[Listener]:
        return self._by_uid.get(uid, [])


class Census:
    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._last, self._taken_at = Survey([]), 0.0
        #: By inode. A socket keeps its owner, so each is looked for only when it is new.
        self._holders: dict[int, Holder] = {}
        self._missed: dict[int, int] = {}

    async def take(self) -> Survey:
        """It is no older than this call. Callers that come together share one."""
        asked_at = time.monotonic()
        async with self._lock:
            if self._taken_at <= asked_at:
                started = time.monotonic()
                self._last = Survey(await asyncio.to_thread(self._listeners))
                self._taken_at = started
            return self._last

    def _listeners(self) -> list[Listener]:
        ports = listening.sockets()
        if ports is None:
            return _ask_each_process()
        holders = {inode: each for inode, each in self._holders.items() if inode in ports}
        missed = {inode: self._missed.get(inode, 0) for inode in ports.keys() - holders.keys()}
        holders |= _holders([inode for inode, count in missed.items() if count < _SEARCHES])
        self._holders, self._missed = holders, {inode: n + 1 for inode, n in missed.items()}
        if missed.keys() - holders.keys():  # One that closed meanwhile is no hidden listener.
            still = listening.sockets() or {}
            ports = {inode: port for inode, port in ports.items() if inode in still}
        return [Listener(port, holders.get(inode), inode) for inode, port in ports.items()]


def _holders(inodes: Collection[int]) -> dict[int, Holder]:
    wanted, found = {f"socket:[{inode}]": inode for inode in inodes}, {}
    for pid in reversed(psutil.pids()) if wanted else ():  # New sockets are mostly in new ones.
        with contextlib.suppress(OSError, psutil.Error):
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(FileNotFoundError):
                    if (target := os.readlink(link := f"/proc/{pid}/fd/{descriptor}")) in wanted:
                        holder = _holder(psutil.Process(pid))
                        # A child has its parent's sockets until just before it becomes a replica.
                        if os.readlink(link) == target:
                            found[wanted.pop(target)] = holder
        if not wanted:
            break
    return found


def _ask_each_process() -> list[Listener]:
    """The way that works everywhere. It is slower, and shows only this user's listeners."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if _ports(process):
                holder = _holder(process)  # Its ports are read after it, as in `_holders`.
                found += [Listener(port, holder) for port in _ports(process)]
    return found


def _ports(process: psutil.Process) -> list[int]:
    return [
        each.laddr[1]
        for each in process.net_connections("tcp")
        if each.status == psutil.CONN_LISTEN and each.laddr and each.laddr[0] in _LOCAL
    ]


def _holder(process: psutil.Process) -> Holder:
    return Holder(process.pid, _uid(process), process.name(), process.cwd())


def _uid(process: psutil.Process | None) -> str:
    """Some programs overwrite their own environment, so their ancestors are asked too."""
    while process:
        with contextlib.suppress(psutil.AccessDenied):
            if uid := process.environ().get(UID_VARIABLE):
                return uid
        process = process.parent()
    return ""
