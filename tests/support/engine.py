"""A small model of Pulumi's engine around the real handlers, for tests that need many runs.

`tests/stacks` checks the same behaviour with the real CLI.
"""

import dataclasses
import json

from pulumi_skyserve.client import connect
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.resources import catalog
from pulumi_skyserve.resources.contract import ProgramInfo, ResourceOptions
from pulumi_skyserve.resources.secret_properties import SIGNATURE
from tests.support import RUN

#: A quick service on the test server.
QUICK = {"run": RUN, "ports": 8080, "readiness_probe": "/health", "settle_seconds": 0}


class Report:
    def __init__(self):
        self.lines, self.progress_lines = [], []
        self.info = self.warn = self.lines.append
        self.progress = self.progress_lines.append

    def __contains__(self, text):
        return any(text in line for line in self.lines)


@dataclasses.dataclass
class Entry:
    resource: str
    inputs: dict
    outputs: dict


class Engine:
    """A stack with at most one service or pool, and the replaced ones that await deletion."""

    def __init__(self, stack="dev", kind="service", connect=connect.shared, config=None):
        self.stack, self.connect, self.config = stack, connect, config or {}
        self.handler = catalog.handler(kind.title())
        self.current = None
        self.doomed = []
        self.ignore_changes = ()
        self.report = Report()
        self.backend = "s3://tests"
        #: The owner of each create that Pulumi never saw the end of.
        self.pending_creates = []

    @property
    def outputs(self):
        return self.current.outputs

    @property
    def label(self):
        return f"tests/{self.stack}/"

    def recorded(self):
        return {entry.outputs["name"] for entry in [self.current, *self.doomed] if entry}

    def holds(self, word):
        return any(word in json.dumps(e.outputs) for e in [self.current, *self.doomed] if e)

    def times_interrupted(self, owner):
        return self.pending_creates.count(owner)

    def deletes_unreachable(self):
        return self.config.get("delete_unreachable") == "true"

    def preview(self, resource="svc", **arguments):
        """Return the diff. The plan is in `report`."""
        ctx = self._run()
        inputs = self._check(ctx, resource, self.current.inputs if self.current else {}, arguments)
        return self._diff(ctx, self.outputs, inputs) if self.current else None

    def up(self, resource="svc", *, refresh=False, replace=False, alias=False, **arguments):
        ctx = self._run()
        ctx.run.deploys.set()
        if refresh:
            self._refresh(ctx)
        old = self.current
        if old and not replace and (alias or old.resource == resource):
            inputs = self._check(ctx, resource, old.inputs, arguments)
            diff = self._diff(ctx, old.outputs, inputs)
            if not diff.replaces:
                outputs = self._update(ctx, old.outputs, inputs) if diff.changed else None
                self.current = Entry(resource, inputs, stored(outputs or old.outputs))
                return self._delete_doomed(ctx)
            if diff.delete_first:
                self._delete(ctx, old.outputs)
                old = self.current = None
        inputs = self._check(ctx, resource, {}, arguments)
        self.current = Entry(
            resource, inputs, stored(self.handler.create(ctx, self.handler.checked(inputs))[1])
        )
        self.doomed += [old] if old else []
        return self._delete_doomed(ctx)

    def refresh(self):
        self._refresh(self._run())

    def destroy(self):
        ctx = self._run()
        self._delete_doomed(ctx)
        if self.current:
            self._delete(ctx, self.outputs)
            self.current = None

    def _run(self):
        """Each run of Pulumi has a provider process of its own."""
        self.report = Report()
        return Context(self.report, self.connect, stack=self)

    def _check(self, ctx, resource, olds, arguments):
        urn = f"urn:pulumi:{self.stack}::tests::skyserve:index:Service::{resource}"
        options = ResourceOptions(self.ignore_changes)
        at = ProgramInfo(urn, "org", self.config, options=options)
        return stored(self.handler.check(ctx, olds, arguments, at))

    def _diff(self, ctx, outputs, inputs):
        return self.handler.diff(ctx, self.handler.state(outputs), self.handler.checked(inputs))

    def _update(self, ctx, outputs, inputs):
        return self.handler.update(ctx, self.handler.state(outputs), self.handler.checked(inputs))

    def _delete(self, ctx, outputs):
        self.handler.delete(ctx, self.handler.state(outputs))

    def _refresh(self, ctx):
        def read(entry):
            found = self.handler.read(ctx, self.handler.state(entry.outputs))
            return found and Entry(
                entry.resource, *stored([found.inputs or entry.inputs, found.outputs])
            )

        self.doomed = list(filter(None, map(read, self.doomed)))
        self.current = self.current and read(self.current)

    def _delete_doomed(self, ctx):
        while self.doomed:
            self._delete(ctx, self.doomed[0].outputs)
            self.doomed.pop(0)
        return self.current and self.outputs


def stored(properties):
    """What a provider gets back from the engine: plain JSON, with the secrets unwrapped."""
    return json.loads(
        json.dumps(properties), object_hook=lambda m: m["value"] if SIGNATURE in m else m
    )


def readable(properties):
    """What anyone can read of the properties in the state."""
    return json.loads(json.dumps(properties), object_hook=lambda m: "" if SIGNATURE in m else m)
