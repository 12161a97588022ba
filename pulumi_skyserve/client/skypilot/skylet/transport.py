"""The grpc:// transport: `serve.v1` for what it offers, and an `OrderExecutor` for the rest."""

import contextlib
import dataclasses
import functools
import json
import os
import uuid
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from typing import Any

from pulumi_skyserve import files
from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import colours, errors, redacting, status
from pulumi_skyserve.client.interface import AnnotationRewriter, Controller, Polled
from pulumi_skyserve.client.retrying import Link
from pulumi_skyserve.client.rpc.jobs import Jobs
from pulumi_skyserve.client.rpc.runner import Runner
from pulumi_skyserve.client.skypilot import (
    archives,
    batching,
    credentials,
    logs,
    preconditions,
    remote,
    replies,
)
from pulumi_skyserve.client.skypilot.skylet.job_executor import JobExecutor
from pulumi_skyserve.client.skypilot.skylet.orders import Order, OrderExecutor
from pulumi_skyserve.client.skypilot.translation import (
    annotations,
    earlier_files,
    inline,
    stored,
    submissions,
)
from pulumi_skyserve.model.address import Address
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.model.revision import History
from pulumi_skyserve.model.snapshot import LogTarget, Snapshot, Stored
from pulumi_skyserve.model.submission import Mode, Submission

_OPT_OUT = "SKYPILOT_DISABLE_USAGE_COLLECTION"
#: How long a job may take to say which files the controller has. A preview waits for it.
_CONTENT_SECONDS = 30


class SkyletController(Controller, AnnotationRewriter, Polled):
    def __init__(
        self,
        address: Address,
        reach: Callable[[], str] | None = None,
        executor: OrderExecutor | None = None,
        link: Link | None = None,
    ) -> None:
        """`reach` returns a gRPC target, and `executor` runs orders in place of jobs."""
        super().__init__(address)
        self._runner = Runner(str(address), reach or (lambda: f"dns:///{address.netloc}"), link)
        self._jobs = JobExecutor(self._runner)
        self._executor = executor or self._jobs
        self._statuses = batching.by_kind(
            self._runner.link,
            lambda kind, names: functools.partial(self._runner.try_status, kind, names),
        )

    @functools.cached_property
    def _public_host(self) -> str:
        """The host of the load balancers, for which the skylet gives only ports."""
        return dataclasses.replace(self.address, port=None).netloc

    def identity(self) -> str | None:
        return Jobs(self._runner).first_job()

    def status(
        self, kind: tasks.Kind, names: Sequence[str] | None = None, timeout: float | None = None
    ) -> list[Snapshot]:
        return [self._snapshot(each, kind) for each in self._statuses[kind].read(names, timeout)]

    def poll(self, name: str, kind: tasks.Kind, within: float) -> Snapshot | None:
        records = self._statuses[kind].read([name], within=within)
        return status.with_replicas(self._snapshot(records[0], kind)) if records else None

    def create(self, name: str, submission: Submission) -> None:
        preconditions.check_name(name)
        stage = uuid.uuid4().hex
        payload = submissions.for_skylet(name, submission, stage, with_tls=True)
        order = self._upload(name, stage, payload, submission.redactor.forms)
        order["copies"] = payload.copies
        order["entrypoint"] = annotations.entrypoint(submission.annotation)
        order["creator"], user = credentials.user_id(), credentials.user_name()
        order["env"] = {"SKYPILOT_USER": user, "IS_SKYPILOT_SERVE_CONTROLLER": "true"}
        if _OPT_OUT in os.environ:
            order["env"][_OPT_OUT] = os.environ[_OPT_OUT]
        try:
            job_id = self._jobs.start({"do": "serve", **order})
        except errors.UnreachableError:
            raise  # The job may have been queued, and then it needs its files.
        except errors.ControllerError:
            self._discard(name, stage)
            raise
        try:
            self._await_registration(name, submission.task.kind, job_id)
        except errors.ControllerError as error:
            raise replies.submission_error(error) from None

    def update(self, live: Snapshot, submission: Submission, mode: Mode) -> int:
        stage = uuid.uuid4().hex
        record = self._fresh_record(live)
        now = self._snapshot(record, live.kind)
        kept = submissions.keeping_replicas(live.name, record, submission, None)
        payload = kept or submissions.for_skylet(live.name, submission, stage, False, now.stored)
        # Upload first: it is slow, and a reserved version hides the live task until it is staged.
        order = self._upload(live.name, stage, payload, submission.redactor.forms, now.stored)
        histories = (submission.annotation.history, now.stored.annotation.history)
        keep = [digest for each in histories for digest in History.unpack(each).content]
        order.update(copies=payload.copies, live_copies=stored.staged_copies(now.stored), keep=keep)
        version = None
        try:
            version = order["version"] = self._runner.add_version(live.name)
            if submissions.may_keep_replicas(now, payload):
                self._executor.run(
                    {"do": "renumber", "mode": mode, "pool": live.kind == "pool", **order}
                )
            else:
                self._executor.run({"do": "stage", **order})
                self._runner.update_service(live.name, live.kind, version, mode)
        except errors.ControllerError as error:
            self._discard(live.name, stage, version=version, keep=keep)
            raise replies.submission_error(error) from None
        return version

    def rewrite_annotation(self, live: Snapshot, annotation: Annotation) -> None:
        """Update to the current version, which replaces its stored text and rolls nothing out."""
        record = self._fresh_record(live)
        payload = submissions.with_new_annotation(record, annotation)
        now = self._snapshot(record, live.kind)
        with redacting.errors_about(live, now):  # The fresh task may have secrets of its own.
            order = self._upload(live.name, uuid.uuid4().hex, payload)
            self._executor.run({"do": "stage", "version": now.version, **order})
            self._runner.restate_version(live.name, live.kind, now.version)

    def terminate(self, name: str, kind: tasks.Kind, purge: bool = False) -> str:
        preconditions.check_name(name)
        return replies.teardown_message(self._runner.terminate_service(name, kind, purge))

    def terminate_replica(self, name: str, replica_id: int, purge: bool = False) -> str:
        try:
            return colours.plain(self._runner.terminate_replica(name, replica_id, purge))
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
            return self._executor.stream(order, live.stored.redactor.forms)

        return logs.read(fetch, live, target, replica_id, follow, tail)

    def content(self, live: Snapshot, digests: Collection[str]) -> dict[str, files.Archive | None]:
        found: dict[str, files.Archive | None] = {**earlier_files.available(live.stored)}
        if sought := [digest for digest in digests if digest not in found and digest.isalnum()]:
            order: Order = {"do": "content", "name": live.name, "digests": sought, "follow": False}
            order.update(live_copies=stored.staged_copies(live.stored), seconds=_CONTENT_SECONDS)
            answer = "".join(self._executor.stream(order, ()))
            found |= {digest: None for digest in sought if remote.KEPT + digest in answer}
            found |= earlier_files.loads(answer)
        return {digest: found[digest] for digest in digests if digest in found}

    def close(self) -> None:
        self._runner.close()

    def _snapshot(self, record: Mapping[str, Any], kind: tasks.Kind) -> Snapshot:
        return status.snapshot(record, kind, self._public_host, lambda: stored.read(record))

    def _fresh_record(self, live: Snapshot) -> Mapping[str, Any]:
        return preconditions.updatable(live, self._statuses[live.kind].read([live.name]))

    def _upload(
        self,
        name: str,
        stage: str,
        payload: submissions.Payload,
        secrets: Sequence[str] = (),
        live: Stored | None = None,
    ) -> Order:
        """Upload the task and its files, and return the fields of an order that unpacks them."""
        texts = {"task.yaml": tasks.dumps(payload.task), "secrets.json": json.dumps(secrets)}
        # Files inside a task go when SkyPilot retires its version, so the controller keeps a copy.
        for text in (texts["task.yaml"], live.text if live else ""):
            for digest, packed in inline.archives_in(text).items():
                texts[f"packed/{digest}"] = earlier_files.dumps({digest: packed})
        with archives.as_tar(payload.trees, texts) as archive:
            try:
                rest = self._executor.upload(stage, archive)
            except errors.RefusedError:
                raise
            except errors.ControllerError:
                self._discard(name, stage)
                raise
        return {"name": name, "stage": stage, **rest}

    def _discard(self, name: str, stage: str, **reserved: Any) -> None:
        """Remove what a failed call left. If that fails, a later upload or teardown does it."""
        with contextlib.suppress(errors.ControllerError):
            self._executor.run({"do": "discard", "name": name, "stage": stage, **reserved})

    def _await_registration(self, name: str, kind: tasks.Kind, job_id: int) -> None:
        """Watch the job first, as `WaitServiceRegistration` would wait for a dead one too."""
        for job_status in self._jobs.watch(job_id):
            if job_status != "RUNNING":
                continue
            for record in self._statuses[kind].read([name], within=1):
                if record.get("controller_job_id") == job_id and record.get("load_balancer_port"):
                    self._runner.wait_service_registration(name, kind, job_id)
                    return
        raise errors.ControllerError(f"The {kind} {name!r} was torn down as soon as it started.")
