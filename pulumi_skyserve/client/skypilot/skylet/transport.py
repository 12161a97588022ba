"""The grpc:// transport: `serve.v1` for what it offers, and an `OrderExecutor` for the rest."""

import contextlib
import dataclasses
import functools
import json
import os
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

from pulumi_skyserve import files
from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import errors, status
from pulumi_skyserve.client.interface import STATUS_TIMEOUT, Controller, MarkRewriter
from pulumi_skyserve.client.rpc.runner import Route, Runner
from pulumi_skyserve.client.skypilot import (
    archives,
    credentials,
    logs,
    preconditions,
    remote,
    replies,
)
from pulumi_skyserve.client.skypilot.skylet.job_executor import JobExecutor
from pulumi_skyserve.client.skypilot.skylet.orders import Order, OrderExecutor
from pulumi_skyserve.client.skypilot.translation import marks, stored, submissions
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.model.mark import Mark
from pulumi_skyserve.model.snapshot import LogTarget, Snapshot
from pulumi_skyserve.model.submission import Mode, Submission
from pulumi_skyserve.redaction.redactor import Redactor

_OPT_OUT = "SKYPILOT_DISABLE_USAGE_COLLECTION"


@dataclasses.dataclass(frozen=True)
class _Parcel:
    """A task, and the files that it names, on their way to the controller."""

    stage: str
    task: tasks.Document
    trees: Mapping[str, files.Tree] = dataclasses.field(default_factory=dict)


class SkyletController(Controller, MarkRewriter):
    def __init__(
        self,
        address: Address,
        reach: Callable[[], str] | None = None,
        executor: OrderExecutor | None = None,
    ) -> None:
        """`reach` returns a gRPC target, and `executor` runs orders in place of jobs."""
        super().__init__(address)
        self._runner = Runner(Route(str(address), reach or (lambda: f"dns:///{address.netloc}")))
        self._jobs = JobExecutor(self._runner)
        self._executor = executor or self._jobs

    @functools.cached_property
    def _public_host(self) -> str:
        """Where the load balancers are. The skylet gives only their ports."""
        return dataclasses.replace(self.address, port=None).netloc

    def identity(self) -> str | None:
        return self._jobs.first_job()

    def status(
        self, kind: tasks.Kind, names: Sequence[str] | None = None, timeout: float = STATUS_TIMEOUT
    ) -> list[Snapshot]:
        return [
            status.snapshot(record, kind, self._public_host, functools.partial(stored.read, record))
            for record in self._runner.get_service_status(kind, names, timeout)
        ]

    def create(self, name: str, submission: Submission) -> None:
        preconditions.check_name(name)
        kind = submission.task.kind
        parcel = _parcel(name, submission, with_tls=True)
        with replies.redacting(submission.secret_values):
            order = self._upload(name, parcel, submission.secret_values)
            order["entrypoint"] = marks.entrypoint(submission.mark.owner)
            order["env"] = _service_environment()
            try:
                job_id = self._jobs.start({"do": "serve", **order})
            except errors.UnreachableError:
                raise  # The job may have been queued, and then it needs its files.
            except errors.ControllerError:
                self._discard(name, parcel)
                raise
            self._await_registration(name, kind, job_id)

    def update(self, live: Snapshot, submission: Submission, mode: Mode) -> int:
        record = self._fresh_record(live)
        document = submission.task.document
        if kept := submissions.keeping_replicas(live.name, record, document):
            parcel = _Parcel(uuid.uuid4().hex, marks.marked(kept, document, submission.mark, None))
        else:
            parcel = _parcel(live.name, submission, with_tls=False)
        with replies.redacting(submission.secret_values | live.stored.secret_values):
            # The slow part goes first: a reserved version hides the live task until it is filled.
            order = self._upload(live.name, parcel, ())
            version = None
            try:
                version = self._runner.add_version(live.name)
                self._executor.run({"do": "stage", "version": version, **order})
                self._runner.update_service(live.name, live.kind, version, mode)
            except errors.ControllerError:
                self._discard(live.name, parcel, version)
                raise
        return version

    def rewrite_mark(self, live: Snapshot, mark: Mark) -> None:
        """Updating to the current version replaces its stored text and rolls nothing out."""
        record = self._fresh_record(live)
        text, now = stored.document(record), stored.read(record)
        if text is None or now.task is None:
            raise errors.RefusedError(
                f"An update of {live.name!r} has reserved a version and not finished, so there is "
                "no task to mark. Update it first."
            )
        version = record["version"]
        parcel = _Parcel(uuid.uuid4().hex, marks.marked(text, now.task.document, mark, version))
        with replies.redacting(now.secret_values):
            order = self._upload(live.name, parcel, ())
            self._executor.run({"do": "stage", "version": version, **order})
            self._runner.update_service(live.name, live.kind, version, "rolling")

    def terminate(self, name: str, kind: tasks.Kind, purge: bool = False) -> str:
        preconditions.check_name(name)
        return replies.teardown_message(self._runner.terminate_service(name, kind, purge))

    def terminate_replica(self, name: str, replica_id: int, purge: bool = False) -> str:
        try:
            return replies.plain(self._runner.terminate_replica(name, replica_id, purge))
        except errors.ControllerError as error:
            raise replies.replica_error(error) from None

    def logs(
        self,
        live: Snapshot,
        target: LogTarget,
        replica_id: int | None = None,
        follow: bool = False,
        tail: int | None = None,
    ) -> Iterator[str]:
        def fetch(follow: bool, tail: int | None) -> Generator[str, None, None]:
            order: Order = {"do": "logs", "name": live.name, "pool": live.kind == "pool"}
            order.update(target=target, replica_id=replica_id, follow=follow, tail=tail)
            return self._executor.stream(order, Redactor(live.stored.secret_values).needles)

        return logs.read(fetch, live, target, replica_id, follow, tail)

    def close(self) -> None:
        self._runner.close()

    def _fresh_record(self, live: Snapshot) -> Mapping[str, Any]:
        return preconditions.updatable(
            live, self._runner.get_service_status(live.kind, [live.name])
        )

    def _upload(self, name: str, parcel: _Parcel, secrets: Iterable[str]) -> Order:
        """Send a parcel ahead, and return the part of an order that unpacks it."""
        texts = {
            "task.yaml": tasks.dumps(parcel.task),
            "secrets.json": json.dumps(Redactor(secrets).needles),
        }
        with archives.as_tar(parcel.trees, texts) as archive:
            try:
                rest = self._executor.upload(parcel.stage, archive)
            except errors.RefusedError:
                raise
            except errors.ControllerError:
                self._discard(name, parcel)
                raise
        return {"name": name, "stage": parcel.stage, **rest}

    def _discard(self, name: str, parcel: _Parcel, version: int | None = None) -> None:
        """Where the controller can't be reached for this, a later upload or teardown does it."""
        with contextlib.suppress(errors.ControllerError):
            order = {"do": "discard", "name": name, "stage": parcel.stage, "version": version}
            self._executor.run(order)

    def _await_registration(self, name: str, kind: tasks.Kind, job_id: int) -> None:
        """`WaitServiceRegistration` alone would sit out a dead job, on one of a few threads."""
        for job_status in self._jobs.watch(job_id):
            if job_status != "RUNNING":
                continue
            for record in self._runner.get_service_status(kind, [name]):
                if record.get("controller_job_id") == job_id and record.get("load_balancer_port"):
                    self._runner.wait_service_registration(name, kind, job_id)
                    return
        raise errors.ControllerError(f"The {kind} {name!r} was torn down as soon as it started.")


def _parcel(name: str, submission: Submission, with_tls: bool) -> _Parcel:
    """Each mount of each version gets its own copy, as SkyPilot deletes it with the version."""
    stage = uuid.uuid4().hex
    document = submission.task.document
    paths, trees = submissions.tls_paths(name, document), {}
    for index, (key, tree) in enumerate(submissions.trees(submission, with_tls).items()):
        if key in submissions.TLS:
            trees[submissions.TLS[key]] = tree
        elif len(key) > 2:
            raise errors.UnsupportedError("Only an API server can upload local files to a bucket.")
        else:
            trees[f"sources/{index}"] = tree
            paths[key] = remote.staged_source(name, stage, index)
    task = submissions.for_controller(document, paths)
    return _Parcel(stage, marks.marked(task, document, submission.mark, None), trees)


def _service_environment() -> dict[str, str]:
    environment = {
        "SKYPILOT_USER": credentials.user_name(),
        "IS_SKYPILOT_SERVE_CONTROLLER": "true",
    }
    if _OPT_OUT in os.environ:
        environment[_OPT_OUT] = os.environ[_OPT_OUT]
    return environment
