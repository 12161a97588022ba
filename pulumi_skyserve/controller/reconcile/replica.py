"""The life of one replica or worker: launch, probes, draining and removal."""

import asyncio
import dataclasses
import time
from typing import Any, Protocol

from pulumi_skyserve import events
from pulumi_skyserve.controller.process import port_rewrite, replica_home
from pulumi_skyserve.controller.process.group import Group
from pulumi_skyserve.controller.reconcile import claims, port_guard, probe
from pulumi_skyserve.controller.reconcile.endpoint import Endpoint
from pulumi_skyserve.controller.reconcile.port_conflicts import Conflict, PortUser
from pulumi_skyserve.controller.reconcile.runtime import Runtime
from pulumi_skyserve.controller.store import folder
from pulumi_skyserve.controller.store.records import ReplicaRecord
from pulumi_skyserve.controller.store.stored_version import Version
from pulumi_skyserve.controller.telemetry import ServiceMetrics
from pulumi_skyserve.log_writer import Writer
from pulumi_skyserve.model import gpus, statuses
from pulumi_skyserve.redaction.redactor import Redactor

#: A retired replica has this long to finish its requests, or the stream timeout if that is longer.
DRAIN_SECONDS = 600
#: A process has this long between SIGTERM and SIGKILL.
GRACE_SECONDS = 10
#: A replica that is already warm has this long to pass a new version's probe.
_REQUALIFY_SECONDS = 10
_GPU_POLL_SECONDS = 0.25
_NO_GPU = "no GPU is free; in an update, max_unavailable makes room"


class Parent(Protocol):
    """What a replica needs from its service or pool."""

    runtime: Runtime
    is_pool: bool
    versions: dict[int, Version]
    files: folder.ServiceFolder
    log: Writer
    endpoint: Endpoint | None
    #: The `replica_digest` of each task that must run as written, since its rewriting failed.
    run_as_written: set[str]
    metrics: ServiceMetrics
    redactor: Redactor

    @property
    def current(self) -> Version: ...
    def changed(self) -> None: ...
    def reroute(self) -> None: ...
    def failed(self, replica: "Replica") -> None: ...
    def update_version(self, version: Version, **changes: Any) -> None: ...
    def abandon(self, version: Version, reason: str) -> None: ...


class Replica:
    def __init__(self, service: Parent, record: ReplicaRecord) -> None:
        self.record = record
        self.id = record.replica_id
        #: Set this to have the replica probed at once.
        self.probe_now = asyncio.Event()
        #: Set while the replica is not running a job.
        self.idle = asyncio.Event()
        self.idle.set()
        self.group = Group(service.files.replica(self.id), record.uid, service.files.log(self.id))
        #: Set once the replica's processes and folder are gone.
        self.gone = asyncio.Event()
        self._service, self._runtime = service, service.runtime
        self._guard: port_guard.PortGuard | None = None
        #: The places where the task's port was rewritten.
        self._rewrite = port_rewrite.Rewrite(0)
        self._ending = asyncio.Event()
        #: How long requests may go on after the replica is retired. A job is always waited for.
        self._drain_seconds = 0.0
        #: The service's version when this replica was retired, and the time.
        self._retired: tuple[int, float] | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._requalifying: asyncio.Task[None] | None = None

    @property
    def version(self) -> Version:
        return self._service.versions[self.record.version]

    @property
    def live(self) -> bool:
        return self.record.status in statuses.REPLICA_LIVE

    @property
    def serving(self) -> bool:
        return self.record.routed and self.record.status == statuses.READY

    @property
    def sockets(self) -> list[int]:
        return self._guard.sockets if self._guard else []

    def start(self, fresh: bool) -> None:
        """Launch the replica if it is `fresh`, or else take it back from an earlier controller."""
        events.spawn(self._run(fresh))
        if not self._service.is_pool:
            try:
                self._guard_ports()
            except (TypeError, ValueError):
                self._fail(statuses.FAILED, "its stored task has ports that can't be read")
        if not fresh:
            self.probe_now.set()
        if not fresh and self.live and not self.group.alive():
            self.retire("its processes were gone when the controller started", drain=False)
        elif not self.live:
            if self.record.status == statuses.SHUTTING_DOWN:
                self._allow_draining()  # The load balancer may still have requests in flight to it.
            self._ending.set()

    def retire(self, reason: str, drain: bool = True) -> None:
        if self.live:
            if drain:
                self._allow_draining()
            self._retired = self._service.current.number, time.monotonic()
            self._end(statuses.SHUTTING_DOWN, reason)

    @property
    def delays_launches(self) -> bool:
        """Whether an earlier version retired it just now. A long request mustn't delay a fix."""
        if self._retired is None or not self.idle.is_set():
            return False
        version, at = self._retired
        return version != self._service.current.number and time.monotonic() - at < GRACE_SECONDS

    def reuse_for(self, version: Version) -> None:
        """Move to a version that runs the same thing, after passing its probe and checks."""
        if self._requalifying:
            self._requalifying.cancel()
        same_test = version.task.probe == self.version.task.probe and not version.checks
        if self.record.status == statuses.READY and not same_test:
            self._requalifying = events.spawn(self._qualify_for(version))
        else:
            self._move_to(version)

    def update(self, **changes: Any) -> None:
        # A probe can outlast its cancellation. Only a purge may change a replica that has ended.
        if not self.live and changes.get("status") != statuses.SHUTTING_DOWN:
            return
        before, self.record = self.record, dataclasses.replace(self.record, **changes)
        if self.record == before:
            return
        if self._guard:
            self._guard.user.record = self.record
        if changes.keys() != {"detail"}:
            self._runtime.persist(self.record)
        if self.record.status != before.status:
            detail = f": {self.record.detail}" if self.record.detail else ""
            self._service.log.write(f"replica {self.id} is {self.record.status}{detail}")
        self._service.changed()

    def _guard_ports(self) -> None:
        files, task = self._service.files, self.version.task
        if task.port and self.version.replica_digest not in self._service.run_as_written:
            self._rewrite = port_rewrite.find(task.run or "", task.envs, task.port)
        user = PortUser(self.record, self.version, str(files.replica(self.id)))
        registry, log = self._runtime.ports, files.log(self.id)
        self._guard = port_guard.PortGuard(
            registry, user, log, self._fail_on_conflict, self._count_processes
        )

    def _allow_draining(self) -> None:
        self._drain_seconds = max(DRAIN_SECONDS, self.version.task.stream_timeout_seconds)

    async def _run(self, fresh: bool) -> None:
        if fresh and self.live:
            await self._launch()
        if self.live:
            self.group.watch(self._on_progress)
        await self._ending.wait()
        await self.idle.wait()
        if self._service.endpoint and self._drain_seconds:
            await asyncio.gather(
                self._service.endpoint.drained(self.id, self._drain_seconds),
                claims.released(self._runtime.home, self.record.port, self._drain_seconds),
            )
        failed = self.record.status in statuses.REPLICA_FAILED
        await self.group.stop(1 if failed else GRACE_SECONDS)
        await asyncio.to_thread(folder.delete, self._service.files.replica(self.id))
        if self._guard:
            self._guard.unregister()
        self.gone.set()
        self._service.changed()

    async def _launch(self) -> None:
        files, secrets = self._service.files, self._service.redactor.forms
        if self._guard and (conflict := await self._guard.before_launch()):
            self._fail_on_conflict(conflict)
            return
        try:
            await self._take_gpus()
            with self._runtime.metrics.operation_seconds.labels("launch").time():
                spec = await asyncio.to_thread(
                    replica_home.build, files, self.version, self.record, self._rewrite, secrets
                )
                if self.live:
                    await asyncio.to_thread(self.group.spawn, spec)
        except (OSError, ValueError) as error:
            self._fail(statuses.FAILED_PROVISION, f"it could not be launched: {error}")

    async def _take_gpus(self) -> None:
        """Wait until enough devices are free, unless the task or the machine has none."""
        count = gpus.wanted(self.version.task)
        devices = gpus.usable(self.version.record.environment) if count else []
        if devices and count > len(devices):
            raise ValueError(f"it asks for {count:g} GPUs, and this machine has {len(devices)}")
        while devices and self.live:
            if shares := gpus.choose(count, devices, gpus.in_use(self._runtime.home)):
                gpus.assign(self._service.files.replica(self.id), shares)
                self.update(status=statuses.PROVISIONING, detail="")
                return
            self.update(status=statuses.PENDING, detail=_NO_GPU)
            await events.wait(self._ending, _GPU_POLL_SECONDS)

    def _on_progress(self) -> None:
        alive, progress = self.group.alive(), self.group.progress()
        if progress.code:
            self._ended(str(progress), in_run=progress.step == "run")
        elif not alive:
            self._fail(statuses.FAILED, "its supervisor was killed")
        elif progress.step == "run" or progress.code == 0:
            self._watcher = self._watcher or events.spawn(self._watch())
            if progress.code == 0:
                self.probe_now.set()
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
        while failure := await self._probe() or await self._lacks_second_server():
            if await self._no_process_left():
                self._ended("run exited with code 0, and left nothing running", in_run=True)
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
            if fault := await self._check_and_settle(version):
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
            await events.wait(self.probe_now, max(0.02, pause))
            failure = await self._probe()
            self.probe_now.clear()
            if not failure:
                failing_since = None
                self.update(status=statuses.READY, detail="")
                continue
            failing_since = failing_since or time.monotonic()
            self.update(status=statuses.NOT_READY, detail=failure.text)
            if await self._no_process_left():
                self._fail(statuses.FAILED_PROBING, "run exited, and left nothing running")
            elif time.monotonic() - failing_since >= spec.failure_threshold_seconds:
                self._fail(statuses.FAILED_PROBING, f"its probe kept failing; last {failure.text}")

    async def _qualify_for(self, version: Version) -> None:
        limit = min(_REQUALIFY_SECONDS, version.task.probe.initial_delay_seconds)
        deadline = time.monotonic() + limit
        failure = await self._probe(version)
        while failure and time.monotonic() < deadline:
            await asyncio.sleep(0.2)
            failure = await self._probe(version)
        if failure:
            fault: str | None = f"is running, but fails the new probe: {failure.text}"
        else:
            fault = await self._check_and_settle(version)
        if not fault:
            self._move_to(version)
        elif not await self._crashed():
            self._service.abandon(version, f"replica {self.id} {fault}")

    def _move_to(self, version: Version) -> None:
        self.update(version=version.number)
        if self.record.status == statuses.READY:
            self._service.update_version(version, ever_ready=True)
        elif self._watcher and self.record.status in statuses.REPLICA_BOOTING:
            self._watcher.cancel()  # Begin again, under the new version's probe and checks.
            self._watcher = events.spawn(self._watch())

    async def _probe(self, version: Version | None = None) -> probe.ProbeFailure | None:
        """Send the readiness probe, but only once the port is known to be this replica's."""
        assert self._guard
        sockets = self.sockets
        with self._runtime.metrics.operation_seconds.labels("probe").time():
            booting = self.record.status in statuses.REPLICA_BOOTING
            found = await self._guard.before_probe(booting, self._rewrite.guessed)
            if self.sockets != sockets:
                self._service.reroute()
            if found:
                return self._handle_port_problem(found)
            return await self._runtime.prober.probe(self.record.port, version or self.version)

    async def _check_and_settle(self, version: Version) -> str | None:
        return await self._runtime.prober.check_and_settle(self.record.port, version, self._probe)

    async def _lacks_second_server(self) -> probe.ProbeFailure | None:
        found = await self._guard.after_first_probe() if self._guard else None
        return self._handle_port_problem(found) if found else None

    def _handle_port_problem(self, found: port_guard.Problem) -> probe.ProbeFailure:
        if isinstance(found, probe.ProbeFailure):
            return found
        if isinstance(found, Conflict):
            self._fail_on_conflict(found)
        elif self._rewrite:
            self._launch_as_written(f"it listens on port {found.port}")
        else:
            self.update(port=found.port)
        return probe.ProbeFailure(f"it listens on port {found.port}")

    def _fail_on_conflict(self, conflict: Conflict) -> None:
        self._fail(statuses.FAILED, str(conflict))

    def _launch_as_written(self, why: str) -> None:
        self._service.run_as_written.add(self.version.replica_digest)
        reason = f"{why}, so what was rewritten wasn't its port; its successor runs as written"
        self.retire(reason, drain=False)

    def _ended(self, how: str, in_run: bool) -> None:
        if in_run and self._rewrite.guessed and self.record.status in statuses.REPLICA_BOOTING:
            self._launch_as_written(how)
        else:
            self._fail(statuses.FAILED, how + (self._guard.port_hint() if self._guard else ""))

    async def _no_process_left(self) -> bool:
        """Whether `run` has exited and left no process that could serve. Containers are unseen."""
        if self.group.progress().code != 0 or not self._guard:
            return False
        hidden = self._guard.user.uses_containers and not self.record.routed
        return not hidden and await self._count_processes() <= 1

    async def _count_processes(self) -> int:
        return len(await self.group.members())

    async def _crashed(self) -> bool:
        """Wait briefly for an exit, which explains a failure better than a closed port does."""
        await events.wait(self._ending, 0.2)
        return not self.live

    def _become_ready(self) -> None:
        if self.record.status in statuses.REPLICA_BOOTING:
            self._service.metrics.boot_seconds.observe(time.time() - self.record.launched_at)
            self._service.update_version(self.version, ever_ready=True)
            self.update(status=statuses.READY, detail="")

    def _fail(self, status: str, detail: str) -> None:
        if self.live:
            if self.record.status in statuses.REPLICA_BOOTING and not self._rewrite:
                # The task fails as written too, so the rewriting may have been right after all.
                self._service.run_as_written.discard(self.version.replica_digest)
            self._end(status, detail)
            self._service.failed(self)

    def _end(self, status: str, detail: str) -> None:
        self.group.unwatch()
        for task in (self._watcher, self._requalifying):
            if task and task is not asyncio.current_task():
                task.cancel()
        self.update(status=status, detail=detail)
        # Reroute now, so that no request reaches the replica after it has drained.
        self._service.reroute()
        self._ending.set()
