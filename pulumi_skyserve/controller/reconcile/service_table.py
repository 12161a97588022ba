"""The table of all services and pools, which creates, updates and removes them."""

import asyncio
import contextlib
import dataclasses
import socket
import uuid
from collections.abc import Collection

import grpc

from pulumi_skyserve import events
from pulumi_skyserve import task as tasks
from pulumi_skyserve.controller.errors import RefusalError
from pulumi_skyserve.controller.process import free_ports
from pulumi_skyserve.controller.reconcile import endpoint
from pulumi_skyserve.controller.reconcile.damaged import Damaged
from pulumi_skyserve.controller.reconcile.job_queue import JobQueue
from pulumi_skyserve.controller.reconcile.runtime import Runtime, log
from pulumi_skyserve.controller.reconcile.service import Service
from pulumi_skyserve.controller.store import folder
from pulumi_skyserve.controller.store.records import ReplicaRecord, ServiceRecord, VersionRecord
from pulumi_skyserve.controller.store.stored_version import Version
from pulumi_skyserve.model import effects, names, portability, statuses
from pulumi_skyserve.traffic import tls
from pulumi_skyserve.wire import jobs_pb2, local_pb2


class ServiceTable:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.queue = JobQueue(runtime)
        self.services: dict[str, Service] = {}
        self.damaged: dict[str, Damaged] = {}

    async def resume(self) -> None:
        """Load the database, and take back what an earlier controller left running."""
        store, balancer = self.runtime.store, self.runtime.balancer
        await balancer.find()
        versions, replicas = store.load(VersionRecord), store.load(ReplicaRecord)
        records = store.load(ServiceRecord)
        # A row that can't be read still has its name.
        unread = store.unreadable - {record.name for record in records}
        records += [folder.placeholder_record(self.runtime.home, name) for name in unread]
        # Nothing is awaited below, since a pool must know its busy workers before it reconciles.
        for record in records:
            own = [replica for replica in replicas if replica.service == record.name]
            try:
                service = self._load(record, [v for v in versions if v.service == record.name], own)
            except Exception as error:  # One damaged service must not stop the others.
                self._add_damaged(record, own, error)
                continue
            self.services[record.name] = service
            service.resume(own)
            if record.closing:
                events.spawn(self._remove(service))
        self.queue.resume(self.services)
        kept = {each.endpoint.port for each in self.services.values() if each.endpoint}
        kept |= {each.record.port for each in self.damaged.values()}
        for port in balancer.listeners.keys() - kept:
            events.spawn(balancer.close_unclaimed(port))

    def get(self, name: str) -> Service:
        if name in self.damaged:
            raise RefusalError(f"{name!r} has failed: {self.damaged[name].reason}")
        if name not in self.services:
            raise RefusalError(f"There is no service or pool {name!r}.", grpc.StatusCode.NOT_FOUND)
        return self.services[name]

    def get_active(self, name: str) -> Service:
        service = self.get(name)
        if service.record.closing:
            raise RefusalError(f"{name!r} is shutting down.")
        return service

    def create(self, name: str, bundle: local_pb2.Bundle) -> None:
        names.validate(name)
        if name in self.services or name in self.damaged:
            raise RefusalError(f"{name!r} already exists.", grpc.StatusCode.ALREADY_EXISTS)
        version = _version(name, 1, bundle)
        task = version.task
        listener = free_ports.bind_any(free_ports.FOR_BALANCERS) if task.kind == "service" else None
        record = ServiceRecord(
            name=name,
            hash=str(uuid.uuid4()),
            port=listener.getsockname()[1] if listener else 0,
            note=bundle.note,
            target=task.scaling.min_replicas,
        )
        files = folder.ServiceFolder(self.runtime.home, record)
        try:
            files.prepare()
            files.take(bundle.content, version.digests)
            _check_tls(task, files)
            self.runtime.store.write(record, version.record)
        except Exception as error:
            folder.delete(files.root)
            if listener:
                listener.close()
            if isinstance(error, tls.CertificateError):
                raise RefusalError(f"{error}.") from None
            raise
        service = self.services[name] = Service(self.runtime, self.queue, record, [version])
        service.log.write("version 1 accepted")
        if listener:
            service.open(listener)
        service.changed()

    def add_version(self, name: str) -> int:
        service = self.get_active(name)
        service.save(reserved=service.record.reserved + 1)
        return service.record.reserved

    def stage(self, name: str, number: int, bundle: local_pb2.Bundle) -> None:
        service = self.get_active(name)
        if number != service.record.reserved or number <= service.record.current:
            raise RefusalError(f"Version {number} of {name!r} was superseded by another update.")
        version = _version(name, number, bundle)
        old, new = service.current.task, version.task
        if old.kind != new.kind:
            raise RefusalError(f"{name!r} is a {old.kind}, and the task is for a {new.kind}.")
        if fixed := effects.fixed_changes(old.document, new.document):
            raise RefusalError(
                f"{', '.join(fixed)} can't change once {name!r} exists. Remove it and start anew."
            )
        service.files.take(bundle.content, version.digests)
        service.staged = version

    def update(self, name: str, number: int, mode: str) -> None:
        service = self.get_active(name)
        if mode not in ("rolling", "blue_green"):
            raise RefusalError(
                "The mode is rolling or blue_green.", grpc.StatusCode.INVALID_ARGUMENT
            )
        version = service.staged
        if version is None or version.number != number:
            raise RefusalError(f"Version {number} of {name!r} was not staged, or was superseded.")
        service.staged = None
        version.record = dataclasses.replace(version.record, mode=mode)
        service.apply(version)

    def terminate(self, chosen: Collection[str] | None, pool: bool, purge: bool) -> str:
        """Start removing services. As on SkyPilot, the message names any that are left alone."""
        lines = []
        for service in list(self.services.values()):
            name = service.name
            if service.is_pool != pool or (chosen is not None and name not in chosen):
                continue
            jobs = self.queue.unfinished(name)
            if jobs and not purge:
                lines.append(
                    f"Pool {name!r} has unfinished jobs: {', '.join(str(job.id) for job in jobs)}. "
                    "Wait for them, or end each with `pulumi-skyserve jobs cancel ID`."
                )
                continue
            if not service.record.closing:
                service.save(closing=True)
                events.spawn(self._remove(service))
            lines.append(f"{name!r} is shutting down.")
        for name, damaged in self.damaged.items():
            if damaged.is_pool == pool and (chosen is None or name in chosen):
                if not damaged.record.closing:
                    damaged.record = dataclasses.replace(damaged.record, closing=True)
                    events.spawn(self._remove_damaged(damaged))
                lines.append(f"{name!r} is shutting down.")
        return "\n".join(lines) or "Nothing of that name is running."

    def terminate_replica(self, name: str, replica_id: int, purge: bool) -> str:
        service = self.get_active(name)
        replica = service.replicas.get(replica_id)
        label = f"Replica {replica_id} of {name!r}"
        if replica is None:
            raise RefusalError(f"{label} does not exist.", grpc.StatusCode.NOT_FOUND)
        if replica.record.status == statuses.SHUTTING_DOWN:
            raise RefusalError(f"{label} is already shutting down.")
        if replica.live:
            replica.retire("terminated on request")
        elif purge:
            replica.update(status=statuses.SHUTTING_DOWN)
        else:
            raise RefusalError(f"{label} has failed, so only `purge` removes it.")
        return f"{label} is shutting down."

    async def close(self, stop_replicas: bool) -> None:
        services = list(self.services.values())
        if stop_replicas:
            reason = "the controller was stopped"
            running = [job for job in self.queue.unfinished() if not job.gone.is_set()]
            self.queue.end(running, jobs_pb2.JOB_STATUS_CANCELLED, f"was cancelled: {reason}")
            await asyncio.gather(
                *(service.stop_replicas(reason) for service in services),
                *(damaged.stop_replicas(self.runtime) for damaged in self.damaged.values()),
            )
        await asyncio.gather(*(service.log.flush() for service in services))

    def _load(
        self, record: ServiceRecord, versions: list[VersionRecord], replicas: list[ReplicaRecord]
    ) -> Service:
        needed = {record.current, *(replica.version for replica in replicas)}
        if record.name in self.runtime.store.unreadable or needed - {v.number for v in versions}:
            raise LookupError
        service = Service(self.runtime, self.queue, record, map(Version, versions))
        service.files.prepare()
        if not service.is_pool and not record.closing:
            service.open(self._listener(service))
            try:
                _check_tls(service.current.task, service.files)
            except tls.CertificateError as error:
                service.fail(str(error))
        return service

    def _listener(self, service: Service) -> socket.socket:
        """Return the endpoint's socket. A load balancer that still runs has kept it open."""
        was = service.record.port
        with contextlib.suppress(OSError):
            return self.runtime.balancer.listeners.get(was) or free_ports.bind(was)
        listener = free_ports.bind_any(free_ports.FOR_BALANCERS)
        port = listener.getsockname()[1]
        log.warning("%s: port %d was taken; moved to %d", service.name, was, port)
        service.record = dataclasses.replace(service.record, port=port)
        self.runtime.persist(service.record)
        return listener

    def _add_damaged(
        self, record: ServiceRecord, replicas: list[ReplicaRecord], error: Exception
    ) -> None:
        # Only an OSError's text is given, as another's may quote the task and its secrets.
        cause = str(error) if isinstance(error, OSError) else "its stored records can't be read"
        reason = f"{cause}. Remove it with `pulumi-skyserve down {record.name}`."
        log.error("%s has failed (%s): %s", record.name, type(error).__name__, reason)
        is_pool = record.port == 0
        self.damaged[record.name] = Damaged(record, is_pool, replicas, reason)

    async def _remove_damaged(self, damaged: Damaged) -> None:
        try:
            await damaged.remove(self.runtime)
            del self.damaged[damaged.record.name]
        finally:
            damaged.record = dataclasses.replace(damaged.record, closing=False)

    async def _remove(self, service: Service) -> None:
        jobs = self.queue.unfinished(service.name)
        self.queue.end(jobs, jobs_pb2.JOB_STATUS_CANCELLED, "was cancelled: its pool was deleted")
        if service.endpoint:
            await service.endpoint.close()
        await service.stop_replicas("the service is shutting down")
        await asyncio.to_thread(folder.delete, service.files.root)
        self.runtime.persist(delete=service.records)
        self.runtime.store.scrub()
        del self.services[service.name]
        service.changed()


def _version(name: str, number: int, bundle: local_pb2.Bundle) -> Version:
    version = Version(
        VersionRecord(
            service=name,
            number=number,
            task_yaml=bundle.task_yaml,
            note=bundle.note,
            secret_values=list(bundle.secret_values),
            environment=dict(bundle.environment),
            checks_json=bundle.checks_json or "[]",
            settle_seconds=bundle.settle_seconds,
            max_unavailable=bundle.max_unavailable,
        )
    )
    if refusal := portability.beyond_one_machine(version.task):
        raise tasks.TaskError(refusal)
    return version


def _check_tls(task: tasks.Task, files: folder.ServiceFolder) -> None:
    if paths := endpoint.tls_files(task, files):
        tls.context(*paths)
