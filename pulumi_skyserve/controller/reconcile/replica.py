"""The life of one replica or worker: launch, probes, draining and removal."""

import asyncio
import dataclasses
import time
from typing import Any, Protocol

import psutil

from pulumi_skyserve import events
from pulumi_skyserve.controller.process import replica_home
from pulumi_skyserve.controller.process.group import Group
from pulumi_skyserve.controller.reconcile import probe
from pulumi_skyserve.controller.reconcile.runtime import Runtime
from pulumi_skyserve.controller.store import folder, logfile
from pulumi_skyserve.controller.store.records import ReplicaRecord
from pulumi_skyserve.controller.store.stored_version import Version
from pulumi_skyserve.controller.telemetry import ServiceMeter
from pulumi_skyserve.model import statuses
from pulumi_skyserve.redaction.redactor import Redactor
from pulumi_skyserve.traffic import backends

#: A retired replica has this long to finish its requests, or the stream timeout if that is longer.
DRAIN_SECONDS = 120
#: A process has this long between SIGTERM and SIGKILL.
GRACE_SECONDS = 10
#: A replica that is already warm has this long to pass a new version's probe.
_PROMOTION_SECONDS = 10


class Parent(Protocol):
    """What a replica needs from its service or pool."""

    runtime: Runtime
    is_pool: bool
    versions: dict[int, Version]
    files: folder.ServiceFolder
    log: logfile.Writer
    meter: ServiceMeter
    redactor: Redactor

    def changed(self) -> None: ...
    def reroute(self) -> None: ...
    def failed(self, replica: "Replica") -> None: ...
    def revise(self, version: Version, **changes: Any) -> None: ...
    def abandon(self, version: Version, reason: str) -> None: ...
    def serves_on(self, port: int) -> bool: ...


class Replica:
    def __init__(self, service: Parent, record: ReplicaRecord) -> None:
        self.record = record
        self.id = record.replica_id
        self.backend = backends.Backend(self.id, record.port)
        self.group = Group(service.files.replica(self.id), record.uid, service.files.log(self.id))
        #: Set once its processes and its folder are gone.
        self.gone = asyncio.Event()
        self._service, self._runtime = service, service.runtime
        self._own_port = record.port
        self._ending = asyncio.Event()
        #: How long its work may go on once it is ending. A worker always finishes its job.
        self._drain_seconds: float | None = None if service.is_pool else 0
        self._watcher: asyncio.Task[None] | None = None
        self._promotion: asyncio.Task[None] | None = None
        self._runtime.promised_ports.add(record.port)

    @property
    def version(self) -> Version:
        return self._service.versions[self.record.version]

    @property
    def live(self) -> bool:
        return self.record.status in statuses.REPLICA_LIVE

    @property
    def serving(self) -> bool:
        return self.record.routed and self.record.status == statuses.READY

    def start(self, fresh: bool) -> None:
        """Launch it, or take back the one that an earlier controller launched."""
        if not fresh and self.live and not self.group.alive():
            self.retire("its processes were gone when the controller started", drain=False)
        elif not self.live:
            self._ending.set()
        self._runtime.spawn(self._live(fresh))

    def retire(self, reason: str, drain: bool = True) -> None:
        if self.live:
            if drain and not self._service.is_pool:
                self._drain_seconds = max(DRAIN_SECONDS, self.version.task.stream_timeout_seconds)
            self._end(statuses.SHUTTING_DOWN, reason)

    def promote(self, version: Version) -> None:
        """Carry on under a version that runs the same thing, once it has shown that it passes."""
        if self._promotion:
            self._promotion.cancel()
        same_test = version.task.probe == self.version.task.probe and not version.checks
        if self.record.status == statuses.READY and not same_test:
            self._promotion = self._runtime.spawn(self._qualify_for(version))
        else:
            self._move_to(version)

    def update(self, **changes: Any) -> None:
        if not self.live:  # A probe can outlast its cancellation, and must not revive the replica.
            return
        before, self.record = self.record, dataclasses.replace(self.record, **changes)
        if self.record == before:
            return
        if changes.keys() != {"detail"}:
            self._runtime.remember(self.record)
        if self.record.status != before.status:
            detail = f": {self.record.detail}" if self.record.detail else ""
            self._service.log.write(f"replica {self.id} is {self.record.status}{detail}")
        self._service.changed()

    async def _live(self, fresh: bool) -> None:
        if fresh:
            await self._launch()
        if self.live:
            self.group.watch(self._on_progress)
        await self._ending.wait()
        await events.wait(self.backend.idle, self._drain_seconds)
        failed = self.record.status in statuses.REPLICA_FAILED
        await self.group.stop(1 if failed else GRACE_SECONDS)
        await asyncio.to_thread(folder.delete, self._service.files.replica(self.id))
        self._runtime.promised_ports.discard(self._own_port)
        self.gone.set()
        self._service.changed()

    async def _launch(self) -> None:
        files, secrets = self._service.files, self._service.redactor.forms
        try:
            with self._runtime.meter.operation_seconds.labels("launch").time():
                orders = await asyncio.to_thread(
                    replica_home.build, files, self.version, self.record, secrets
                )
                if self.live:
                    await asyncio.to_thread(self.group.spawn, orders)
        except (OSError, ValueError) as error:
            self._fail(statuses.FAILED_PROVISION, f"it could not be launched: {error}")

    def _on_progress(self) -> None:
        alive, progress = self.group.alive(), self.group.progress()
        if progress.code:
            self._fail(statuses.FAILED, f"{progress}{self._port_advice()}")
        elif not alive:
            self._fail(statuses.FAILED, "its supervisor was killed")
        elif progress.step == "run" or progress.code == 0:
            self._watcher = self._watcher or self._runtime.spawn(self._watch())
            if progress.code == 0:
                self.backend.suspect.set()
        elif progress.step:
            self.update(detail=f"running {progress.step}")

    async def _watch(self) -> None:
        if self._service.is_pool:
            self._become_ready()
            return
        if self.record.status in statuses.REPLICA_BOOTING:
            await self._boot()
        if self.live:
            await self._monitor()

    async def _boot(self) -> None:
        self.update(status=statuses.STARTING, detail="")
        started, spec = time.monotonic(), self.version.task.probe
        while failure := await self._probe():
            if failure.refused and await self._move_to_declared_port():
                continue
            waited = time.monotonic() - started
            if waited > spec.initial_delay_seconds:
                detail = f"no probe passed in {spec.initial_delay_seconds:g} s; last {failure.text}"
                self._fail(statuses.FAILED_INITIAL_DELAY, detail)
            if not self.live:
                return
            exited = " (run exited with code 0)" if self.group.progress().code == 0 else ""
            self.update(detail=failure.text + exited)
            # Probes are frequent at first. The pause grows to a twentieth of the boot so far.
            await asyncio.sleep(max(0.02, min(waited / 20, spec.interval_seconds, 2)))
        version = self.version
        if not version.record.proven:
            self.update(detail="checking and settling")
            if fault := await self._runtime.prober.admit(self.record.port, version):
                if not await self._crashed():
                    self._fail(statuses.FAILED, fault)
                    self._service.abandon(version, f"replica {self.id} {fault}")
                return
        self._become_ready()

    async def _monitor(self) -> None:
        failing_since: float | None = None
        while self.live:
            spec = self.version.task.probe
            healthy = self.record.status == statuses.READY
            pause = spec.interval_seconds if healthy else min(spec.interval_seconds, 0.5)
            await events.wait(self.backend.suspect, max(0.02, pause))
            failure = await self._probe()
            self.backend.suspect.clear()
            if not failure:
                failing_since = None
                self.update(status=statuses.READY, detail="")
                continue
            failing_since = failing_since or time.monotonic()
            self.update(status=statuses.NOT_READY, detail=failure.text)
            if self.group.progress().code == 0 and len(await self.group.members()) <= 1:
                self._fail(statuses.FAILED_PROBING, "run exited, and left nothing running")
            elif time.monotonic() - failing_since >= spec.failure_threshold_seconds:
                self._fail(statuses.FAILED_PROBING, f"its probe kept failing; last {failure.text}")

    async def _qualify_for(self, version: Version) -> None:
        patience = min(_PROMOTION_SECONDS, version.task.probe.initial_delay_seconds)
        deadline, prober = time.monotonic() + patience, self._runtime.prober
        failure = await prober.probe(self.record.port, version)
        while failure and time.monotonic() < deadline:
            await asyncio.sleep(0.2)
            failure = await prober.probe(self.record.port, version)
        if failure:
            fault: str | None = f"is running, but fails the new probe: {failure.text}"
        else:
            fault = await prober.admit(self.record.port, version)
        if not fault:
            self._move_to(version)
        elif not await self._crashed():
            self._service.abandon(version, f"replica {self.id} {fault}")

    def _move_to(self, version: Version) -> None:
        self.update(version=version.number)
        if self.record.status == statuses.READY:
            self._service.revise(version, ever_ready=True)
        elif self._watcher and self.record.status in statuses.REPLICA_BOOTING:
            self._watcher.cancel()  # Begin again, under the new version's probe and checks.
            self._watcher = self._runtime.spawn(self._watch())

    async def _probe(self) -> probe.ProbeFailure | None:
        with self._runtime.meter.operation_seconds.labels("probe").time():
            return await self._runtime.prober.probe(self.record.port, self.version)

    async def _crashed(self) -> bool:
        """A dying process closes its port just before its exit is seen. The exit says more."""
        await events.wait(self._ending, 0.2)
        return not self.live

    async def _move_to_declared_port(self) -> bool:
        """Serve a replica that ignored SKYSERVE_PORT, if it is the one listening there."""
        declared = self.version.task.port
        if not declared or declared == self.record.port or not await probe.listening(declared):
            return False
        if not any(_listens(process, declared) for process in await self.group.members()):
            return False
        if self._service.serves_on(declared):
            self._fail(statuses.FAILED, f"it shares a port{self._port_advice()}")
            return False
        self.backend.port = declared
        self.update(port=declared)
        return True

    def _port_advice(self) -> str:
        declared, log = self.version.task.port, self._service.files.log(self.id)
        if declared is None or self.record.routed:
            return ""
        try:
            clashed = b"address already in use" in log.read_bytes()[-4096:].lower()
        except OSError:
            clashed = False
        if not clashed and not self._service.serves_on(declared):
            return ""
        return (
            f". Replicas share this machine's network, so only one can bind port {declared}: "
            "have `run` listen on the port in $SKYSERVE_PORT"
        )

    def _become_ready(self) -> None:
        if self.record.status in statuses.REPLICA_BOOTING:
            self._service.meter.boot_seconds.observe(time.time() - self.record.launched_at)
            self._service.revise(self.version, ever_ready=True)
            self.update(status=statuses.READY, detail="")

    def _fail(self, status: str, detail: str) -> None:
        if self.live:
            self._end(status, detail)
            self._service.failed(self)

    def _end(self, status: str, detail: str) -> None:
        self.group.unwatch()
        for task in (self._watcher, self._promotion):
            if task and task is not asyncio.current_task():
                task.cancel()
        self.update(status=status, detail=detail)
        self._service.reroute()  # This can't wait, or a request might reach it after it drained.
        self._ending.set()


def _listens(process: psutil.Process, port: int) -> bool:
    try:
        sockets = process.net_connections("tcp")
    except psutil.Error:
        return False
    return any(s.status == psutil.CONN_LISTEN and s.laddr and s.laddr[1] == port for s in sockets)
