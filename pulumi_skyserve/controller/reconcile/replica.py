"""The life of one replica or worker: launch, probes, draining and removal."""

import asyncio
import dataclasses
import time
from typing import Any, Protocol

from pulumi_skyserve import events
from pulumi_skyserve.controller.process import replica_home, rewrite
from pulumi_skyserve.controller.process.group import Group
from pulumi_skyserve.controller.reconcile import identity, probe
from pulumi_skyserve.controller.reconcile.endpoint import Endpoint
from pulumi_skyserve.controller.reconcile.runtime import Runtime
from pulumi_skyserve.controller.reconcile.sharing import Clash, Tenant
from pulumi_skyserve.controller.store import folder
from pulumi_skyserve.controller.store.records import ReplicaRecord
from pulumi_skyserve.controller.store.stored_version import Version
from pulumi_skyserve.controller.telemetry import ServiceMeter
from pulumi_skyserve.log_writer import Writer
from pulumi_skyserve.model import statuses
from pulumi_skyserve.redaction.redactor import Redactor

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
    log: Writer
    endpoint: Endpoint | None
    #: The `replica_digest` of each task that must run as written, since its rewriting failed.
    unmovable: set[str]
    meter: ServiceMeter
    redactor: Redactor

    def changed(self) -> None: ...
    def reroute(self) -> None: ...
    def failed(self, replica: "Replica") -> None: ...
    def revise(self, version: Version, **changes: Any) -> None: ...
    def abandon(self, version: Version, reason: str) -> None: ...


class Replica:
    def __init__(self, service: Parent, record: ReplicaRecord) -> None:
        self.record = record
        self.id = record.replica_id
        #: Set this to have the replica probed at once.
        self.suspect = asyncio.Event()
        #: Set while the replica is not running a job.
        self.idle = asyncio.Event()
        self.idle.set()
        self.group = Group(service.files.replica(self.id), record.uid, service.files.log(self.id))
        #: Set once the replica's processes and folder are gone.
        self.gone = asyncio.Event()
        self._service, self._runtime = service, service.runtime
        self._identity: identity.Identity | None = None
        #: Where its task was rewritten.
        self._plan = rewrite.Plan(0)
        self._ending = asyncio.Event()
        #: How long requests may go on after the replica is retired. A job is always waited for.
        self._drain_seconds = 0.0
        self._watcher: asyncio.Task[None] | None = None
        self._promotion: asyncio.Task[None] | None = None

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
        return self._identity.sockets if self._identity else []

    def start(self, fresh: bool) -> None:
        """Launch the replica if it is `fresh`, or else take it back from an earlier controller."""
        events.spawn(self._live(fresh))
        if not self._service.is_pool:
            try:
                self._take_up_ports()
            except (TypeError, ValueError):
                self._fail(statuses.FAILED, "its stored task has ports that can't be read")
        if not fresh:
            self.suspect.set()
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
            self._end(statuses.SHUTTING_DOWN, reason)

    def promote(self, version: Version) -> None:
        """Move to a version that runs the same thing, after passing its probe and checks."""
        if self._promotion:
            self._promotion.cancel()
        same_test = version.task.probe == self.version.task.probe and not version.checks
        if self.record.status == statuses.READY and not same_test:
            self._promotion = events.spawn(self._qualify_for(version))
        else:
            self._move_to(version)

    def update(self, **changes: Any) -> None:
        if not self.live:  # A probe can outlast its cancellation, and must not revive the replica.
            return
        before, self.record = self.record, dataclasses.replace(self.record, **changes)
        if self.record == before:
            return
        if self._identity:
            self._identity.tenant.record = self.record
        if changes.keys() != {"detail"}:
            self._runtime.remember(self.record)
        if self.record.status != before.status:
            detail = f": {self.record.detail}" if self.record.detail else ""
            self._service.log.write(f"replica {self.id} is {self.record.status}{detail}")
        self._service.changed()

    def _take_up_ports(self) -> None:
        files, task = self._service.files, self.version.task
        if task.port and self.version.replica_digest not in self._service.unmovable:
            self._plan = rewrite.plan(task.run or "", task.envs, task.port)
        tenant = Tenant(self.record, self.version, str(files.replica(self.id)))
        registry, log = self._runtime.neighbourhood, files.log(self.id)
        self._identity = identity.Identity(
            registry, tenant, log, self._give_way, self._count_processes
        )

    def _allow_draining(self) -> None:
        self._drain_seconds = max(DRAIN_SECONDS, self.version.task.stream_timeout_seconds)

    async def _live(self, fresh: bool) -> None:
        if fresh and self.live:
            await self._launch()
        if self.live:
            self.group.watch(self._on_progress)
        await self._ending.wait()
        await self.idle.wait()
        if self._service.endpoint and self._drain_seconds:
            await self._service.endpoint.drained(self.id, self._drain_seconds)
        failed = self.record.status in statuses.REPLICA_FAILED
        await self.group.stop(1 if failed else GRACE_SECONDS)
        await asyncio.to_thread(folder.delete, self._service.files.replica(self.id))
        if self._identity:
            self._identity.leave()
        self.gone.set()
        self._service.changed()

    async def _launch(self) -> None:
        files, secrets = self._service.files, self._service.redactor.forms
        if self._identity and (clash := await self._identity.before_launch()):
            self._give_way(clash)
            return
        try:
            with self._runtime.meter.operation_seconds.labels("launch").time():
                orders = await asyncio.to_thread(
                    replica_home.build, files, self.version, self.record, self._plan, secrets
                )
                if self.live:
                    await asyncio.to_thread(self.group.spawn, orders)
        except (OSError, ValueError) as error:
            self._fail(statuses.FAILED_PROVISION, f"it could not be launched: {error}")

    def _on_progress(self) -> None:
        alive, progress = self.group.alive(), self.group.progress()
        if progress.code:
            self._ended(str(progress), in_run=progress.step == "run")
        elif not alive:
            self._fail(statuses.FAILED, "its supervisor was killed")
        elif progress.step == "run" or progress.code == 0:
            self._watcher = self._watcher or events.spawn(self._watch())
            if progress.code == 0:
                self.suspect.set()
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
            if await self._left_nothing():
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
            if fault := await self._runtime.prober.admit(self.record.port, version, self._probe):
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
            await events.wait(self.suspect, max(0.02, pause))
            failure = await self._probe()
            self.suspect.clear()
            if not failure:
                failing_since = None
                self.update(status=statuses.READY, detail="")
                continue
            failing_since = failing_since or time.monotonic()
            self.update(status=statuses.NOT_READY, detail=failure.text)
            if await self._left_nothing():
                self._fail(statuses.FAILED_PROBING, "run exited, and left nothing running")
            elif time.monotonic() - failing_since >= spec.failure_threshold_seconds:
                self._fail(statuses.FAILED_PROBING, f"its probe kept failing; last {failure.text}")

    async def _qualify_for(self, version: Version) -> None:
        patience = min(_PROMOTION_SECONDS, version.task.probe.initial_delay_seconds)
        deadline = time.monotonic() + patience
        failure = await self._probe(version)
        while failure and time.monotonic() < deadline:
            await asyncio.sleep(0.2)
            failure = await self._probe(version)
        if failure:
            fault: str | None = f"is running, but fails the new probe: {failure.text}"
        else:
            fault = await self._runtime.prober.admit(self.record.port, version, self._probe)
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
            self._watcher = events.spawn(self._watch())

    async def _probe(self, version: Version | None = None) -> probe.ProbeFailure | None:
        """Send the readiness probe, but only once the port is known to be this replica's."""
        assert self._identity
        sockets = self.sockets
        with self._runtime.meter.operation_seconds.labels("probe").time():
            booting = self.record.status in statuses.REPLICA_BOOTING
            found = await self._identity.before_probe(booting, self._plan.guessed)
            if self.sockets != sockets:
                self._service.reroute()
            if found:
                return self._act_on(found)
            return await self._runtime.prober.probe(self.record.port, version or self.version)

    async def _lacks_second_server(self) -> probe.ProbeFailure | None:
        found = await self._identity.after_first_probe() if self._identity else None
        return self._act_on(found) if found else None

    def _act_on(self, found: Clash | identity.Elsewhere | identity.Unfit) -> probe.ProbeFailure:
        if isinstance(found, identity.Unfit):
            return probe.ProbeFailure(found.text)
        if isinstance(found, Clash):
            self._give_way(found)
        elif self._plan:
            self._launch_as_written(f"it listens on port {found.port}")
        else:
            self.update(port=found.port)
        return probe.ProbeFailure(f"it listens on port {found.port}")

    def _give_way(self, clash: Clash) -> None:
        self._fail(statuses.FAILED, str(clash))

    def _launch_as_written(self, why: str) -> None:
        self._service.unmovable.add(self.version.replica_digest)
        reason = f"{why}, so what was rewritten wasn't its port; its successor runs as written"
        self.retire(reason, drain=False)

    def _ended(self, how: str, in_run: bool) -> None:
        if in_run and self._plan.guessed and self.record.status in statuses.REPLICA_BOOTING:
            self._launch_as_written(how)
        else:
            self._fail(statuses.FAILED, how + (self._identity.advice() if self._identity else ""))

    async def _left_nothing(self) -> bool:
        """Whether `run` has exited and left no process that could serve. Containers are unseen."""
        if self.group.progress().code != 0 or not self._identity:
            return False
        hidden = self._identity.tenant.uses_containers and not self.record.routed
        return not hidden and await self._count_processes() <= 1

    async def _count_processes(self) -> int:
        return len(await self.group.members())

    async def _crashed(self) -> bool:
        """Wait briefly for an exit, which explains a failure better than a closed port does."""
        await events.wait(self._ending, 0.2)
        return not self.live

    def _become_ready(self) -> None:
        if self.record.status in statuses.REPLICA_BOOTING:
            self._service.meter.boot_seconds.observe(time.time() - self.record.launched_at)
            self._service.revise(self.version, ever_ready=True)
            self.update(status=statuses.READY, detail="")

    def _fail(self, status: str, detail: str) -> None:
        if self.live:
            if self.record.status in statuses.REPLICA_BOOTING and not self._plan:
                # The task fails as written too, so the rewriting may have been right after all.
                self._service.unmovable.discard(self.version.replica_digest)
            self._end(status, detail)
            self._service.failed(self)

    def _end(self, status: str, detail: str) -> None:
        self.group.unwatch()
        for task in (self._watcher, self._promotion):
            if task and task is not asyncio.current_task():
                task.cancel()
        self.update(status=status, detail=detail)
        # Reroute now, so that no request reaches the replica after it has drained.
        self._service.reroute()
        self._ending.set()
