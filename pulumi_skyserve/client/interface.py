"""The interface of every controller, and a small one for each optional capability."""

import abc
import inspect
import time
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import redacting, status
from pulumi_skyserve.client.rpc.jobs import Jobs
from pulumi_skyserve.model import capabilities
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.model.snapshot import LogTarget, Snapshot
from pulumi_skyserve.model.submission import Mode, Submission

if TYPE_CHECKING:
    from pulumi_skyserve.files import Archive


class Controller(abc.ABC):
    """A SkyServe controller.

    The constructor makes no connection, and threads can share one. Failures are `ControllerError`s
    that name the address. `retrying` handles transient errors, and no change is made twice.
    """

    def __init_subclass__(cls) -> None:
        """Wrap each public method of a transport in redaction, so that none can forget it."""
        for name, method in list(vars(cls).items()):
            if inspect.isfunction(method) and not name.startswith("_"):
                wrap = redacting.logs if name == "logs" else redacting.call
                setattr(cls, name, wrap(method))

    def __init__(self, address: Address) -> None:
        self.address = address
        self.capabilities = capabilities.of(address)

    @abc.abstractmethod
    def identity(self) -> str | None:
        """An id that differs for a later controller at the same address, if there is one."""

    @abc.abstractmethod
    def status(
        self, kind: tasks.Kind, names: Sequence[str] | None = None, timeout: float | None = None
    ) -> list[Snapshot]:
        """The services or pools with exactly these names; all of them for None, none for `[]`.

        A name is left out only when the controller is sure that it has no such thing of this kind.
        A `timeout` limits the whole call, which then doesn't wait for an outage to end.
        """

    def find(self, name: str, kind: tasks.Kind) -> Snapshot | None:
        """One service or pool. Unlike `status`, this raises if its replicas are unknown."""
        return next(map(status.with_replicas, self.status(kind, [name])), None)

    def why_empty(self, kind: tasks.Kind) -> str:
        """A warning, if the last `status` was empty because no controller of this kind runs."""
        return ""

    def forgets_versions(self) -> bool:
        """Whether the controller is known to break an updated service when it restarts it."""
        return False

    def default_workspace(self) -> str:
        """The workspace for a new service that names none. Empty if unknown or unsupported."""
        return ""

    def validate(self, submission: Submission) -> None:  # noqa: B027 - only an API server can tell
        """Raise if the controller can tell that this task's replicas would fail to launch."""

    @abc.abstractmethod
    def create(self, name: str, submission: Submission) -> None:
        """Start version 1, and return once the service shows in `status`.

        The caller has checked that the name is free: SkyPilot takes a second create for a
        crash recovery, and breaks the live service.
        """

    @abc.abstractmethod
    def update(self, live: Snapshot, submission: Submission, mode: Mode) -> int:
        """Make a new version, and return its number once it is accepted."""

    @abc.abstractmethod
    def terminate(self, name: str, kind: tasks.Kind, purge: bool = False) -> str:
        """Start a teardown, and return the controller's message.

        An unknown name is no error. Raises `RefusedError` when the controller says that it
        will leave the service alone, such as a pool with unfinished jobs, which it names.
        """

    @abc.abstractmethod
    def terminate_replica(self, name: str, replica_id: int, purge: bool = False) -> str:
        """Take one replica out of service, and return the controller's message."""

    @abc.abstractmethod
    def logs(
        self,
        live: Snapshot,
        target: LogTarget,
        replica_id: int | None = None,
        follow: bool = False,
        tail: int | None = None,
    ) -> Iterator[str]:
        """Yield a log in whole lines, with the service's secrets redacted."""

    def content(self, live: Snapshot, digests: Collection[str]) -> dict[str, "Archive | None"]:
        """Those of these files that the service still has, by digest. It changes nothing.

        Files that were inside a task come back as an archive. None stands for a copy that the
        controller uses by itself, and keeps for as long as the newest version's history names it.
        """
        return {}

    def route_to(self, endpoint: str) -> str:
        """The URL by which this machine reaches a replica's own endpoint, if it can at all."""
        return endpoint

    def wait_for_change(self, seen: Snapshot, seconds: float) -> None:
        """Pause until the service may differ from `seen`, for `seconds` at most."""
        time.sleep(max(0, seconds))

    def close(self) -> None:  # noqa: B027 - not every transport keeps something open
        """Release connections and child processes."""


class Polled(abc.ABC):
    """A controller that must be polled for changes, and for which each status is expensive."""

    @abc.abstractmethod
    def poll(self, name: str, kind: tasks.Kind, within: float) -> Snapshot | None:
        """Like `find`, but wait up to `within` seconds to share another caller's request."""


class AnnotationRewriter(abc.ABC):
    """A controller that can change a service's ownership annotation without a new version."""

    @abc.abstractmethod
    def rewrite_annotation(self, live: Snapshot, annotation: Annotation) -> None:
        """Replace the annotation and nothing else."""


class MetricsSource(abc.ABC):
    """A controller that counts requests and measures its replicas."""

    @abc.abstractmethod
    def metrics(self, timeout: float) -> str:
        """Return its own metrics, in Prometheus's text format."""


class JobRunner(abc.ABC):
    """A controller that takes jobs for its pools directly."""

    @abc.abstractmethod
    def jobs(self) -> Jobs:
        """Return the queue of jobs for its pools."""
