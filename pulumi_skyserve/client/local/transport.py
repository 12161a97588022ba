"""The transport to the local controller."""

import contextlib
import functools
import json
import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pulumi_skyserve import processes
from pulumi_skyserve import task as tasks
from pulumi_skyserve.client import errors, interface, status
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.client.retrying import CALL_TIMEOUT
from pulumi_skyserve.client.rpc import pickles
from pulumi_skyserve.client.rpc.jobs import Jobs
from pulumi_skyserve.client.rpc.runner import Runner
from pulumi_skyserve.home import Home
from pulumi_skyserve.model import address
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.model.snapshot import LogTarget, Snapshot, Stored
from pulumi_skyserve.model.submission import Mode, Submission
from pulumi_skyserve.wire import local_pb2

if TYPE_CHECKING:
    from pulumi_skyserve.files import Archive


class LocalController(
    Controller, interface.AnnotationRewriter, interface.MetricsSource, interface.JobRunner
):
    """A client of the local daemon. It starts a missing daemon, unless `start` is false."""

    def __init__(self, home: Home, start: bool = True) -> None:
        super().__init__(address.LOCAL)
        self._home = home
        reach = launcher.ensure_running if start else launcher.require_running
        self._runner = Runner(launcher.label(home), functools.partial(reach, home))

    def identity(self) -> str:
        return self._runner.repeat(local_pb2.DescribeRequest(), local_pb2.DescribeResponse).identity

    def status(
        self, kind: tasks.Kind, names: Sequence[str] | None = None, timeout: float | None = None
    ) -> list[Snapshot]:
        return [
            status.snapshot(record, kind, "127.0.0.1", functools.partial(_stored, record))
            for record in self._runner.get_service_status(kind, names, timeout)
        ]

    def create(self, name: str, submission: Submission) -> None:
        def arrived() -> bool:
            seen = self.find(name, submission.task.kind)
            return seen is not None and seen.stored.annotation == submission.annotation

        with self._bundle(name, submission) as bundle:
            request = local_pb2.CreateServiceRequest(service_name=name, bundle=bundle)
            look_for = self._runner.look_for(name)
            self._runner.write(request, local_pb2.CreateServiceResponse, arrived, look_for)

    def update(self, live: Snapshot, submission: Submission, mode: Mode) -> int:
        with self._bundle(live.name, submission) as bundle:
            version = self._runner.add_version(live.name)
            request = local_pb2.StageVersionRequest(
                service_name=live.name, version=version, bundle=bundle
            )
            self._runner.repeat(request, local_pb2.StageVersionResponse)
        self._runner.update_service(live.name, live.kind, version, mode)
        return version

    def rewrite_annotation(self, live: Snapshot, annotation: Annotation) -> None:
        request = local_pb2.SetNoteRequest(
            service_name=live.name, note=json.dumps(annotation.to_json())
        )
        self._runner.repeat(request, local_pb2.SetNoteResponse)

    def terminate(self, name: str, kind: tasks.Kind, purge: bool = False) -> str:
        message = self._runner.terminate_service(name, kind, purge)
        if "unfinished jobs" in message:
            raise errors.RefusedError(message)
        return message

    def terminate_replica(self, name: str, replica_id: int, purge: bool = False) -> str:
        return self._runner.terminate_replica(name, replica_id, purge)

    def logs(
        self,
        live: Snapshot,
        target: LogTarget,
        replica_id: int | None = None,
        follow: bool = False,
        tail: int | None = None,
    ) -> Iterator[str]:
        request = local_pb2.StreamLogsRequest(
            service_name=live.name, target=target, replica_id=replica_id, follow=follow, tail=tail
        )
        timeout = None if follow else CALL_TIMEOUT
        for reply in self._runner.stream(request, local_pb2.StreamLogsResponse, timeout):
            yield reply.text

    def content(self, live: Snapshot, digests: Collection[str]) -> dict[str, "Archive | None"]:
        return dict.fromkeys(self._digests(live.name).intersection(digests))

    def wait_for_change(self, seen: Snapshot, seconds: float) -> None:
        request = local_pb2.WatchRequest(
            service_name=seen.name, revision=seen.change_count, timeout_seconds=max(0, seconds)
        )
        self._runner.repeat(request, local_pb2.WatchResponse, seconds + CALL_TIMEOUT)

    def metrics(self, timeout: float) -> str:
        request = local_pb2.GetMetricsRequest()
        return self._runner.repeat(request, local_pb2.GetMetricsResponse, timeout).exposition

    def jobs(self) -> Jobs:
        return Jobs(self._runner)

    def close(self) -> None:
        self._runner.close()

    def _digests(self, name: str) -> set[str]:
        request = local_pb2.ListContentRequest(service_name=name)
        return set(self._runner.repeat(request, local_pb2.ListContentResponse).digests)

    @contextlib.contextmanager
    def _bundle(self, name: str, submission: Submission) -> Iterator[local_pb2.Bundle]:
        stored = self._digests(name)
        requests = [check for check in submission.checks if not check.command]
        bundle = local_pb2.Bundle(
            task_yaml=tasks.dumps(submission.task.document),
            note=json.dumps(submission.annotation.to_json()),
            secret_values=sorted(submission.secret_values),
            environment=processes.inheritable(os.environ),
            checks_json=json.dumps([vars(check) for check in requests]),
            settle_seconds=submission.settle_seconds,
            max_unavailable=submission.max_unavailable,
        )
        with contextlib.ExitStack() as cleanup:
            try:
                scratch = cleanup.enter_context(
                    tempfile.TemporaryDirectory(dir=self._home.incoming)
                )
                for digest in submission.content.keys() - stored:
                    submission.content[digest].copy_to(Path(scratch, digest))
                    bundle.content[digest] = str(Path(scratch, digest))
            except OSError as error:
                raise errors.RefusedError(
                    f"Can't copy the task's files into {self._home.root}: {error.strerror}."
                ) from None
            yield bundle


def _stored(record: pickles.Record) -> Stored:
    text = record["yaml_content"]
    annotation = Annotation.from_json(json.loads(record["note"] or "{}"))
    task = tasks.from_stored(tasks.loads(text, "the stored task")) if text else None
    return Stored(task, annotation)
