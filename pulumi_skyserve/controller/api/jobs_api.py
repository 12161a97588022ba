"""`jobs.v1`, as the local controller answers it."""

from collections.abc import AsyncIterator, Iterable

import grpc

from pulumi_skyserve.controller.errors import RefusalError
from pulumi_skyserve.controller.reconcile.job_queue import Job
from pulumi_skyserve.controller.reconcile.service import Service
from pulumi_skyserve.controller.reconcile.service_table import ServiceTable
from pulumi_skyserve.controller.store import logfile
from pulumi_skyserve.wire import jobs_pb2 as wire

#: These are the exit codes that end a log, as on SkyPilot.
_FAILED, _UNFINISHED, _NOT_FOUND = 100, 101, 102
_EXIT_CODES = {wire.JOB_STATUS_SUCCEEDED: 0, wire.JOB_STATUS_CANCELLED: 103}


class JobsApi:
    def __init__(self, table: ServiceTable) -> None:
        self._table, self._queue = table, table.queue

    async def add_job(self, request: wire.AddJobRequest) -> wire.AddJobResponse:
        job = self._queue.add(request)
        return wire.AddJobResponse(job_id=job.id, log_dir=str(job.folder))

    async def queue_job(self, request: wire.QueueJobRequest) -> None:
        # The request's two paths are ignored: the controller writes only inside its own folder.
        try:
            if not request.codegen:
                raise RefusalError("A job needs `codegen`.", grpc.StatusCode.INVALID_ARGUMENT)
            self._queue.queue(request.job_id, request.codegen, self._pool(request.managed_job.pool))
        except RefusalError as error:
            found = self._find([request.job_id])
            added = [job for job in found if job.record.status == wire.JOB_STATUS_INIT]
            self._queue.end(added, wire.JOB_STATUS_FAILED_DRIVER, f"was refused: {error}")
            raise

    async def update_status(self, _: wire.UpdateStatusRequest) -> None:
        self._queue.expire()

    async def get_job_queue(self, request: wire.GetJobQueueRequest) -> wire.GetJobQueueResponse:
        self._queue.expire()
        jobs = self._queue.jobs.values() if request.all_jobs else self._queue.unfinished()
        mine = _of_user(jobs, request.user_hash)
        return wire.GetJobQueueResponse(jobs=[_info(job) for job in reversed(mine)])

    async def cancel_jobs(self, request: wire.CancelJobsRequest) -> wire.CancelJobsResponse:
        unfinished = self._queue.unfinished()
        jobs = self._find(request.job_ids) if request.job_ids else []
        if request.cancel_all or request.user_hash:
            jobs += _of_user(unfinished, request.user_hash)
        elif not request.job_ids:
            jobs = unfinished[-1:]
        ended = self._queue.end(dict.fromkeys(jobs), wire.JOB_STATUS_CANCELLED, "was cancelled")
        for job in ended:
            await job.gone.wait()
        return wire.CancelJobsResponse(cancelled_job_ids=[job.id for job in ended])

    async def fail_all_in_progress_jobs(self, _: wire.FailAllInProgressJobsRequest) -> None:
        self._queue.end(
            self._queue.unfinished(), wire.JOB_STATUS_FAILED_DRIVER, "was failed on request"
        )

    async def tail_logs(
        self, request: wire.TailLogsRequest
    ) -> AsyncIterator[wire.TailLogsResponse]:
        found = self._find([request.job_id] if request.HasField("job_id") else [])
        if not found:
            line = f"There is no job {request.job_id or 'yet'}.\n"
            yield wire.TailLogsResponse(log_line=line, exit_code=_NOT_FOUND)
            return
        job = found[0]

        def more() -> bool:
            return request.follow and (job.unfinished or not job.gone.is_set())

        async for text in logfile.read(job.log, request.tail if request.tail > 0 else None, more):
            yield wire.TailLogsResponse(log_line=text)
        if job.unfinished:
            code = _UNFINISHED if request.follow else 0
        else:
            code = _EXIT_CODES.get(job.record.status, _FAILED)
        yield wire.TailLogsResponse(exit_code=code)

    async def get_job_status(self, request: wire.GetJobStatusRequest) -> wire.GetJobStatusResponse:
        unknown = dict.fromkeys(request.job_ids, wire.JOB_STATUS_UNSPECIFIED)
        known = {job.id: job.record.status for job in self._find(request.job_ids)}
        return wire.GetJobStatusResponse(job_statuses=unknown | known)

    async def get_job_submitted_timestamp(
        self, request: wire.GetJobSubmittedTimestampRequest
    ) -> wire.GetJobSubmittedTimestampResponse:
        job = self._one(request.job_id)
        return wire.GetJobSubmittedTimestampResponse(timestamp=job.record.submitted_at)

    async def get_job_ended_timestamp(
        self, request: wire.GetJobEndedTimestampRequest
    ) -> wire.GetJobEndedTimestampResponse:
        job = self._one(request.job_id)
        if job.record.ended_at is None:
            raise RefusalError(f"Job {job.id} has not ended.", grpc.StatusCode.NOT_FOUND)
        return wire.GetJobEndedTimestampResponse(timestamp=job.record.ended_at)

    async def get_log_dirs_for_jobs(
        self, request: wire.GetLogDirsForJobsRequest
    ) -> wire.GetLogDirsForJobsResponse:
        folders = {job.id: str(job.folder) for job in self._find(request.job_ids)}
        return wire.GetLogDirsForJobsResponse(job_log_dirs=folders)

    def _find(self, job_ids: Iterable[int]) -> list[Job]:
        """Return those of these jobs that exist. With no ids, return the latest job."""
        jobs = self._queue.jobs
        return [jobs[i] for i in list(job_ids) or [max(jobs, default=0)] if i in jobs]

    def _one(self, job_id: int) -> Job:
        if found := self._find([job_id] if job_id else []):
            return found[0]
        raise RefusalError(f"There is no job {job_id or 'yet'}.", grpc.StatusCode.NOT_FOUND)

    def _pool(self, name: str) -> Service:
        """Return the pool of that name. With no name, return the only pool."""
        pools = [service.name for service in self._table.services.values() if service.is_pool]
        if name in pools or (not name and len(pools) == 1):
            return self._table.get_active(name or pools[0])
        asked = f"There is no pool {name!r}" if name else "Name a pool in `managed_job.pool`"
        raise RefusalError(
            f"{asked}. Pools: {', '.join(pools) or 'none'}.", grpc.StatusCode.NOT_FOUND
        )


def _of_user(jobs: Iterable[Job], user: str) -> list[Job]:
    return [job for job in jobs if user in ("", job.record.username)]


def _info(job: Job) -> wire.JobInfo:
    record = job.record
    return wire.JobInfo(
        job_id=job.id,
        job_name=record.name,
        username=record.username,
        submitted_at=record.submitted_at,
        status=job.record.status,
        run_timestamp=record.run_timestamp,
        start_at=record.started_at,
        end_at=record.ended_at,
        resources=record.resources,
        pid=None if job.gone.is_set() else job.group.leader(),
        log_path=str(job.folder),
        metadata=record.metadata,
    )
