"""From a seed to a schedule. This module does no I/O."""

import dataclasses
import random

_CHANGES = {
    "edit": 8,
    "workdir": 2,
    "secret": 1,
    "scale": 2,
    "policy": 5,
    "rename": 1,
    "alias": 1,
    "replace": 1,
    "destroy": 1,
}
_FLAWS = {None: 5, "crash": 2, "bad answer": 2, "other answer": 3}
_OPTIONS = {None: 6, "wait=False": 2, "max_unavailable": 2}
_BY_HAND = {None: 8, "hotfix": 2, "rotated secret": 2, "scale": 1, "scale 0": 2, "rollback": 3}
_SEQUELS = {"again": 3, "revert": 3, "edit": 1, "crash": 2, "rollback": 2}


@dataclasses.dataclass(frozen=True)
class Fault:
    name: str
    #: The call that it strikes. For a signal, how long it waits after the first write.
    at: int


@dataclasses.dataclass(frozen=True)
class Step:
    """A change to the program and what goes wrong around it, in the order in which they happen."""

    change: str
    fault: Fault | None = None
    #: What the user does next. It has no fault.
    sequel: str = "again"
    refresh: bool = False
    #: How the new version is bad, and the option that it is sent with.
    flaw: str | None = None
    option: str | None = None
    #: What someone does beforehand, and the fault that strikes if that is a rollback.
    by_hand: str | None = None
    rollback_fault: Fault | None = None
    #: The change waits until the autoscaler has ended the last replica.
    asleep: bool = False
    #: Edits whose runs are killed one after another, before the change's own.
    kills: tuple[Fault, ...] = ()
    #: Each command is run by a runner that has only the checkout.
    fresh: bool = False


@dataclasses.dataclass(frozen=True)
class Schedule:
    seed: int
    steps: tuple[Step, ...] = ()
    named: bool = False
    plugin: bool = False
    #: The service autoscales from zero.
    sleeps: bool = False
    #: Without `wait=False`, only then does a version that fails its check come to serve.
    after_traffic: bool = False


def draw(seed, faults, kill, changes):
    """A create, some changes and a destroy. `faults` has weights, and `kill` is a fault's name."""
    rng = random.Random(seed)

    def pick(weights):
        return rng.choices(list(weights), list(weights.values()))[0]

    def fault(chance, last_call):
        return Fault(pick(faults), rng.randint(1, last_call)) if rng.random() < chance else None

    def change(asleep):
        what, by_hand, kills = pick(_CHANGES), pick(_BY_HAND), ()
        if rng.random() < 0.2:
            what, kills = "edit", [Fault(kill, rng.randint(1, 5)) for _ in range(rng.randint(2, 3))]
        if what == "destroy":
            return Step(what, fault(1, 5), rng.choice(["again", "revert"]))
        if (what, by_hand) == ("secret", "rotated secret"):
            by_hand = None  # A kill would leave the key that serves nowhere, and `up` refuses that.
        return Step(
            what,
            fault(0 if kills else 0.7, 14),
            pick(_SEQUELS),
            refresh=rng.random() < 0.3,
            flaw=pick(_FLAWS),
            option=pick(_OPTIONS),
            by_hand=by_hand,
            rollback_fault=fault(0.6, 6) if by_hand == "rollback" else None,
            asleep=asleep and by_hand != "scale",
            kills=tuple(kills),
            fresh=rng.random() < 0.3,
        )

    named, sleeps = rng.random() < 0.5, rng.random() < 0.15
    create = Step(
        "create",
        fault(0.5, 12),
        rng.choice(["again", "edit", "crash"]),
        flaw=pick({None: 6, "crash": 1, "bad answer": 1}),
        option=pick({None: 7, "wait=False": 1}),
    )
    between = [change(asleep=sleeps and not index) for index in range(changes)]
    steps = (create, *between, Step("destroy", fault(0.5, 5)))
    return Schedule(seed, steps, named, seed % 2 == 1, sleeps, after_traffic=seed % 3 == 2)
