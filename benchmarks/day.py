"""A made-up day of traffic, replayed through the gateway's signal and the autoscaler's rules."""

import collections
import dataclasses
import heapq
import math
import random
import statistics
from pathlib import Path

from pulumi_skyserve import task as tasks
from pulumi_skyserve.controller.reconcile import autoscale
from pulumi_skyserve.gateway import signal
from pulumi_skyserve.model.scaling import SUPPLIED_QPS, Scaling, ScheduleWindow

HOUR, TICK = 3600, 2
#: A replica runs this many requests at once, and takes this long to start.
SLOTS, BOOT_SECONDS = 16, 300
#: Every autoscaler aims to fill this many of the slots.
AIM = 10
MOST = 12
CHAT_SECONDS, BATCH_SECONDS = 10, 60
#: Chat requests a second at the start of each hour. The rate is linear in between.
CHAT = (0.3,) * 7 + (1, 3, 6, 7, 7, 5, 6, 7, 7, 6, 4, 2, 1, 1, 0.5, 0.5, 0.3, 0.3)
#: Long requests a second, in these hours.
BATCH_RATE, BATCH_HOURS = 1, (20, 21, 22)

#: When a request arrives, and how long a replica takes over it.
Request = tuple[float, float]


@dataclasses.dataclass(frozen=True)
class Policy:
    name: str
    least: int = 1
    most: int = MOST
    qps: float = SUPPLIED_QPS
    scaling: Scaling | None = None


def replayed(_: Path) -> None:
    """A simulation: one day's replica-hours and waiting, by each way of scaling."""
    chat = [
        each for hour in range(24) for each in _arrivals(hour, *CHAT[hour : hour + 2], CHAT_SECONDS)
    ]
    batch = [
        each
        for hour in BATCH_HOURS
        for each in _arrivals(hour, BATCH_RATE, BATCH_RATE, BATCH_SECONDS)
    ]
    peak = math.ceil(max(CHAT) * CHAT_SECONDS / AIM)
    office = (
        ScheduleWindow(6, start="08:30", end="17:00"),
        ScheduleWindow(6, "mon-sun", "19:45", "23:00"),
    )
    fixed = Policy("a fixed size, for the peak", peak, peak)
    by_rate = Policy("requests a second, set for chat", qps=AIM / CHAT_SECONDS)
    by_load = Policy("open requests", scaling=Scaling(AIM))
    _compare("chat alone", chat, [fixed, by_rate, by_load])
    policies = [
        fixed,
        by_rate,
        Policy("requests a second, set for the long ones", qps=AIM / BATCH_SECONDS),
        by_load,
        Policy("open requests and a schedule", scaling=Scaling(AIM, office)),
    ]
    _compare("chat, and long requests in the evening", sorted(chat + batch), policies)


def _arrivals(hour: int, first: float, last: float, mean_seconds: float) -> list[Request]:
    """A Poisson process whose rate goes from `first` to `last`, with log-normal lengths."""
    chance, found, at = random.Random(f"{hour} {mean_seconds}"), [], 0.0
    while (at := at + chance.expovariate(max(first, last))) < HOUR:
        if chance.random() * max(first, last) < first + (last - first) * at / HOUR:
            found.append((hour * HOUR + at, mean_seconds * chance.lognormvariate(-0.125, 0.5)))
    return found


def _compare(title: str, requests: list[Request], policies: list[Policy]) -> None:
    """The first policy is the baseline."""
    print(f"  {title}: {len(requests):,} requests")
    results = [_simulate(requests, each) for each in policies]
    for policy, (hours, waits) in zip(policies, results, strict=True):
        late = sum(wait > 1 for wait in waits) / len(waits)
        print(
            f"    {policy.name}: {hours:.0f} replica-hours, {hours / results[0][0]:.2f}×; "
            f"mean wait {statistics.fmean(waits):.2f} s, longest {max(waits):.0f} s, "
            f"{late:.1%} wait over 1 s",
            flush=True,
        )


class _Queue:
    """The replicas' slots as one pool, taken in order of arrival. Nobody gives up."""

    def __init__(self, requests: list[Request]) -> None:
        self.waits: list[float] = []
        self._coming, self._waiting = collections.deque(requests), collections.deque[Request]()
        self._ends: list[float] = []

    def run(self, since: float, until: float, slots: int) -> signal.Sample:
        new, now = 0, since
        while self._coming and self._coming[0][0] < until:
            self._waiting.append(self._coming.popleft())
            new += 1
        while self._waiting:
            if len(self._ends) >= slots:
                if self._ends[0] > until:
                    break
                now = max(now, heapq.heappop(self._ends))
                continue
            arrived, seconds = self._waiting.popleft()
            now = max(now, arrived)
            self.waits.append(now - arrived)
            heapq.heappush(self._ends, now + seconds)
        while self._ends and self._ends[0] <= until:
            heapq.heappop(self._ends)
        return signal.Sample(until - since, new, len(self._ends) + len(self._waiting))


def _simulate(requests: list[Request], policy: Policy) -> tuple[float, list[float]]:
    """The day's replica-hours, and each request's wait. The delays are SkyServe's defaults."""
    limits = {"min_replicas": policy.least, "max_replicas": policy.most}
    task = tasks.Task(
        {"service": {"replica_policy": {**limits, "target_qps_per_replica": policy.qps}}}
    )
    concurrency = policy.scaling.target_concurrency if policy.scaling else None
    targets = signal.Targets(policy.qps, policy.qps * policy.most, concurrency)
    queue, gateway, delays = _Queue(requests), signal.Signal(), autoscale.Hysteresis()
    window = collections.deque[int](maxlen=signal.WINDOW_SECONDS // TICK)
    ready_at, billed, now = [0] * policy.least, 0, 0
    while len(queue.waits) < len(requests) or now < 24 * HOUR:
        sample = queue.run(now, now + TICK, SLOTS * sum(each <= now for each in ready_at))
        billed += TICK * len(ready_at) if now < 24 * HOUR else 0
        now += TICK
        scheduled = policy.scaling.scheduled(now) if policy.scaling else 0
        window.append(gateway.step(sample, targets, scheduled))
        desired = autoscale.desired_replicas(task, sum(window), waiting=False)
        count = delays.step(task, len(ready_at), desired, now)
        ready_at = (ready_at + [now + BOOT_SECONDS] * count)[:count]
    return billed / HOUR, queue.waits
