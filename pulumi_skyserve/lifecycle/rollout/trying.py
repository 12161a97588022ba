"""Reaching a rollout's replicas and its endpoint from this machine, to probe and check them."""

import dataclasses
from concurrent import futures
from pathlib import Path

from pulumi_skyserve.client.errors import ControllerError
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.lifecycle.checks.examiner import Examiner, Recording
from pulumi_skyserve.lifecycle.checks.target import Target
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.lifecycle.rollout import conditions, holding
from pulumi_skyserve.lifecycle.rollout.conditions import Done, Failed, Goal, Waiting
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot

_CERTIFICATE = ("service", "tls", "certfile")
#: A held replica whose machine stays silent for this long can't be reached from here.
_SILENCE_SECONDS = 60
_REPLICAS_TRIED = 2
_PROBES_AT_ONCE = 16


@dataclasses.dataclass
class Trier:
    ctx: Context
    controller: Controller
    desired: Desired
    #: Some replica has answered this machine, or has refused it.
    _reached: bool = False
    _probed: dict[int, holding.Probed] = dataclasses.field(default_factory=dict)
    _recordings: dict[int, Recording] = dataclasses.field(default_factory=dict)

    def unreachable(self, live: Snapshot) -> str | None:
        """Why new replicas won't be reached, going by those that serve now."""
        rows = _serving(live)[:_REPLICAS_TRIED]
        path = (live.stored.task or self.desired.task).probe.path
        try:
            self._reached = any(self._replica(row).answers(path) for row in rows)
        except ControllerError as error:
            return str(error)
        if self._reached or not rows:
            return None
        return f"replica {rows[0].replica_id} doesn't answer this machine at {rows[0].endpoint}"

    def probe_held(self, seen: Snapshot, goal: Goal) -> Done | Waiting | Failed:
        rows = holding.started(seen, goal)
        targets = [self._replica(row) for row in rows]
        with futures.ThreadPoolExecutor(_PROBES_AT_ONCE) as threads:
            faults = list(threads.map(lambda target: target.probe(goal.task), targets))
        now = self.ctx.now()
        for row, fault in zip(rows, faults, strict=True):
            self._reached |= not (fault and fault.unreached)
            shown = self._probed.get(row.replica_id, holding.Probed(now))
            self._probed[row.replica_id] = shown.after(fault.text if fault else "", now)
        return holding.judge(seen, goal, self._probed, self.desired.options.settle_seconds)

    def is_settling(self) -> bool:
        """Whether a held replica passes its probe by now."""
        return any(not shown.fault for shown in self._probed.values())

    def silent(self) -> str | None:
        """Why the held replicas count as out of reach, if they do."""
        for number, shown in () if self._reached else self._probed.items():
            patience = min(_SILENCE_SECONDS, self.desired.task.probe.initial_delay_seconds)
            if shown.last_at - shown.first_at > patience:
                return f"replica {number} doesn't answer this machine: {shown.fault}"
        return None

    def check_held(self, seen: Snapshot, goal: Goal, check: Check) -> Failed | None:
        """The first held replica takes the whole check, beside one of the live version."""
        first, *others = holding.started(seen, goal)
        live = next(map(self._replica, _serving(seen)), None)
        examiner = Examiner(self.ctx, goal.task, check)
        if fault := examiner.examine(self._replica(first), live):
            return Failed(f"on replica {first.replica_id}, {fault}", first)
        for row in others:
            if fault := examiner.examine_sibling(self._replica(row)):
                return Failed(f"on replica {row.replica_id}, {fault}", row)
        return None

    def record(self, live: Snapshot, check: Check) -> None:
        """Keep the endpoint's answers, for a comparison after this version has gone."""
        if endpoint := self._endpoint(live):
            examiner = Examiner(self.ctx, self.desired.task, check)
            self._recordings[id(check)] = examiner.record(endpoint)

    def probe_endpoint(self, seen: Snapshot) -> str | None:
        endpoint = self._endpoint(seen)
        fault = endpoint and endpoint.probe(self.desired.task)
        return f"at {seen.endpoint}, {fault.text}" if fault else None

    def check_endpoint(self, seen: Snapshot, check: Check) -> Failed | None:
        """A replica stands in for an endpoint whose address SkyPilot doesn't give."""
        endpoint = self._endpoint(seen) or next(map(self._replica, _serving(seen)), None)
        if endpoint is None and conditions.wanted_count(seen, self.desired.task):
            return Failed(f"{check} could not be sent, as no replica is ready.")
        if endpoint is None:
            self.ctx.report.warn(f"The check {check} is skipped: the service has no replica.")
            return None
        examiner = Examiner(self.ctx, self.desired.task, check)
        fault = examiner.examine(endpoint, self._recordings.get(id(check)))
        row = next(iter(_serving(seen)), None)
        return Failed(f"at {endpoint.url}, {fault}", row) if fault else None

    def _replica(self, row: ReplicaRow) -> Target:
        assert row.endpoint
        return Target(self.ctx, self.controller.route_to(row.endpoint))

    def _endpoint(self, seen: Snapshot) -> Target | None:
        """None for a pool, and for a service that has no replica to answer."""
        desired = self.desired
        if not seen.endpoint or not seen.ready_count:
            return None
        source = desired.sources.get(_CERTIFICATE)
        path = Path(source.path).expanduser() if source else None
        certificate = path if path and path.is_file() else None  # A change by hand may lack it.
        patience = min(desired.abilities.lag_seconds, desired.timeout_seconds)
        return Target(self.ctx, seen.endpoint, patience, certificate)


def _serving(seen: Snapshot) -> list[ReplicaRow]:
    routed = [row for row in seen.replicas if row.version in seen.active_versions]
    return [row for row in routed if row.ready and row.endpoint]
