"""`local.v1`, as the local controller answers it."""

import asyncio
import collections
import os
from collections.abc import AsyncIterator, Callable

import grpc
from prometheus_client.metrics_core import Metric

from pulumi_skyserve import exposition
from pulumi_skyserve.about import VERSION
from pulumi_skyserve.controller import telemetry
from pulumi_skyserve.controller.errors import RefusalError
from pulumi_skyserve.controller.process import usage
from pulumi_skyserve.controller.reconcile import retention
from pulumi_skyserve.controller.reconcile.service_table import ServiceTable
from pulumi_skyserve.controller.store import logfile
from pulumi_skyserve.traffic.counts import Counts
from pulumi_skyserve.wire import jobs_pb2
from pulumi_skyserve.wire import local_pb2 as wire


class LocalApi:
    def __init__(self, table: ServiceTable, stop: Callable[[wire.ShutdownRequest], None]) -> None:
        self._table, self._stop = table, stop
        self._sampler = usage.Sampler()

    async def describe(self, _: wire.DescribeRequest) -> wire.DescribeResponse:
        services, balancers = self._table.services.values(), self._table.runtime.balancer.pids
        return wire.DescribeResponse(
            identity=self._table.runtime.store.identity,
            pid=os.getpid(),
            package_version=VERSION,
            balancer_pid=balancers[-1] if balancers else 0,
            services=len(services) + len(self._table.damaged),
            replicas=sum(r.live for service in services for r in service.replicas.values()),
        )

    async def list_content(self, request: wire.ListContentRequest) -> wire.ListContentResponse:
        service = self._table.services.get(request.service_name)
        if service is None:
            return wire.ListContentResponse()
        # List only what is sure to remain until the next version is staged.
        lasting = retention.lasting_content(service.versions, service.record.note)
        return wire.ListContentResponse(digests=lasting & service.files.digests())

    async def create_service(self, request: wire.CreateServiceRequest) -> None:
        with self._table.runtime.metrics.operation_seconds.labels("stage").time():
            self._table.create(request.service_name, request.bundle)

    async def stage_version(self, request: wire.StageVersionRequest) -> None:
        with self._table.runtime.metrics.operation_seconds.labels("stage").time():
            self._table.stage(request.service_name, request.version, request.bundle)

    async def set_note(self, request: wire.SetNoteRequest) -> None:
        self._table.get_active(request.service_name).save(note=request.note)

    async def watch(self, request: wire.WatchRequest) -> None:
        if service := self._table.services.get(request.service_name):
            await service.wait_for_change(request.revision, request.timeout_seconds)

    async def stream_logs(
        self, request: wire.StreamLogsRequest
    ) -> AsyncIterator[wire.StreamLogsResponse]:
        service = self._table.get(request.service_name)
        if request.target not in ("replica", "controller", "load_balancer"):
            raise RefusalError("The log's target is unknown.", grpc.StatusCode.INVALID_ARGUMENT)
        if request.target == "load_balancer" and service.is_pool:
            raise RefusalError("A pool has no load balancer.")
        of_replica = request.target == "replica"
        path = service.files.log(request.replica_id if of_replica else request.target)
        replica = service.replicas.get(request.replica_id) if of_replica else None
        if of_replica and not replica and not path.exists():
            raise RefusalError(
                f"{service.name!r} has no log of a replica {request.replica_id}. "
                f"Its replicas: {', '.join(map(str, service.replicas)) or 'none'}.",
                grpc.StatusCode.NOT_FOUND,
            )
        await service.log.flush()
        if service.endpoint and request.target == "load_balancer":
            await self._table.runtime.balancer.flush_log(service.endpoint.port)

        def more() -> bool:
            if of_replica:
                return request.follow and replica is not None and not replica.gone.is_set()
            return request.follow and self._table.services.get(service.name) is service

        tail = request.tail if request.HasField("tail") else None
        async for text in logfile.read(path, tail, more):
            yield wire.StreamLogsResponse(text=await asyncio.to_thread(service.redact, text))

    async def get_metrics(self, _: wire.GetMetricsRequest) -> wire.GetMetricsResponse:
        counted = await self._table.runtime.balancer.measure()
        self.sample(cpu=True)
        families = [*self._table.runtime.metrics.collect(), *self._sampler.collect(), self._jobs()]
        for service in self._table.services.values():
            families.extend(service.metrics.collect())
            if not service.is_pool:
                own = counted.get(service.record.port) or Counts()
                families.extend(telemetry.traffic(service.name, own))
        body = await asyncio.to_thread(exposition.encode, families)
        return wire.GetMetricsResponse(exposition=body.decode())

    async def shutdown(self, request: wire.ShutdownRequest) -> None:
        self._stop(request)

    def sample(self, cpu: bool = False) -> None:
        """Measure the processes of each live replica. A worker's include those of its job."""
        leaders = {}
        for service in self._table.services.values():
            for replica in service.replicas.values():
                if replica.live:
                    busy = not replica.idle.is_set()
                    jobs = self._table.queue.on_worker(service.name, replica.id) if busy else []
                    groups = [replica.group, *(job.group for job in jobs)]
                    leaders[service.name, replica.id] = [p for g in groups if (p := g.leader())]
        self._sampler.sample(leaders, self._table.runtime.balancer.pids, cpu)

    def _jobs(self) -> Metric:
        family = exposition.gauge("pool_jobs", "A pool's jobs, by status.", "service", "status")
        jobs = self._table.queue.jobs.values()
        counts = collections.Counter((job.record.pool, int(job.record.status)) for job in jobs)
        for pool in (service.name for service in self._table.services.values() if service.is_pool):
            for name, code in jobs_pb2.JobStatus.items():
                if code:
                    family.add_metric([pool, name.removeprefix("JOB_STATUS_")], counts[pool, code])
        return family
