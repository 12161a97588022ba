"""What a controller says about a service."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Literal

from pulumi_skyserve import task as tasks
from pulumi_skyserve.model import hold as holds
from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.redaction.redactor import Redactor

LogTarget = Literal["replica", "controller", "load_balancer"]


@dataclasses.dataclass(frozen=True)
class ReplicaRow:
    """A replica, or a pool's worker."""

    replica_id: int
    version: int
    status: str
    endpoint: str | None = None
    launched_at: float | None = None
    is_spot: bool = False
    #: Why it is in this status, such as the last probe's answer. It is already redacted.
    detail: str = ""
    #: SkyPilot's description of its machines, such as `1x(gpus=A100:8, ...)`.
    resources: str = ""
    #: The jobs that a worker is running.
    used_by: tuple[int, ...] = ()
    #: A number that a replica shares with its successors, where the controller links them.
    lineage: int | None = None
    #: Where its machines are, in SkyPilot's words, such as `AWS` and `us-east-1`.
    cloud: str = ""
    region: str = ""

    @property
    def ready(self) -> bool:
        return self.status == statuses.READY

    @property
    def failed(self) -> bool:
        return self.status in statuses.REPLICA_FAILED

    @property
    def live(self) -> bool:
        """Whether it is not known to be on its way out. An unfamiliar status counts as live."""
        return not self.failed and self.status not in (statuses.SHUTTING_DOWN, statuses.PREEMPTED)

    def has_machines(self, provisions: bool) -> bool:
        """On SkyPilot only a cluster has a launch time, which a failed clean-up keeps."""
        return bool(self.launched_at or self.resources) and (provisions or not self.failed)


@dataclasses.dataclass(frozen=True)
class Stored:
    """The newest version's task and the service's ownership annotation."""

    #: It has the form of `Submission.task`, and is None while a reserved version has no task yet.
    task: tasks.Task | None = dataclasses.field(default=None, repr=False)
    annotation: Annotation = dataclasses.field(default_factory=Annotation)
    #: The task carries its local files inside it.
    files_inside: bool = False
    #: The task in SkyPilot's own format, with its secrets and any files inside it.
    text: str = dataclasses.field(default="", repr=False, compare=False)
    #: Set if the version is held back from traffic. `task` omits the changes made for the hold.
    hold: holds.Hold | None = None
    #: The keys that the server's admin policy changed. `task` has them as they were sent.
    altered: tuple[str, ...] = ()
    #: The task has lost its annotation, so `annotation` comes from the service's entrypoint alone.
    annotation_lost: bool = False

    def carries_files_of(self, task: tasks.Task) -> bool:
        """Whether the files inside this task are exactly those that the other one names."""
        if not self.files_inside or self.task is None:
            return False
        return tasks.replica_sources(self.task.document) == tasks.replica_sources(task.document)

    @property
    def secret_values(self) -> set[str]:
        return (
            tasks.secret_values(self.task.document, self.annotation.hidden) if self.task else set()
        )

    @functools.cached_property
    def redactor(self) -> Redactor:
        return Redactor(self.secret_values)


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """A service or pool at one moment."""

    name: str
    kind: tasks.Kind
    status: str
    #: The highest version reserved.
    version: int
    #: An id that tells this service from an earlier or a later one of the same name.
    hash: str = ""
    active_versions: tuple[int, ...] = ()
    replicas: tuple[ReplicaRow, ...] = ()
    #: The autoscaler's count, without `num_overprovision`. None if it didn't answer.
    target: int | None = None
    #: A URL with its scheme. None for a pool, and until the load balancer has a port.
    endpoint: str | None = None
    #: The load balancer's port. An API server may know it, and yet give no endpoint.
    port: int | None = None
    load_balancing_policy: str | None = None
    #: Set by a controller that has given up on the newest version. It is already redacted.
    rollout_error: str = ""
    #: Grows with each change, where a controller counts them.
    change_count: int = 0
    #: The controller itself ends old replicas to make room for the newest version.
    makes_room: bool = False
    #: When a replica was first ready. SkyPilot doesn't record when a service was created.
    first_ready_at: int | None = None
    #: The controller failed to list the replicas, so an empty `replicas` doesn't mean none.
    replicas_unknown: bool = False
    #: Why the server hides the task and annotation from this user. If set, `stored` raises it.
    withheld: str = ""
    #: The id of its workspace, if the status includes it. `stored.annotation` has the name.
    workspace_id: str = ""
    #: Parses the stored task. Most readers never need it, so it is parsed lazily.
    load_stored: Callable[[], Stored] = dataclasses.field(default=Stored, repr=False, compare=False)
    #: Tests whether a word occurs in the stored task or annotation, far quicker than parsing.
    mentions: Callable[[str], bool] = dataclasses.field(
        default=lambda _: False, repr=False, compare=False
    )

    @functools.cached_property
    def stored(self) -> Stored:
        found = self.load_stored()
        if found.task and (hold := holds.of(found.task)):
            return dataclasses.replace(found, task=holds.released(found.task), hold=hold)
        return found

    @property
    def hold(self) -> holds.Hold | None:
        """`stored.hold`, without parsing a task that plainly has none."""
        return self.stored.hold if self.mentions(holds.HEADER) else None

    @property
    def ready_count(self) -> int:
        return sum(row.ready for row in self.replicas)

    @property
    def serving(self) -> list[ReplicaRow]:
        """The replicas that the load balancer routes to."""
        routed = [row for row in self.replicas if row.version in self.active_versions]
        return [row for row in routed if row.ready and row.endpoint]

    def reached_at(self, endpoint: str | None) -> "Snapshot":
        """Return the snapshot with this known endpoint, if the controller reported none."""
        return (
            dataclasses.replace(self, endpoint=endpoint) if endpoint and not self.endpoint else self
        )

    def replica(self, replica_id: int) -> ReplicaRow | None:
        return next((row for row in self.replicas if row.replica_id == replica_id), None)
