"""What a program asks of one service or pool, with files hashed and settings resolved."""

import dataclasses
import heapq
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pulumi_skyserve import files
from pulumi_skyserve import task as tasks
from pulumi_skyserve.files import credentials
from pulumi_skyserve.model import capabilities, portability
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.model.options import ServiceOptions
from pulumi_skyserve.task.errors import printable

INLINE_FILES_KIB = 256
_NAMED_FILES = 3


@dataclasses.dataclass(frozen=True)
class Source:
    """A local file or folder that the task names."""

    path: str
    #: Fingerprints of its files, to list those that change.
    index: str = ""
    #: False when the path no longer contains these files, so only the controller can have them.
    at_hand: bool = True
    #: The task's sources, this one included, are small, and may travel inside the task.
    small: bool = False
    #: For a source that isn't small: its size in bytes, and its largest files with their sizes.
    size: int = 0
    largest: tuple[tuple[str, int], ...] = ()
    #: The first of its files that look like credentials, if only such files keep it outside.
    credentials: tuple[str, ...] = ()

    def scan(self) -> files.Tree:
        return files.scan(self.path, Path.cwd())


@dataclasses.dataclass(frozen=True)
class Desired:
    name: str
    controller: Address
    #: In normal form, with `content:<digest>` in place of each of `sources`.
    task: tasks.Task
    #: The resource's name in the ownership annotation. It is empty for a manual change.
    owner: str = ""
    #: The user chose the name.
    named: bool = True
    #: The name that a new service would get, if an aliased rename has kept the old name.
    fresh_name: str = ""
    #: The user chose the controller. If not, an existing resource stays where it is.
    placed: bool = True
    sources: Mapping[tasks.Key, Source] = dataclasses.field(default_factory=dict)
    #: Keys of the task that the user marked as secret.
    hidden: tuple[tasks.Key, ...] = ()
    options: ServiceOptions = dataclasses.field(default_factory=ServiceOptions)
    #: In a preview, the arguments that aren't known yet, with the keys that each would set.
    unknown: Mapping[str, tuple[tasks.Key, ...]] = dataclasses.field(default_factory=dict)
    #: The keys of the task that keep their live values (`ignore_changes`). `*` matches any name.
    ignored: tuple[tasks.Key, ...] = ()
    #: The largest compressed size of files that travel inside the task. `pin` has applied it.
    inline_files_kib: int = INLINE_FILES_KIB
    #: The workspace that the user chose. Without one, an existing service stays where it is.
    workspace: str = ""
    #: The keys that the checks send or expect, besides their headers.
    check_secrets: frozenset[str] = dataclasses.field(default=frozenset(), repr=False)

    def with_options(self, **changes: Any) -> "Desired":
        return dataclasses.replace(self, options=dataclasses.replace(self.options, **changes))

    @property
    def kind(self) -> tasks.Kind:
        return self.task.kind

    @property
    def capabilities(self) -> capabilities.Capabilities:
        return capabilities.of(self.controller)

    @property
    def files_inside(self) -> bool:
        """Whether the local files are to travel inside the task, as only SkyPilot needs them to."""
        small = [source.small for key, source in self.sources.items() if key[0] != "service"]
        return bool(small) and all(small) and not self.capabilities.keeps_replicas_with_files

    @property
    def keeps_replicas(self) -> bool:
        """Whether this task's replicas outlast a later change to its count or its probe."""
        if self.capabilities.keeps_replicas_with_files:
            return True
        has_files = bool(tasks.replica_sources(self.task.document))
        return not portability.mounts_bucket(self.task) and (self.files_inside or not has_files)

    @property
    def shrinks_to_make_room(self) -> bool:
        """Whether this is a pool that applies `max_unavailable` by shrinking temporarily."""
        whole_only = self.kind == "pool" and not self.capabilities.terminates_workers
        return whole_only and self.options.max_unavailable > 0

    @property
    def files_at_hand(self) -> bool:
        return all(source.at_hand for source in self.sources.values())

    @property
    def timeout_seconds(self) -> float:
        wave = self.task.probe.initial_delay_seconds + self.capabilities.provision_seconds
        most = self.task.scaling.most
        at_once = self.options.max_unavailable
        waves = math.ceil(most / at_once) if 0 < at_once < most else 1
        if self.options.holds and (self.options.holds_few or not self.keeps_replicas):
            waves += 1
        return self.options.timeout_seconds or waves * (wave + self.options.settle_seconds)

    @property
    def backend_key(self) -> str:
        """The bearer token that gateways send to this task's replicas, or "" for none."""
        return self.task.secrets.get(self.options.route.backend_key or "", "")

    def annotation(self, owner: str, token: str) -> Annotation:
        """The part of the ownership annotation that follows from a resource, and not a version."""
        gateways, name = self.options.gateways, self.options.route.backend_key or ""
        return Annotation(owner, token, hidden=self.hidden, gateways=gateways, backend_key=name)

    @property
    def secret_values(self) -> set[str]:
        headers = {value for check in self.options.checks for value in check.headers.values()}
        return tasks.secret_values(self.task.document, self.hidden) | headers | self.check_secrets


def pin(
    task: tasks.Task, origin: str, inline_files_kib: int
) -> tuple[tasks.Task, dict[tasks.Key, Source]]:
    """Replace each local path by its content's digest. `origin` names the task in errors."""
    paths = tasks.local_sources(task.document)
    try:
        document, trees = files.pin(task.document, Path.cwd())
    except tasks.TaskError as error:
        raise tasks.TaskError(f"{origin}: {str(error).removeprefix('task: ')}") from None
    carried = {key: trees[key] for key in tasks.replica_sources(document)}
    if not portability.can_carry_files(task) or not files.fit(
        carried.values(), inline_files_kib * 1024
    ):
        carried = {}
    # Whoever may read a task on the controller could unpack the files inside it.
    private = {
        key: tuple(credentials.among(tree, paths[key], tasks.destination(key)))
        for key, tree in carried.items()
    }
    small = () if any(private.values()) else carried.keys()
    sources = {
        key: _source(paths[key], tree, key in small, private.get(key, ()))
        for key, tree in trees.items()
    }
    return dataclasses.replace(task, document=document), sources


def _source(path: str, tree: files.Tree, small: bool, private: tuple[str, ...]) -> Source:
    if small:
        return Source(path, tree.index, small=True)
    largest = heapq.nlargest(_NAMED_FILES, tree.entries, key=lambda entry: entry.size)
    return Source(
        path,
        tree.index,
        size=sum(entry.size for entry in tree.entries),
        largest=tuple((printable(entry.path), entry.size) for entry in largest),
        credentials=tuple(map(printable, private[:_NAMED_FILES])),
    )
