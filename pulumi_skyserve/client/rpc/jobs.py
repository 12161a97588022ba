"""The calls of `jobs.v1` that we use."""

import json
import uuid
from collections.abc import Iterator, Sequence

from pulumi_skyserve.client.retrying import CALL_TIMEOUT
from pulumi_skyserve.client.rpc.runner import Runner
from pulumi_skyserve.wire import jobs_pb2


class Jobs:
    """A controller's job queue."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def add(
        self, name: str, username: str, resources: str = "", metadata: dict[str, str] | None = None
    ) -> jobs_pb2.AddJobResponse:
        """Add a job. If the reply is lost, that job is never queued and soon expires."""
        request = jobs_pb2.AddJobRequest(
            job_name=name,
            username=username,
            run_timestamp=f"pulumi-skyserve-{uuid.uuid4().hex}",
            resources_str=resources,
            metadata=json.dumps(metadata or {}),
        )
        return self._runner.repeat(request, jobs_pb2.AddJobResponse)

    def queue(self, added: jobs_pb2.AddJobResponse, source: str, pool: str | None = None) -> None:
        """Run Python source as the job, on one of the pool's workers if a pool is named."""
        request = jobs_pb2.QueueJobRequest(
            job_id=added.job_id,
            codegen=source,
            script_path=f"~/.sky/sky_app/sky_job_{added.job_id}",
            remote_log_dir=added.log_dir,
            managed_job=jobs_pb2.ManagedJobInfo(pool=pool) if pool else None,
        )

        def arrived() -> bool:
            return self.statuses([added.job_id]).get(added.job_id) != "INIT"

        look_for = f"Look for job {added.job_id} in the queue of {self._runner.label}."
        self._runner.write(request, jobs_pb2.QueueJobResponse, arrived, look_for)

    def update_status(self) -> None:
        """Have the controller notice jobs that died or were never queued."""
        self._runner.repeat(jobs_pb2.UpdateStatusRequest(), jobs_pb2.UpdateStatusResponse)

    def list(self) -> Sequence[jobs_pb2.JobInfo]:
        request = jobs_pb2.GetJobQueueRequest(all_jobs=True)
        return self._runner.repeat(request, jobs_pb2.GetJobQueueResponse).jobs

    def cancel(self, job_ids: Sequence[int]) -> Sequence[int]:
        """Return the cancelled ids. An empty list isn't sent: it would cancel the latest job."""
        if not job_ids:
            return []
        request = jobs_pb2.CancelJobsRequest(job_ids=job_ids)
        return self._runner.repeat(request, jobs_pb2.CancelJobsResponse).cancelled_job_ids

    def tail_logs(self, job_id: int, follow: bool) -> Iterator[jobs_pb2.TailLogsResponse]:
        """Yield a job's log, with no deadline if following. The last reply has the exit code."""
        request = jobs_pb2.TailLogsRequest(job_id=job_id, follow=follow, tail=0)
        timeout = None if follow else CALL_TIMEOUT
        return self._runner.stream(request, jobs_pb2.TailLogsResponse, timeout)

    def statuses(self, job_ids: Sequence[int]) -> dict[int, str]:
        request = jobs_pb2.GetJobStatusRequest(job_ids=job_ids)
        reply = self._runner.repeat(request, jobs_pb2.GetJobStatusResponse)
        return {job_id: status_name(code) for job_id, code in reply.job_statuses.items()}

    def first_job(self) -> str | None:
        """Identify the controller's first job, which is never removed from its job table."""
        request = jobs_pb2.GetLogDirsForJobsRequest(job_ids=[1])
        reply = self._runner.repeat(request, jobs_pb2.GetLogDirsForJobsResponse)
        log_dir = reply.job_log_dirs.get(1)
        if not log_dir:
            return log_dir
        when = jobs_pb2.GetJobSubmittedTimestampRequest(job_id=1)
        submitted = self._runner.repeat(when, jobs_pb2.GetJobSubmittedTimestampResponse).timestamp
        return f"{log_dir.rpartition('/')[2]}@{submitted:.0f}"


def status_name(code: int) -> str:
    """SkyPilot's word for a status, such as `RUNNING`. An unfamiliar one stays a number."""
    if code not in jobs_pb2.JobStatus.values():
        return str(code)
    return jobs_pb2.JobStatus.Name(code).removeprefix("JOB_STATUS_")
