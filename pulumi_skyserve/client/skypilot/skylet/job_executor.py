"""Runs orders on a controller's machine through its job queue, using only the skylet's port."""

import base64
import contextlib
import io
import itertools
import re
import time
import uuid
from collections.abc import Generator, Iterable, Iterator
from typing import IO

from pulumi_skyserve.client import errors
from pulumi_skyserve.client.rpc.jobs import Jobs
from pulumi_skyserve.client.rpc.runner import Runner
from pulumi_skyserve.client.skypilot import remote
from pulumi_skyserve.client.skypilot.skylet import orders

#: As base64, one piece and the program stay under the skylet's 4 MiB for a request.
PIECE_BYTES = 2_900_000
MAX_ARCHIVE_BYTES = 64 << 20
#: A job has this long to get through the queue and do its work, or to register its service.
WAIT_SECONDS = 600

_UNFINISHED = ("INIT", "PENDING", "SETTING_UP", "RUNNING")
_POLL_SECONDS = 0.25
_POLLS_PER_CHECK = 40
_CANCELLED_EXIT = 103
_LAST_WORDS = re.compile(r".*Job finished \(status: \w+\).*\n?\Z")


class JobExecutor(orders.OrderExecutor):
    def __init__(self, runner: Runner) -> None:
        self._label = runner.label
        self._jobs = Jobs(runner)

    def upload(self, stage: str, archive: IO[bytes]) -> orders.Order:
        size = archive.seek(0, io.SEEK_END)
        if size > MAX_ARCHIVE_BYTES:
            raise errors.UnsupportedError(
                f"The task's files are {size >> 20} MiB compressed, and grpc:// carries "
                f"{MAX_ARCHIVE_BYTES >> 20} MiB at most. Use ssh:// or an API server, or leave "
                "files out with .skyignore."
            )
        archive.seek(0)
        while True:
            piece = {"data": base64.b64encode(archive.read(PIECE_BYTES)).decode()}
            if archive.tell() == size:
                return piece
            self.run({"do": "receive", "stage": stage, **piece})

    def run(self, order: orders.Order) -> None:
        for _ in self.watch(self.start(order)):
            pass

    def stream(self, order: orders.Order, secrets: Iterable[str]) -> Generator[str, None, None]:
        job_id = self.start({**order, "secrets": sorted(secrets)})
        try:
            # Reading a log occupies one of the skylet's few threads, so start as late as possible.
            for status in self.watch(job_id, order.get("seconds")):
                if order["follow"] and status == "RUNNING":
                    break
            yield from self._output(job_id, order["follow"])
        finally:
            if order["follow"]:
                with contextlib.suppress(errors.ControllerError):
                    self._jobs.cancel([job_id])

    def start(self, order: orders.Order) -> int:
        """Queue an order as a job. Its name reaches a shell unquoted, so it has no user text."""
        added = self._jobs.add(f"pulumi-{order['do']}-{uuid.uuid4().hex[:12]}", "pulumi-skyserve")
        placed = {**order, "job_id": added.job_id, "log_dir": added.log_dir}
        self._jobs.queue(added, orders.program(placed))
        return added.job_id

    def watch(self, job_id: int, seconds: float | None = None) -> Iterator[str]:
        """Yield a job's status every so often until it succeeds; raise if it fails or is late."""
        seconds = seconds or WAIT_SECONDS
        deadline = time.monotonic() + seconds
        for poll in itertools.count(1):
            status = self._jobs.statuses([job_id]).get(job_id, "UNSPECIFIED")
            if status == "SUCCEEDED":
                return
            if status not in _UNFINISHED:
                raise self._failure(job_id, status)
            if time.monotonic() > deadline:
                raise self._give_up(job_id, status, seconds)
            yield status
            time.sleep(_POLL_SECONDS)
            if poll % _POLLS_PER_CHECK == 0:
                self._jobs.update_status()

    def _output(self, job_id: int, follow: bool) -> Iterator[str]:
        ending, exit_code = "", 0
        for reply in self._jobs.tail_logs(job_id, follow):
            exit_code = reply.exit_code
            text = reply.log_line.replace(f"{remote.GREETING}\n", "")
            if "Job finished" in text[-200:]:
                text = _LAST_WORDS.sub("", text)
            ending = (ending + text)[-4000:]
            yield text
        if exit_code == _CANCELLED_EXIT:
            raise errors.ControllerError(
                f"Job {job_id} on {self._label}, which read the log, was cancelled. Over grpc:// "
                f"that happens after {remote.FOLLOW_SECONDS // 60} minutes; ssh:// has no limit."
            )
        if exit_code:
            raise orders.failure(self._label, ending)

    def _failure(self, job_id: int, status: str) -> errors.ControllerError:
        output = "".join(reply.log_line for reply in self._jobs.tail_logs(job_id, follow=False))
        output = _LAST_WORDS.sub("", output).strip() or f"job {job_id} ended as {status}."
        return orders.failure(self._label, output)

    def _give_up(self, job_id: int, status: str, seconds: float) -> errors.ControllerError:
        if status == "PENDING" and self._jobs.cancel([job_id]):
            self.start({"do": "forget", "job": job_id})
        return errors.ControllerError(
            f"Job {job_id} on the controller at {self._label} was still {status} after "
            f"{seconds:g} s. Look at the controller's queue with `sky queue`."
        )
