"""One version of a service: its stored record, and the values that are derived from it."""

import json

from pulumi_skyserve import task as tasks
from pulumi_skyserve.controller.store.records import VersionRecord
from pulumi_skyserve.model import effects, hold
from pulumi_skyserve.model.check import Check


class Version:
    def __init__(self, record: VersionRecord) -> None:
        self.record = record
        self.number = record.number
        self.task = tasks.from_stored(tasks.loads(record.task_yaml, "the task"))
        self.hold = hold.of(self.task)
        #: How the service scales once any hold is released.
        self.scaling = hold.released(self.task).scaling
        self.checks = [Check(**check) for check in json.loads(record.checks_json)]
        self.secret_values = tasks.secret_values(self.task.document) | set(record.secret_values)
        sources = tasks.local_sources(self.task.document).values()
        #: The digests of the files that this version's replicas and load balancer need.
        self.digests = {source.removeprefix(tasks.CONTENT) for source in sources}
        #: The part of the task that replicas run. Two versions that agree on it can share replicas.
        self.replica_part = effects.replica_part(self.task.document)
        self.replica_digest = effects.replica_digest(self.task.document)

    @property
    def blocked_reason(self) -> str:
        """Why no more replicas of this version are launched; empty if they may be."""
        stalled = self.record.stalled and not self.record.ever_ready
        return self.record.error or ("a replica failed before any was ready" if stalled else "")
