"""What a program asks of one service or pool, with files hashed and settings resolved."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from pulumi_skyserve import files
from pulumi_skyserve import task as tasks
from pulumi_skyserve.model import abilities
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.model.options import ServiceOptions


@dataclasses.dataclass(frozen=True)
class Source:
    """A local file or folder that the task names."""

    path: str
    #: Fingerprints of its files, to count those that change.
    index: str = ""
    #: False when the path no longer holds these files, so that only the controller can have them.
    at_hand: bool = True


@dataclasses.dataclass(frozen=True)
class Desired:
    name: str
    controller: Address
    #: In normal form, with `content:<digest>` in place of each of `sources`.
    task: tasks.Task
    #: The resource, as its service's mark names it. It is empty for a change by hand.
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
    options: ServiceOptions = dataclasses.field(default_factory=ServiceOptions)
    #: In a preview, the arguments that aren't known yet, with the keys that each would set.
    unknown: Mapping[str, tuple[tasks.Key, ...]] = dataclasses.field(default_factory=dict)
    #: The keys of the task that stay as they are live. `*` stands for any name.
    ignored: tuple[tasks.Key, ...] = ()

    @property
    def kind(self) -> tasks.Kind:
        return self.task.kind

    @property
    def abilities(self) -> abilities.Abilities:
        return abilities.of(self.controller)

    @property
    def timeout_seconds(self) -> float:
        default = self.task.probe.initial_delay_seconds + self.abilities.provision_seconds
        return self.options.timeout_seconds or default + self.options.settle_seconds

    @property
    def secret_values(self) -> set[str]:
        headers = {value for check in self.options.checks for value in check.headers.values()}
        return tasks.secret_values(self.task.document, self.hidden) | headers


def pin(task: tasks.Task, origin: str) -> tuple[tasks.Task, dict[tasks.Key, Source]]:
    """Name each local source by its content. `origin` is where errors say the task came from."""
    paths = tasks.local_sources(task.document)
    try:
        document, trees = files.pin(task.document, Path.cwd())
    except tasks.TaskError as error:
        raise tasks.TaskError(f"{origin}: {str(error).removeprefix('task: ')}") from None
    sources = {key: Source(paths[key], tree.index) for key, tree in trees.items()}
    return tasks.Task(document, warnings=task.warnings), sources
