"""Seeded traffic for the real verdict. `python -m tests.lifecycle.canary_simulation` runs the grid.

A run's seed is its scenario, its number and `SEED`.
"""

import dataclasses
import functools
import heapq
import itertools
import math
import random
import statistics
from typing import NamedTuple

from pulumi_skyserve.lifecycle.canary import verdict
from pulumi_skyserve.lifecycle.plan import hold_size
from pulumi_skyserve.model.canary import Canary, Observation

SEED = "published"
CANARY = Canary()
#: A queued request's mean work.
WORK_SECONDS = 2


class Request(NamedTuple):
    began: float
    to_canary: bool
    first_byte: float
    """In seconds since it began, as `duration` is. Infinite if it has none."""
    duration: float
    outcome: str = "succeeded"
    conversation: str = ""


class Run(NamedTuple):
    verdict: verdict.Verdict
    seconds: int


def batches(requests, share):
    """What a gateway reports each second: every request that is open or has just ended."""
    upcoming = enumerate(requests)
    following, active = next(upcoming, None), []
    for now in itertools.count(1):
        while following and following[1].began < now:
            active.append((str(following[0]), following[1]))
            following = next(upcoming, None)
        batch = []
        for key, (began, to_canary, first_byte, duration, ending, conversation) in active:
            age, outcome = (now - began, "open") if now - began < duration else (duration, ending)
            times = (first_byte, 0) if first_byte <= age else (None, age)
            batch.append(Observation(key, began, to_canary, share, *times, outcome, conversation))
        active = [pair for pair, seen in zip(active, batch, strict=True) if seen.outcome == "open"]
        yield now, batch


def play(requests, share, canary=CANARY):
    evidence = verdict.Evidence()
    for now, batch in batches(requests, share):
        evidence = verdict.fold(evidence, batch, canary)
        result = verdict.judge(evidence, canary, now)
        if result.decision != "continue":
            break
    return Run(result, now)


def arrivals(rng, rate, share):
    now = 0
    while True:
        now += rng.expovariate(rate)
        yield now, rng.random() < share


@dataclasses.dataclass(frozen=True)
class Errors:
    """Independent failures, with no queue. The canary gets 10 requests a second."""

    share: float
    base: float
    increase: float = 0

    def requests(self, rng):
        for began, to_canary in arrivals(rng, 10 / self.share, self.share):
            fails = rng.random() < self.base + self.increase * to_canary
            time = rng.expovariate(10)
            yield Request(began, to_canary, time, 2 * time, "failed" if fails else "succeeded")


@dataclasses.dataclass(frozen=True)
class Queues:
    """One held replica beside the live ones, each with its own first-come, first-served queue."""

    load: float
    live_replicas: int
    slots: int
    """How many requests a replica works on at once."""
    streams: bool
    """The first byte comes after a tenth of the work, and not at its end."""
    slots_left: float = 1
    """The canary's slots, as a fraction of a live replica's."""
    speed: float = 1
    """The canary's speed, likewise."""
    of_default_share: float = 1

    @property
    def of_all(self):
        return self.of_default_share / (self.live_replicas + 1)

    @property
    def baseline(self):
        return hold_size.baseline_replicas(self.of_all, self.live_replicas, 1)

    @property
    def share(self):
        """Of the requests that are compared. Those that miss a baseline's replica play no part."""
        return 0.5 if self.baseline else self.of_all

    def requests(self, rng):
        held = [Replica(round(self.slots * self.slots_left), self.speed)]
        live = [Replica(self.slots, 1) for _ in range(self.baseline or self.live_replicas)]
        rate = self.load * self.slots * (self.live_replicas + 1) / WORK_SECONDS
        for began, to_canary in arrivals(rng, rate * self.of_all / self.share, self.share):
            replica = min(held if to_canary else live, key=lambda each: each.open_at(began))
            work = rng.expovariate(1 / WORK_SECONDS) / replica.speed
            wait = replica.take(began, work)
            yield Request(began, to_canary, wait + work * (0.1 if self.streams else 1), wait + work)


@dataclasses.dataclass(frozen=True)
class Chats:
    """Users under `affinity`, each in one conversation after another of about eight turns."""

    base: float = 0
    increase: float = 0
    later_increase: float = 0
    """A further rise in the canary's errors, from a conversation's third turn on."""
    stuck_users: int = 0
    """Each of these has one conversation that fails at every turn, and tries it each second."""
    cold_slowdown: float = 1
    """How much later the canary answers its first turn of a conversation that began before it."""
    later_slowdown: float = 1
    """How much later it answers from a conversation's second turn on, as with no prefix cache."""
    is_named: bool = True
    """Whether the verdict is told which requests are of one conversation."""
    users: int = 20
    think_seconds: float = 3
    share = 0.5

    def requests(self, rng):
        users = [self._user(rng, name) for name in range(self.users)]
        users += [self._stuck(rng, name) for name in range(self.stuck_users)]
        for each in heapq.merge(*users):
            yield each if self.is_named else each._replace(conversation="")

    def _user(self, rng, name):
        now = 0
        for number in itertools.count():
            to_canary = rng.random() < self.share
            for turn in range(rng.randint(1, 15)):
                now += rng.expovariate(1 / self.think_seconds)
                increase = self.increase + self.later_increase * (turn >= 2)
                outcome = (
                    "failed" if rng.random() < self.base + increase * to_canary else "succeeded"
                )
                slowdown = self.later_slowdown if turn else 1 if number else self.cold_slowdown
                time = rng.expovariate(10) * (slowdown if to_canary else 1)
                yield Request(now, to_canary, time, time + 1, outcome, f"{name} {number}")

    def _stuck(self, rng, name):
        to_canary = rng.random() < self.share
        for now in itertools.count():
            yield Request(now, to_canary, math.inf, 0.01, "failed", f"stuck {name}")


class Replica:
    def __init__(self, slots, speed):
        self.free_at, self.speed, self.ends = [0] * slots, speed, []

    def open_at(self, now):
        while self.ends and self.ends[0] <= now:
            heapq.heappop(self.ends)
        return len(self.ends)

    def take(self, now, work):
        start = max(now, self.free_at[0])
        heapq.heapreplace(self.free_at, start + work)
        heapq.heappush(self.ends, start + work)
        return start - now


@functools.cache
def simulate(scenario, runs, seed=SEED):
    rngs = (random.Random(f"{seed} {scenario} {run}") for run in range(runs))
    return [play(scenario.requests(rng), scenario.share) for rng in rngs]


def fraction(runs, decision):
    return sum(run.verdict.decision == decision for run in runs) / len(runs)


def true_slowdown(scenario):
    """The ratio of the two sides' p90 times to the first byte, over a long run with no verdict."""
    times = {True: [], False: []}
    for request in itertools.islice(scenario.requests(random.Random(SEED)), 100_000):
        times[request.to_canary].append(request.first_byte)
    new, live = (statistics.quantiles(times[side], n=10)[-1] for side in (True, False))
    return new / live


class ErrorRuns(NamedTuple):
    equal: list[Run]
    worse: list[Run]
    failing_half: list[Run]


def error_runs(share, base, runs=None):
    runs = runs or (100 if share < 0.1 else 200)
    increases = (0, CANARY.max_error_increase, 0.5 - base)
    return ErrorRuns(*(simulate(Errors(share, base, increase), runs) for increase in increases))


def quarter_runs(fleet, runs=25):
    """With a quarter of the speed, and with a quarter of the slots if there are enough."""
    keys = ("speed", "slots_left") if fleet.slots >= 4 else ("speed",)
    scenarios = [dataclasses.replace(fleet, **{key: 0.25}) for key in keys]
    return [run for scenario in scenarios for run in simulate(scenario, runs)]


ERROR_GRID = list(itertools.product((0.01, 0.1, 0.5), (0, 0.02, 0.1)))
QUEUE_RUNS = 100
FLEETS = [
    Queues(0.7, live_replicas=1, slots=1, streams=True),
    Queues(0.7, live_replicas=1, slots=4, streams=True),
    Queues(0.7, live_replicas=3, slots=16, streams=True),
    Queues(0.7, live_replicas=9, slots=4, streams=False),
    Queues(0.7, live_replicas=9, slots=4, streams=True),
    Queues(0.7, live_replicas=9, slots=2, streams=True),
    Queues(0.7, live_replicas=9, slots=4, streams=True, of_default_share=0.5),
]
CHATS = [
    Chats(),
    Chats(base=0.02),
    Chats(stuck_users=1),
    Chats(stuck_users=1, is_named=False),
    Chats(cold_slowdown=20, users=600, think_seconds=60),
    Chats(increase=0.05),
    Chats(base=0.02, increase=0.05),
    Chats(increase=0.05, stuck_users=1),
    Chats(later_increase=0.1),
    Chats(later_slowdown=4),
]


def _median_requests(runs, decision):
    verdicts = [run.verdict for run in runs if run.verdict.decision == decision]
    counts = [each.canary.requests + each.live.requests for each in verdicts]
    return f"{statistics.median(counts):,.0f}" if counts else "-"


def _count(runs, decision):
    return f"{round(fraction(runs, decision) * len(runs))} of {len(runs)}"


def _row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    _row(
        "share | live errors | equal: failed | undecided | worse: passed",
        "requests to pass equal | to fail worse | to fail half | most failed by then",
    )
    for share, base in ERROR_GRID:
        equal, worse, half = error_runs(share, base)
        _row(
            f"{share:.0%} | {base:.0%}",
            *(_count(equal, "fail"), _count(equal, "undecided"), _count(worse, "pass")),
            *(_median_requests(equal, "pass"), _median_requests(worse, "fail")),
            *(_median_requests(half, "fail"), max(run.verdict.canary.failed for run in half)),
        )
    print()
    _row(
        "live replicas | slots | streams | share",
        "70% load: p90 ratio | failed | undecided | 80% load: p90 ratio | failed | undecided",
        "quarter: passed | undecided | median seconds",
    )
    for fleet in FLEETS:
        cells = [fleet.live_replicas, fleet.slots, fleet.streams, f"{fleet.of_all:.0%}"]
        for scenario in (fleet, dataclasses.replace(fleet, load=0.8)):
            runs = simulate(scenario, QUEUE_RUNS)
            cells += [f"{true_slowdown(scenario):.1f}", _count(runs, "fail")]
            cells += [_count(runs, "undecided")]
        runs = quarter_runs(fleet)
        cells += [_count(runs, "pass"), _count(runs, "undecided")]
        _row(*cells, round(statistics.median(run.seconds for run in runs)))
    print()
    conversations()


def conversations():
    _row("conversations | failed | passed | undecided | median conversations")
    for scenario in CHATS:
        runs = simulate(scenario, 100)
        counts = [_count(runs, decision) for decision in ("fail", "pass", "undecided")]
        _row(scenario, *counts, statistics.median(run.verdict.conversations for run in runs))


if __name__ == "__main__":
    main()
