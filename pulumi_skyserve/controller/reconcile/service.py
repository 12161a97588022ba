"""One service or pool: its versions, and the loop that reconciles its replicas."""

import asyncio
import dataclasses
import socket
import time
import uuid
from collections.abc import Iterable
from typing import Any, Protocol

from pulumi_skyserve import events, log_writer
from pulumi_skyserve import task as tasks
from pulumi_skyserve.controller.errors import RefusalError, StoreError
from pulumi_skyserve.controller.process import free_ports
from pulumi_skyserve.controller.reconcile import autoscale, decisions, retention
from pulumi_skyserve.controller.reconcile.endpoint import Endpoint
from pulumi_skyserve.controller.reconcile.replica import Replica
from pulumi_skyserve.controller.reconcile.runtime import Runtime
from pulumi_skyserve.controller.store import folder
from pulumi_skyserve.controller.store.records import Record, ReplicaRecord, ServiceRecord
from pulumi_skyserve.controller.store.stored_version import Version
from pulumi_skyserve.controller.telemetry import ServiceMetrics
from pulumi_skyserve.model import statuses
from pulumi_skyserve.redaction.redactor import Redactor
from pulumi_skyserve.traffic import messages

#: A failure is forgotten, by the back-off and by status, after this long without another.
_FAILURE_MEMORY_SECONDS = 600


class Queue(Protocol):
    """What a pool needs from the job queue."""

    def load(self, pool: str) -> tuple[int, int]:
        """Return the numbers of pending and running jobs."""

    def dispatch(self, pool: "Service") -> None:
        """Give pending jobs to idle workers."""


class Service:
    def __init__(
        self, runtime: Runtime, queue: Queue, record: ServiceRecord, versions: Iterable[Version]
    ) -> None:
        self.runtime, self.record, self.name = runtime, record, record.name
        self.versions = {version.number: version for version in versions}
        #: The version that awaits UpdateService.
        self.staged: Version | None = None
        self.is_pool = self.current.task.kind == "pool"
        self.replicas: dict[int, Replica] = {}
        self.files = folder.ServiceFolder(runtime.home, record)
        self.metrics = ServiceMetrics(self.name, self.is_pool)
        self.log = log_writer.Writer(self.files.log("controller"), self.redact)
        self.endpoint: Endpoint | None = None
        #: Why the service can't be served any more; empty if it can.
        self.failure = ""
        self.run_as_written: set[str] = set()
        self._demand = messages.Demand(record.port, requests=0, waiting=False)
        #: Watchers compare this count. It starts from the clock, so a restart is a change too.
        self.change_count = time.time_ns() // 1000
        self._queue = queue
        self._next_change = asyncio.Event()
        self._due = False
        self._hysteresis = autoscale.Hysteresis()
        self._count_before_hold: int | None = None
        self._failures, self._failed_at = 0, 0.0
        self._rebuild_redactor()

    @property
    def current(self) -> Version:
        return self.versions[self.record.current]

    @property
    def records(self) -> list[Record]:
        versions = [version.record for version in self.versions.values()]
        return [self.record, *versions, *(replica.record for replica in self.replicas.values())]

    def redact(self, text: str) -> str:
        return self.redactor.text(text)

    def open(self, listener: socket.socket) -> None:
        self.endpoint = Endpoint(self.runtime.balancer, listener, self.files, self._on_report)

    def fail(self, reason: str) -> None:
        self.failure = reason
        self.log.write(f"the service has failed: {reason}")
        self.changed()

    def resume(self, records: Iterable[ReplicaRecord]) -> None:
        """Take back an earlier controller's replicas, and carry on from where it stopped."""
        self.replicas = {record.replica_id: Replica(self, record) for record in records}
        for replica in self.replicas.values():
            replica.start(fresh=False)
        self._reuse_replicas()
        self.reroute()
        self.changed()

    def save(self, *others: Record, **changes: Any) -> None:
        """Change the service's record, and save `others` with it. On failure nothing changes."""
        record = dataclasses.replace(self.record, **changes)
        self.runtime.store.write(record, *others)
        self.record = record
        self.changed()

    def apply(self, version: Version) -> None:
        if hold := self.current.hold:
            released = not version.hold and version.replica_part == self.current.replica_part
            kept = autoscale.count_after_hold(hold, self._count_before_hold, released)
        else:
            kept = self._count_before_hold = self.record.target
        # A count falls only after the downscale delay.
        target = max(autoscale.clip(version.task, kept), self._desired_count(version.task))
        self.save(version.record, current=version.number, note=version.record.note, target=target)
        self.versions[version.number] = version
        self._failures = 0
        self._rebuild_redactor()
        self.log.write(f"version {version.number} accepted, {version.record.mode}")
        self._reuse_replicas()
        self._reconcile()

    def update_version(self, version: Version, **changes: Any) -> None:
        record = dataclasses.replace(version.record, **changes)
        if record != version.record:
            version.record = record
            self.runtime.persist(record)
            self.changed()

    def abandon(self, version: Version, reason: str) -> None:
        if not version.record.error:
            self.log.write(f"version {version.number} is abandoned: {reason}")
            self.update_version(version, error=reason)

    def failed(self, replica: Replica) -> None:
        self.metrics.failure(replica.record.status)
        self._failures, self._failed_at = self._failures + 1, time.monotonic()
        fatal = replica.record.status in statuses.REPLICA_FATAL
        if fatal and not replica.version.record.ever_ready:
            self.update_version(replica.version, stalled=True)

    def reroute(self) -> None:
        if self.endpoint:
            serving = [replica for replica in self.replicas.values() if replica.serving]
            targets = [messages.Target(r.id, r.record.port, r.sockets) for r in serving]
            self.endpoint.route(self.current, targets, self._secrets)

    def changed(self) -> None:
        """Tell the watchers, and reconcile soon."""
        self.change_count += 1
        self._next_change.set()
        self._next_change = asyncio.Event()
        if not self._due:
            self._due = True
            asyncio.get_running_loop().call_soon(self._reconcile)

    async def wait_for_change(self, seen_count: int, seconds: float) -> None:
        if seen_count == self.change_count:
            await events.wait(self._next_change, seconds)

    def tick(self) -> None:
        """Do what depends on time, which is autoscaling and back-off. It runs each second."""
        task = self.current.task
        self._scale_from_zero()
        if task.scaling.min_replicas != task.scaling.max_replicas:
            desired, now = self._desired_count(task), time.monotonic()
            self._scale_to(self._hysteresis.step(task, self.record.target, desired, now))
        if self._failures:
            if time.monotonic() - self._failed_at > _FAILURE_MEMORY_SECONDS:
                self._failures = 0
            self._reconcile()
        elif any(self._leaving()):
            self._reconcile()

    async def stop_replicas(self, reason: str) -> None:
        replicas = list(self.replicas.values())
        for replica in replicas:
            replica.retire(reason, drain=False)
        for replica in replicas:
            await replica.gone.wait()

    def _reconcile(self) -> None:
        self._due = False
        if self.record.closing or self.runtime.stopping:
            return
        with self.runtime.metrics.operation_seconds.labels("reconcile").time():
            version = self.current
            actions = decisions.decide(self._live_replicas(), self._desired(), *self._leaving())
            for replica_id in actions.route:
                self.replicas[replica_id].update(routed=True)
            for replica_id in actions.retire:
                self.replicas[replica_id].retire(f"not needed by version {version.number}")
            self.reroute()
            if actions.complete:
                self.update_version(version, proven=True)
            if actions.route and self.record.first_ready_at is None:
                self._persist(first_ready_at=time.time())
            if time.monotonic() - self._failed_at >= decisions.backoff_seconds(self._failures):
                self._launch(actions.launch)
            if self.is_pool:
                self._queue.dispatch(self)
            self._prune()

    def _live_replicas(self) -> list[decisions.LiveReplica]:
        return [
            decisions.LiveReplica(
                replica.id,
                replica.record.version,
                replica.record.status,
                matches=replica.version.replica_part == self.current.replica_part,
                routed=replica.record.routed,
                busy=not replica.idle.is_set(),
            )
            for replica in self.replicas.values()
            if replica.live
        ]

    def _leaving(self) -> tuple[int, int]:
        """Return `leaving` and `superseded`, as `decisions.decide` takes them."""
        ended = [r for r in self.replicas.values() if not r.live and not r.gone.is_set()]
        earlier = [r for r in ended if r.record.version != self.record.current]
        return len(ended), sum(not r.record.routed or r.delays_launches for r in earlier)

    def _desired(self) -> decisions.Desired:
        version, hold = self.current, self.current.hold
        return decisions.Desired(
            version.number,
            self.record.target + version.task.scaling.num_overprovision,
            blue_green=version.record.mode == "blue_green",
            blocked=bool(version.blocked_reason),
            abandoned=bool(version.record.error),
            max_unavailable=0 if version.record.proven else version.record.max_unavailable,
            full_count=hold.target + version.scaling.num_overprovision if hold else 0,
        )

    def _launch(self, count: int) -> None:
        try:
            for _ in range(count):
                record = ReplicaRecord(
                    service=self.name,
                    replica_id=self.record.last_replica_id + 1,
                    version=self.record.current,
                    status=statuses.PROVISIONING,
                    uid=uuid.uuid4().hex,
                    port=0 if self.is_pool else self._free_port(),
                    launched_at=time.time(),
                    seat=self._free_lineage(),
                )
                # The record is saved first, or a crash could leave a process that no record names.
                self.save(record, last_replica_id=record.replica_id)
                self.replicas[record.replica_id] = replica = Replica(self, record)
                self.log.write(f"replica {replica.id} of version {record.version} is launching")
                self.metrics.starts.inc()
                replica.start(fresh=True)
        except (StoreError, RefusalError) as error:
            self.log.write(f"can't launch a replica: {error}")
            self._failures, self._failed_at = self._failures + 2, time.monotonic()

    def _free_lineage(self) -> int:
        peers = [each.replica_id for each in self._live_replicas() if each.matches]
        taken = {self.replicas[replica_id].record.seat for replica_id in peers}
        return min(set(range(len(taken) + 1)) - taken)

    def _free_port(self) -> int:
        with free_ports.bind_any(free_ports.FOR_REPLICAS, self.runtime.ports) as listener:
            return int(listener.getsockname()[1])

    def _reuse_replicas(self) -> None:
        for replica in self.replicas.values():
            older = replica.live and replica.version is not self.current
            if older and replica.version.replica_part == self.current.replica_part:
                replica.reuse_for(self.current)

    def _prune(self) -> None:
        """Delete the replica rows, versions and files that are no longer needed."""
        failing = self._failures > 0
        for replica in retention.stale_replicas(self.replicas.values(), self.current, failing):
            self.runtime.persist(delete=[replica.record])
            del self.replicas[replica.id]
            self.files.prune_logs(self.replicas)
            self.changed()
        if unused := retention.unused_versions(self.versions, self.replicas.values()):
            self.runtime.persist(delete=[self.versions.pop(number).record for number in unused])
            upcoming = self.staged or self.current
            needed = retention.named_content(self.record.note, upcoming.record.note)
            needed.update(upcoming.digests, *(each.digests for each in self.versions.values()))
            trash = self.files.unused_content(needed)
            events.spawn(asyncio.to_thread(folder.delete, *trash))

    def _desired_count(self, task: tasks.Task) -> int:
        if not self.is_pool:
            return autoscale.desired_replicas(task, self._demand.requests, self._demand.waiting)
        return autoscale.desired_workers(task, self.record.target, *self._queue.load(self.name))

    def _scale_to(self, target: int) -> None:
        if target != self.record.target:
            self.log.write(f"scaling from {self.record.target} to {target}")
            self._persist(target=target)

    def _on_report(self, report: messages.Report) -> None:
        if isinstance(report, messages.Demand):
            self._demand = report
            self._scale_from_zero()
        elif isinstance(report, messages.Suspect):
            if replica := self.replicas.get(report.replica_id):
                replica.probe_now.set()
        elif self.endpoint:
            self.fail(report.reason)
            events.spawn(self.endpoint.close())

    def _scale_from_zero(self) -> None:
        """Scale up from zero at once if requests are waiting at the load balancer."""
        if self._demand.waiting:
            self._scale_to(max(1, self.record.target))

    def _rebuild_redactor(self) -> None:
        """Rebuild the one redactor that serves this service's logs, status and supervisors."""
        self._secrets = {value for each in self.versions.values() for value in each.secret_values}
        self.redactor = Redactor(self._secrets)

    def _persist(self, **changes: Any) -> None:
        self.record = dataclasses.replace(self.record, **changes)
        self.runtime.persist(self.record)
        self.changed()
