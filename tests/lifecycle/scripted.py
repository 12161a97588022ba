"""A controller that plays back injected states, and a clock whose sleep only moves it."""

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.interface import Controller
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.revisions.history import Revisions
from pulumi_skyserve.lifecycle.rollout import prepare
from pulumi_skyserve.model import address, hold
from pulumi_skyserve.model.annotation import Annotation
from pulumi_skyserve.model.snapshot import ReplicaRow, Snapshot, Stored
from tests.support.engine import Report

TASK = tasks.parse({"service": {"replicas": 2}, "resources": {"ports": 8080}, "run": "serve"})
SKYLET = address.parse("grpc://127.0.0.1:1")


def snapshot(*rows, name="llm", status="READY", version=2, task=TASK, annotation=None, **fields):
    """Each row is `(version, status)`."""
    replicas = tuple(ReplicaRow(i, *row) for i, row in enumerate(rows, 1))
    active = tuple(sorted({row.version for row in replicas if row.ready}))
    defaults = {"hash": "h", "active_versions": active, "endpoint": "http://127.0.0.1:1"}
    stored = Stored(task, annotation or Annotation())
    if task and hold.of(task):
        defaults["mentions"] = hold.HEADER.__eq__
    return Snapshot(
        name,
        "service",
        status,
        version,
        replicas=replicas,
        load_stored=lambda: stored,
        **defaults | fields,
    )


def rollout(controller, desired, live=None):
    """A rollout on a service that has no revisions."""
    if live is None:
        return prepare.create(controller.ctx, controller, desired, "", Revisions())
    return prepare.update(controller.ctx, controller, live, desired, Revisions())


class Scripted(Controller):
    """`world(seconds)` gives the services at each time, or an error to raise."""

    def __init__(self, world):
        super().__init__(SKYLET)
        self.world, self.time, self.calls = world, 0.0, []
        self.report = Report()
        self.ctx = Context(self.report, lambda _: self, lambda: self.time, self.sleep)

    def sleep(self, seconds):
        self.time += seconds

    def wait_for_change(self, seen, seconds):
        self.sleep(seconds)

    def status(self, kind, names=None, timeout=None):
        found = self.world(self.time)
        if isinstance(found, Exception):
            raise found
        return [s for s in found if s.kind == kind and (names is None or s.name in names)]

    def identity(self):
        return "scripted"

    def create(self, name, submission):
        self.calls.append("create")

    def update(self, live, submission, mode):
        self.calls.append("update")
        return live.version + 1

    def terminate(self, name, kind, purge=False):
        self.calls.append("purge" if purge else "terminate")
        return "Scheduled."

    def terminate_replica(self, name, replica_id, purge=False):
        self.calls.append("terminate_replica")
        return ""

    def logs(self, live, target, replica_id=None, follow=False, tail=None):
        yield "the last line\n"
