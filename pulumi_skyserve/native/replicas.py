"""Giving each `Replica` of a service its own replica, when a program doesn't pass `taken`.

This works because the engine sends every one of them to this process, to be diffed or created.
"""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator
from typing import Any

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model import address
from pulumi_skyserve.resources.contract import Diff, Properties
from pulumi_skyserve.resources.replica.handler import ReplicaHandler
from pulumi_skyserve.resources.state_format import Checked


@dataclasses.dataclass
class _Siblings:
    #: The replica that each resource is attached to, by URN.
    attached: dict[str, int] = dataclasses.field(default_factory=dict)
    #: One of them changes at a time.
    changing: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    #: A diff waits for a create to choose its replica. Waiting for a recycle would stall the run.
    choosing: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    failed: bool = False

    def with_taken(self, new: Checked, urn: str) -> Checked:
        others = {replica for each, replica in self.attached.copy().items() if each != urn}
        taken = sorted(others - {new.arguments.get("replica_id")})
        return Checked({"taken": taken, **new.arguments}, new.place)

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Allow one change at a time, and none after a failure: it could end the last replica."""
        with self.changing:
            if self.failed:
                raise SkyServeError("Another Replica of this service failed. Mend that one first.")
            self.failed = True
            yield
            self.failed = False


class Replicas(ReplicaHandler):
    def __init__(self) -> None:
        self._services: dict[tuple[str, address.Address], _Siblings] = {}

    def diff(self, ctx: Context, old: Any, new: Checked) -> Diff:
        siblings = self._of(old.state.wanted.service, old.state.wanted.controller)
        with siblings.choosing:
            siblings.attached[old.urn] = old.state.attachment.replica_id
            new = siblings.with_taken(new, old.urn)
        return super().diff(ctx, old, new)

    def create(self, ctx: Context, new: Checked) -> tuple[str, Properties]:
        siblings = self._wanted_by(new, address.LOCAL)
        with siblings.changing, siblings.choosing:
            made, outputs = super().create(ctx, siblings.with_taken(new, new.place.urn))
            siblings.attached[new.place.urn] = outputs["replica_id"]
        return made, outputs

    def update(self, ctx: Context, old: Any, new: Checked) -> Properties:
        siblings = self._wanted_by(new, old.state.wanted.controller)
        with siblings.turn():
            outputs = super().update(ctx, old, siblings.with_taken(new, old.urn))
            siblings.attached[old.urn] = outputs["replica_id"]
        return outputs

    def delete(self, ctx: Context, old: Any, timeout: float | None = None) -> None:
        with self._of(old.state.wanted.service, old.state.wanted.controller).changing:
            super().delete(ctx, old, timeout)

    def _wanted_by(self, new: Checked, default: address.Address) -> _Siblings:
        named = new.arguments.get("controller")
        return self._of(
            new.arguments.get("service", ""), address.parse(named) if named else default
        )

    def _of(self, service: str, controller: address.Address) -> _Siblings:
        return self._services.setdefault((service, controller), _Siblings())


REPLICAS = Replicas()
