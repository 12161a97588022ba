"""What a program asks of one service or pool, with files hashed and settings resolved."""

import dataclasses
from collections.abc import Mapping
from typing import Literal

from pulumi_skyserve import task as tasks
from pulumi_skyserve.model import abilities
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.model.check import Check

UpdateMode = Literal["auto", "rolling", "blue_green"]
OnFailure = Literal["rollback", "keep"]
DEFAULT_SETTLE_SECONDS = 1.5


@dataclasses.dataclass(frozen=True)
class Rollout:
    """How changes are carried out. Changing these makes no version."""

    update_mode: UpdateMode = "auto"
    on_failure: OnFailure = "rollback"
    checks: tuple[Check, ...] = ()
    timeout_seconds: float | None = None
    settle_seconds: float = DEFAULT_SETTLE_SECONDS
    wait: bool = True
    adopt: bool = False
    purge: bool = False


@dataclasses.dataclass(frozen=True)
class Source:
    """A local file or folder that the task names."""

    path: str
    #: Fingerprints of its files, to count those that change.
    index: str = ""


@dataclasses.dataclass(frozen=True)
class Desired:
    name: str
    controller: Address
    #: In normal form, with `content:<digest>` in place of each of `sources`.
    task: tasks.Task
    #: See `ownership.owner`. Empty for a change by hand.
    owner: str = ""
    #: The user chose the name.
    named: bool = True
    #: The name that a new service would get, where a rename with an alias has kept an older one.
    fresh_name: str = ""
    #: The user chose the controller. If not, an existing resource stays where it is.
    placed: bool = True
    sources: Mapping[tasks.Key, Source] = dataclasses.field(default_factory=dict)
    #: Keys of the task that the user marked as secret.
    hidden: tuple[tasks.Key, ...] = ()
    rollout: Rollout = Rollout()
    #: In a preview, the arguments that aren't known yet, with the keys that each would set.
    unknown: Mapping[str, tuple[tasks.Key, ...]] = dataclasses.field(default_factory=dict)

    @property
    def kind(self) -> tasks.Kind:
        return self.task.kind

    @property
    def abilities(self) -> abilities.Abilities:
        return abilities.of(self.controller)

    @property
    def timeout_seconds(self) -> float:
        default = self.task.probe.initial_delay_seconds + self.abilities.provision_seconds
        return self.rollout.timeout_seconds or default + self.rollout.settle_seconds

    @property
    def secret_values(self) -> set[str]:
        headers = {value for check in self.rollout.checks for value in check.headers.values()}
        return tasks.secret_values(self.task.document, self.hidden) | headers
