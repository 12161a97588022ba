"""The table of all services and pools, which creates, updates and removes them."""

import asyncio
import dataclasses
import ssl
import uuid
from collections.abc import Collection

import grpc

from pulumi_skyserve import task as tasks
from pulumi_skyserve.controller.errors import RefusalError
from pulumi_skyserve.controller.process import listeners
from pulumi_skyserve.controller.reconcile.job_queue import JobQueue
from pulumi_skyserve.controller.reconcile.runtime import Runtime, log
from pulumi_skyserve.controller.reconcile.service import Service
from pulumi_skyserve.controller.store import folder
from pulumi_skyserve.controller.store.records import ReplicaRecord, ServiceRecord, VersionRecord
from pulumi_skyserve.controller.store.stored_version import Version
from pulumi_skyserve.model import effects, names, portability, statuses
from pulumi_skyserve.wire import jobs_pb2, local_pb2

#: How long requests in hand may take when a service is removed, or the daemon stops.
_CLOSE_SECONDS = 5


class ServiceTable:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.queue = JobQueue(runtime)
        self.services: dict[str, Service] = {}

    async def resume(self) -> None:
        """Load the database, and take back what an earlier controller left running."""
        store = self.runtime.store
        versions, replicas = store.load(VersionRecord), store.load(ReplicaRecord)
        for record in store.load(ServiceRecord):
            own = [Version(version) for version in versions if version.service == record.name]
            service = self.services[record.name] = Service(self.runtime, self.queue, record, own)
            if not record.closing:
                await self._reopen(service)
        # No await from here on: a pool must know its busy workers before it first reconciles.
        for service in self.services.values():
            service.resume(replica for replica in replicas if replica.service == service.name)
            if service.record.closing:
                self.runtime.spawn(self._remove(service))
        self.queue.resume(self.services)

    def get(self, name: str) -> Service:
        if name not in self.services:
            raise RefusalError(f"There is no service or pool {name!r}.", grpc.StatusCode.NOT_FOUND)
        return self.services[name]

    def get_open(self, name: str) -> Service:
        service = self.get(name)
        if service.record.closing:
            raise RefusalError(f"{name!r} is shutting down.")
        return service

    async def create(self, name: str, bundle: local_pb2.Bundle) -> None:
        names.validate(name)
        if name in self.services:
            raise RefusalError(f"{name!r} already exists.", grpc.StatusCode.ALREADY_EXISTS)
        version = _version(name, 1, bundle)
        task = version.task
        listener = listeners.bind_any(listeners.FOR_BALANCERS) if task.kind == "service" else None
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
            tls = _tls_context(task, files)
            self.runtime.store.write(record, version.record)
        except Exception:
            folder.delete(files.root)
            if listener:
                listener.close()
            raise
        service = self.services[name] = Service(self.runtime, self.queue, record, [version])
        service.log.write("version 1 accepted")
        service.changed()
        if service.balancer and listener:
            await asyncio.shield(service.balancer.start(listener, tls))

    def add_version(self, name: str) -> int:
        service = self.get_open(name)
        service.save(reserved=service.record.reserved + 1)
        return service.record.reserved

    def stage(self, name: str, number: int, bundle: local_pb2.Bundle) -> None:
        service = self.get_open(name)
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
        service = self.get_open(name)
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
        """As on SkyPilot, what is left alone is told in the message and is no error."""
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
                self.runtime.spawn(self._remove(service))
            lines.append(f"{name!r} is shutting down.")
        return "\n".join(lines) or "Nothing of that name is running."

    def terminate_replica(self, name: str, replica_id: int, purge: bool) -> str:
        service = self.get_open(name)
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
        self.runtime.stopping = True
        services = list(self.services.values())
        await asyncio.gather(*(s.balancer.close(_CLOSE_SECONDS) for s in services if s.balancer))
        if stop_replicas:
            reason = "the controller was stopped"
            running = [job for job in self.queue.unfinished() if not job.gone.is_set()]
            self.queue.end(running, jobs_pb2.JOB_STATUS_CANCELLED, f"was cancelled: {reason}")
            await asyncio.gather(*(service.stop_replicas(reason) for service in services))

    async def _reopen(self, service: Service) -> None:
        service.files.prepare()
        if not service.balancer:
            return
        try:
            listener = listeners.bind(service.record.port)
        except OSError:
            listener = listeners.bind_any(listeners.FOR_BALANCERS)
            port = listener.getsockname()[1]
            log.warning(
                "%s: port %d was taken; moved to %d", service.name, service.record.port, port
            )
            service.record = dataclasses.replace(service.record, port=port)
            self.runtime.remember(service.record)
        tls = _tls_context(service.current.task, service.files)
        await service.balancer.start(listener, tls)

    async def _remove(self, service: Service) -> None:
        jobs = self.queue.unfinished(service.name)
        self.queue.end(jobs, jobs_pb2.JOB_STATUS_CANCELLED, "was cancelled: its pool was deleted")
        if service.balancer:
            await service.balancer.close(_CLOSE_SECONDS)
        await service.stop_replicas("the service is shutting down")
        await asyncio.to_thread(folder.delete, service.files.root)
        self.runtime.remember(delete=service.records)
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


def _tls_context(task: tasks.Task, files: folder.ServiceFolder) -> ssl.SSLContext | None:
    if task.tls is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        certificate, key = files.content(task.tls.certfile), files.content(task.tls.keyfile)
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise RefusalError(
            f"service.tls can't be loaded ({getattr(error, 'reason', None) or 'not PEM'}). "
            "certfile must be a PEM certificate, and keyfile its key, with no passphrase."
        ) from None
    return context
