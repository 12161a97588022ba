"""The queue of jobs for pools. A worker runs one job at a time, in its own folder."""

import asyncio
import dataclasses
import time
import uuid
from collections.abc import Iterable
from typing import Any

import grpc

from pulumi_skyserve import events, log_writer
from pulumi_skyserve.controller.errors import RefusalError
from pulumi_skyserve.controller.process import replica_home, shell
from pulumi_skyserve.controller.process.group import Group
from pulumi_skyserve.controller.reconcile.replica import GRACE_SECONDS, Replica
from pulumi_skyserve.controller.reconcile.runtime import Runtime
from pulumi_skyserve.controller.reconcile.service import Service
from pulumi_skyserve.controller.store import folder
from pulumi_skyserve.controller.store.records import JobRecord
from pulumi_skyserve.wire import jobs_pb2 as wire

UNFINISHED = (wire.JOB_STATUS_INIT, wire.JOB_STATUS_PENDING, wire.JOB_STATUS_RUNNING)
_KEPT_JOBS = 1000
#: As on SkyPilot, a job that is added and not queued within this time has failed.
_QUEUE_WITHIN_SECONDS = 60


class Job:
    def __init__(self, runtime: Runtime, record: JobRecord) -> None:
        self.record = record
        self.id = record.job_id
        self.folder = runtime.home.jobs / str(self.id)
        self.log = self.folder / "run.log"
        self.script = self.folder / "job.py"
        self.group = Group(self.folder, record.uid, self.log)
        self.ended = asyncio.Event()
        #: Set once none of the job's processes is left.
        self.gone = asyncio.Event()
        if not self.unfinished:
            self.ended.set()
        if record.worker_id is None:
            self.gone.set()

    @property
    def unfinished(self) -> bool:
        return self.record.status in UNFINISHED


class JobQueue:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.jobs = {
            record.job_id: Job(runtime, record) for record in runtime.store.load(JobRecord)
        }

    def resume(self, services: dict[str, Service]) -> None:
        """Take back the jobs that had workers when an earlier controller stopped."""
        for job in self.jobs.values():
            if job.record.worker_id is not None:
                pool = services.get(job.record.pool)
                worker = pool.replicas.get(job.record.worker_id) if pool else None
                self._supervise(job, pool, worker, fresh=False)

    def add(self, request: wire.AddJobRequest) -> Job:
        record = JobRecord(
            job_id=max(self.jobs, default=0) + 1,
            name=request.job_name,
            username=request.username,
            run_timestamp=request.run_timestamp,
            resources=request.resources_str,
            metadata=request.metadata,
            submitted_at=time.time(),
            status=wire.JOB_STATUS_INIT,
            uid=uuid.uuid4().hex,
        )
        job = Job(self._runtime, record)
        job.folder.mkdir(parents=True, exist_ok=True)
        finished = [j for j in self.jobs.values() if not j.unfinished and j.gone.is_set()]
        stale = finished[:-_KEPT_JOBS]
        self._runtime.store.write(record, delete=[old.record for old in stale])
        for old in stale:
            folder.delete(self.jobs.pop(old.id).folder)
        self.jobs[job.id] = job
        return job

    def queue(self, job_id: int, source: str, pool: Service) -> None:
        job = self.jobs.get(job_id)
        if job is None or job.record.status != wire.JOB_STATUS_INIT:
            raise RefusalError(
                f"Job {job_id} is not waiting to be queued.", grpc.StatusCode.NOT_FOUND
            )
        job.script.write_text(source, encoding="utf-8")
        record = dataclasses.replace(job.record, status=wire.JOB_STATUS_PENDING, pool=pool.name)
        self._runtime.store.write(record)
        job.record = record
        pool.changed()

    def unfinished(self, pool: str | None = None) -> list[Job]:
        return [j for j in self.jobs.values() if j.unfinished and pool in (None, j.record.pool)]

    def load(self, pool: str) -> tuple[int, int]:
        found = [job.record.status for job in self.unfinished(pool)]
        return found.count(wire.JOB_STATUS_PENDING), found.count(wire.JOB_STATUS_RUNNING)

    def dispatch(self, pool: Service) -> None:
        idle = [w for w in pool.replicas.values() if w.serving and w.idle.is_set()]
        pending = [j for j in self.unfinished(pool.name) if j.record.worker_id is None]
        for job, worker in zip(pending, idle, strict=False):
            self._set(
                job, status=wire.JOB_STATUS_RUNNING, worker_id=worker.id, started_at=time.time()
            )
            pool.metrics.jobs_started.inc()
            self._supervise(job, pool, worker, fresh=True)

    def end(self, jobs: Iterable[Job], status: int, reason: str) -> list[Job]:
        """End those of these jobs that are unfinished, and return them."""
        ended = [job for job in jobs if job.unfinished]
        for job in ended:
            if reason:
                log_writer.append(job.log, f"[skyserve] job {job.id} {reason}\n")
            self._set(job, status=status, ended_at=time.time())
            job.ended.set()
        return ended

    def expire(self) -> None:
        cutoff = time.time() - _QUEUE_WITHIN_SECONDS
        added = [job for job in self.jobs.values() if job.record.status == wire.JOB_STATUS_INIT]
        late = [job for job in added if job.record.submitted_at < cutoff]
        self.end(late, wire.JOB_STATUS_FAILED_DRIVER, "was never queued")

    def on_worker(self, pool: str, worker_id: int) -> list[Job]:
        return [job for job in self.unfinished(pool) if job.record.worker_id == worker_id]

    def _supervise(
        self, job: Job, pool: Service | None, worker: Replica | None, fresh: bool
    ) -> None:
        job.gone.clear()
        if worker:
            worker.idle.clear()
        events.spawn(self._run(job, pool, worker, fresh))

    async def _run(
        self, job: Job, pool: Service | None, worker: Replica | None, fresh: bool
    ) -> None:
        try:
            if fresh and pool and worker:
                spec = await asyncio.to_thread(
                    replica_home.job_spec,
                    *(pool.files, worker.version, worker.record),
                    *(job.record, job.script, pool.redactor.forms),
                )
                await asyncio.to_thread(job.group.spawn, spec)
        except OSError as error:
            self.end([job], wire.JOB_STATUS_FAILED_DRIVER, f"could not start: {error}")
        job.group.watch(lambda: self._on_progress(job))
        await job.ended.wait()
        await job.group.stop(GRACE_SECONDS)
        folder.delete(job.script, *shell.files(job.script.with_suffix(".sh")))
        self._set(job, worker_id=None)
        job.gone.set()
        if pool and worker:
            worker.idle.set()
            pool.changed()

    def _on_progress(self, job: Job) -> None:
        alive, progress = job.group.alive(), job.group.progress()
        if progress.code == 0:
            self.end([job], wire.JOB_STATUS_SUCCEEDED, "")
        elif progress.code:
            self.end([job], wire.JOB_STATUS_FAILED, f"failed: {progress}")
        elif not alive:
            self.end([job], wire.JOB_STATUS_FAILED_DRIVER, "lost its processes")

    def _set(self, job: Job, **changes: Any) -> None:
        job.record = dataclasses.replace(job.record, **changes)
        self._runtime.persist(job.record)
