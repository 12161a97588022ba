"""The CPU and memory of each replica's processes, and of the controller."""

import collections
import contextlib
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import psutil
from prometheus_client.metrics_core import Metric

from pulumi_skyserve import exposition

PEAK_WINDOW_SECONDS = 60
#: On macOS, psutil gives no CPU time for the children that a process has reaped.
_INHERITS = not psutil.MACOS

#: A service's name and a replica's id.
Key = tuple[str, int]


class Times(NamedTuple):
    """One process's CPU time, with that of the children that it has reaped."""

    parent: int
    user: float
    system: float


class Usage:
    """The CPU time and peak memory of one set of processes."""

    def __init__(self, inherits: bool = True) -> None:
        """With `inherits`, a process's times include those of the children that it has reaped."""
        self._inherits = inherits
        self.cpu = {"user": 0.0, "system": 0.0}
        self._last: Mapping[int, Times] = {}
        #: The CPU time of processes that ended and that no process of the set reaped, such as jobs.
        self._departed = dict(self.cpu)
        #: The time and the RSS of each recent sample.
        self._sizes: collections.deque[tuple[float, int]] = collections.deque()

    def add(self, now: float, rss: int, times: Mapping[int, Times] | None = None) -> None:
        self._sizes.append((now, rss))
        while self._sizes[0][0] < now - PEAK_WINDOW_SECONDS:
            self._sizes.popleft()
        if times is not None:
            self._add_times(times)

    @property
    def peak_rss(self) -> int:
        return max((rss for _, rss in self._sizes), default=0)

    def _add_times(self, times: Mapping[int, Times]) -> None:
        gone = {pid: last for pid, last in self._last.items() if pid not in times}
        unreaped = [
            last for last in gone.values() if not self._inherits or _reaper(last, gone) not in times
        ]
        self._last = times
        for mode, before in self.cpu.items():
            self._departed[mode] += sum(getattr(last, mode) for last in unreaped)
            total = self._departed[mode] + sum(getattr(each, mode) for each in times.values())
            # A child may be reaped between its parent's reading and its own, so a sum can dip.
            self.cpu[mode] = max(before, total)


def _reaper(process: Times, gone: Mapping[int, Times]) -> int:
    """Return the nearest ancestor that still runs, which has inherited the process's CPU time."""
    parent = process.parent
    for _ in gone:
        if parent not in gone:
            break
        parent = gone[parent].parent
    return parent


class Sampler:
    def __init__(self) -> None:
        self._own = Usage(inherits=False)
        self._replicas: dict[Key, Usage] = {}
        self._processes: dict[int, psutil.Process] = {}

    def sample(self, leaders: Mapping[Key, list[int]], balancers: list[int], cpu: bool) -> None:
        """Measure the sessions that these pids lead. `cpu` adds CPU time, which a scrape needs."""
        now = time.monotonic()
        sessions: dict[int, list[int]] = collections.defaultdict(list)
        for pid in psutil.pids() if leaders else ():
            with contextlib.suppress(OSError):
                sessions[os.getsid(pid)].append(pid)
        known, self._processes = self._processes, {}
        self._replicas = {key: self._replicas.get(key) or Usage(_INHERITS) for key in leaders}
        for key, usage in self._replicas.items():
            pids = [pid for leader in leaders[key] for pid in sessions[leader]]
            # CPU time is read at once if it could be lost before the next scrape, as a job's can.
            short_lived = len(leaders[key]) > 1 or not _INHERITS
            usage.add(now, *self._read(pids, known, cpu or short_lived, children=True))
        self._own.add(now, *self._read([os.getpid(), *balancers], known, True, children=False))

    def collect(self) -> Iterator[Metric]:
        labels = ["service", "replica_id"]
        cpu = exposition.counter("process_cpu_seconds", "A replica's CPU time.", *labels, "mode")
        peak = exposition.gauge(
            "process_peak_rss_bytes", "A replica's highest RSS in 60 s.", *labels
        )
        for (service, replica_id), usage in self._replicas.items():
            peak.add_metric([service, str(replica_id)], usage.peak_rss)
            for mode, seconds in usage.cpu.items():
                cpu.add_metric([service, str(replica_id), mode], seconds)
        own_cpu = exposition.counter("controller_cpu_seconds", "The controller's CPU time.", "mode")
        for mode, seconds in self._own.cpu.items():
            own_cpu.add_metric([mode], seconds)
        own_peak = exposition.gauge(
            "controller_peak_rss_bytes", "The controller's highest RSS in 60 s."
        )
        own_peak.add_metric([], self._own.peak_rss)
        yield from (cpu, peak, own_cpu, own_peak)

    def _read(
        self, pids: Iterable[int], known: Mapping[int, psutil.Process], cpu: bool, children: bool
    ) -> tuple[int, dict[int, Times] | None]:
        rss, found = 0, {}
        for pid in pids:
            with contextlib.suppress(psutil.Error):
                process = self._processes[pid] = known.get(pid) or psutil.Process(pid)
                rss += process.memory_info().rss
                if cpu:
                    times = process.cpu_times()
                    user = times.user + (times.children_user if children else 0)
                    system = times.system + (times.children_system if children else 0)
                    found[pid] = Times(process.ppid(), user, system)
        return rss, found if cpu else None
