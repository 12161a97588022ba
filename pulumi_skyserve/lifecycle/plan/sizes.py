"""What runs at the same time while a plan is carried out, and the words for such counts."""

import dataclasses
from collections.abc import Iterable
from typing import Literal

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle import counts
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.plan import hold_size
from pulumi_skyserve.model import hold
from pulumi_skyserve.model.canary import Canary
from pulumi_skyserve.model.scaling import Scaling

#: While any of these is unknown, so is the number of machines or GPUs. `()` is the whole task.
_SIZING = ((), ("service", "replicas"), ("pool",), ("resources",), ("num_nodes",))


@dataclasses.dataclass(frozen=True)
class Transition:
    #: The live task. There is none for a create.
    before: tasks.Task | None
    new: Desired
    #: What is created before the old one is deleted. A trial is one replica on the old service.
    overlap: Literal["nothing", "replicas", "service", "trial"] = "nothing"
    #: The version is sent without a hold, even if there are checks.
    unheld: bool = False
    #: An unfinished update's task, whose replicas shut down while the first new ones launch.
    leftover: tasks.Task | None = None
    #: The new task differs in its replicas from the one that serves, so a `canary` applies.
    differs: bool = False
    #: The `scaling` that the live task has.
    scaling_before: Scaling | None = None

    @property
    def is_known(self) -> bool:
        return not any(key in _SIZING for keys in self.new.unknown.values() for key in keys)

    @property
    def held(self) -> int:
        """How many replicas are held back from traffic at first."""
        if self.before is None:
            return hold_size.for_create(self.new)
        if self.overlap != "replicas" or self.unheld:
            return 0
        return self._held_in_update(self.new.task.scaling.least)

    @property
    def canary(self) -> Canary | None:
        return self.new.options.canary if self.differs else None

    @property
    def tried(self) -> int:
        """How many new replicas run at most while the canary does."""
        most = self.new.task.scaling.most
        return max(1, most) if self.overlap == "service" else self._held_in_update(most)

    def _held_in_update(self, wanted: int) -> int:
        new = self.new.with_options(canary=self.canary)
        new = new.with_options(trial=True) if self.overlap == "trial" else new
        return hold_size.count(new, wanted)

    @property
    def makes_room(self) -> bool:
        """Whether `max_unavailable` applies. On SkyPilot we enforce it, which needs `wait`."""
        options = self.new.options
        return options.max_unavailable > 0 and (options.wait or self.new.capabilities.makes_room)

    @property
    def phases(self) -> list[list[tasks.Task]]:
        """The groups of tasks whose replicas run at the same time. The largest is the peak."""
        new, old = self.new, [self.before] if self.before else []
        launches = self.before is None or (self.overlap != "nothing" and not self.unheld)
        task = counts.awake(new.task) if launches and not new.task.scaling.most else new.task
        if self.overlap == "trial":
            alone = [] if self.makes_room else old
            return [
                *([each] for each in old),
                [*alone, hold.holding(task, self.tried if self.canary else 1)],
                [task],
            ]
        # A held replica that can't be kept is still shutting down while the others launch.
        is_discarded = self.held and not new.keeps_replicas and new.task.scaling.most
        spare = [hold.holding(new.task, self.held)] if is_discarded else []
        # SkyPilot asks for every new machine at once, while the old ones are still draining.
        in_turn = self.overlap == "replicas" and self.makes_room and new.capabilities.makes_room
        if self.overlap == "nothing" or in_turn:
            return [*([each] for each in old), [task, *spare]]
        first = hold.holding(task, self.held) if self.held else task
        crowded = [[*old, self.leftover, first]] if self.leftover else []
        return [[*old, task, *spare], *crowded]

    def most(self, task: tasks.Task) -> int:
        """How many of a task's replicas can be alive at once."""
        return task.scaling.most + (
            task.scaling.fallback_replicas if self.new.capabilities.provisions else 0
        )

    def gpus(self, task: tasks.Task) -> float:
        each = max((count for _, count in task.accelerators), default=0)
        return self.most(task) * task.num_nodes * each


def peak(transition: Transition) -> str:
    if not transition.is_known:
        return "the peak is not known yet"
    count = max(sum(map(transition.most, phase)) for phase in transition.phases)
    text = f"peak {counted(count, noun(transition.new.task))}"
    return f"{text}, {named}" if (named := peak_gpus(transition)) else text


def peak_gpus(transition: Transition) -> str:
    running = max(transition.phases, key=lambda phase: sum(map(transition.gpus, phase)))
    return gpus((task, transition.most(task)) for task in running)


def gpus(running: Iterable[tuple[tasks.Task, int]]) -> str:
    """Such as `4 × H100 + 2 × L4`. Tasks with the same accelerators are summed."""
    machines: dict[tuple[tuple[str, float], ...], int] = {}
    for task, count in running:
        if task.accelerators and count:
            choices = tuple(task.accelerators)
            machines[choices] = machines.get(choices, 0) + count * task.num_nodes
    return " + ".join(
        " or ".join(f"{count * each:g} × {name}" for name, each in choices)
        for choices, count in machines.items()
    )


def least_ready(had: int, wanted: int, max_unavailable: int) -> int:
    """The count that a rollout never takes the ready replicas below."""
    return max(0, min(had, wanted) - max_unavailable)


def is_fixed(task: tasks.Task) -> bool:
    return task.scaling.least == task.scaling.most


def size(task: tasks.Task) -> str:
    least, most = task.scaling.least, task.scaling.most
    return str(least) if least == most else f"{least}–{most}"


def noun(task: tasks.Task) -> str:
    return "worker" if task.kind == "pool" else "replica"


def counted(count: int | str, thing: str) -> str:
    return f"1 {thing}" if str(count) == "1" else f"{count} {thing}s"
