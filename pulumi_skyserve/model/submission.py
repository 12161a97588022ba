"""The data that is sent to a controller to make a version."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

from pulumi_skyserve import task as tasks
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.snapshot import Stored
from pulumi_skyserve.redaction.redactor import Redactor

if TYPE_CHECKING:
    from pulumi_skyserve import files

Mode = Literal["rolling", "blue_green"]


@dataclasses.dataclass(frozen=True)
class Submission:
    """One version, ready to send."""

    #: The task is in normal form, with `content:<digest>` in place of each local path.
    task: tasks.Task = dataclasses.field(repr=False)
    annotation: Annotation = dataclasses.field(default_factory=Annotation)
    #: The files, by digest. A rollback lacks those that the checkout no longer has.
    content: Mapping[str, "files.Tree"] = dataclasses.field(default_factory=dict, repr=False)
    #: The next two are used only by a controller that settles replicas before it routes to them.
    checks: tuple[Check, ...] = ()
    settle_seconds: float = 0
    #: Only a controller that makes room by itself uses this.
    max_unavailable: int = 0
    #: If the task's count is fixed only for now, the `target_qps_per_replica` that comes next.
    next_target_qps: float = 0
    #: The local files are to travel inside the task.
    files_inside: bool = False
    #: A stored task whose text and files may be reused, such as the one to roll back to.
    earlier: Stored | None = dataclasses.field(default=None, repr=False)
    #: Secrets that a replica may print, though the task doesn't contain them.
    other_secrets: frozenset[str] = dataclasses.field(default=frozenset(), repr=False)

    @functools.cached_property
    def secret_values(self) -> set[str]:
        return tasks.secret_values(self.task.document, self.annotation.hidden) | self.other_secrets

    @functools.cached_property
    def redactor(self) -> Redactor:
        return Redactor(self.secret_values)
