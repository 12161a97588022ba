"""Seeded schedules of changes against the real local controller, with a fault in each.

`python -m tests.lifecycle.faults FIRST_SEED COUNT` runs many.
"""

import contextlib
import os
import random
import signal
import sys
import tempfile
from pathlib import Path

from pulumi_skyserve.client.errors import UnreachableError
from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.client.local.transport import LocalController
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.home import Home
from tests.support import machine, traffic, wait_until
from tests.support.engine import QUICK, Engine

FAULTS = ("killed before", "killed after", "lost reply", "timeout", "outage", "controller killed")
CHANGES = ("edit", "workdir", "scale", "policy", "rename", "alias", "replace", "destroy")


class Killed(BaseException):
    """The provider's process is gone: none of its handlers runs."""


class Faulty(LocalController):
    """Fails its nth gRPC call. An outage fails every later one too."""

    def __init__(self, home):
        super().__init__(home)
        self.home, self.fault, self.at, self.calls = home, None, 0, 0
        self._write, self._runner.call = self._runner.call, self._interfere

    def arm(self, fault, at):
        self.fault, self.at, self.calls = fault, at, 0

    def _interfere(self, *args):
        self.calls += 1
        if self.fault == "outage" and self.calls >= self.at + 12:
            raise Killed  # The user gives up.
        due = self.calls == self.at or (self.fault == "outage" and self.calls > self.at)
        fault = self.fault if due else None
        if fault == "controller killed" and (running := launcher.describe(self.home)):
            os.kill(running.pid, signal.SIGKILL)
        if fault in (None, "controller killed"):
            return self._write(*args)
        if fault in ("killed after", "lost reply"):
            self._write(*args)
        raise Killed if fault.startswith("killed") else UnreachableError("injected")


class World:
    """One stack under faults, beside a service of another owner that must never be touched."""

    def __init__(self, home, folder):
        self.home, self.workdir = home, folder / "app"
        self.workdir.mkdir(exist_ok=True)
        self.faulty, self.clean = Faulty(home), LocalController(home)
        self.other = Engine("other", connect=lambda _: self.clean)
        self.other.up(name="bystander", **QUICK)
        self.other_pids = traffic.pids(self.other.outputs["replica_info"])
        self.injected = 0

    def begin(self, named):
        self.engine = Engine(connect=lambda _: self.faulty)
        self.serial, self.resource = 0, "svc"
        self.program = {**QUICK, "workdir": str(self.workdir), "envs": {"LABEL": "0"}}
        self.program |= {"replicas": 1, **({"name": "fixed"} if named else {})}
        (self.workdir / "file").write_text("0")

    def step(self, change, fault, at):
        """Make one change with one fault, then converge. Return whether the fault was reached."""
        options = self._change(change)
        self.faulty.arm(fault, at)
        with contextlib.suppress(Killed):
            try:
                self._act(change, **options)
            except SkyServeError as error:
                assert "bug" not in str(error), error
        reached = self.faulty.calls >= at
        self.injected += reached
        self.faulty.arm(None, 0)
        self._act(change, alias=options["alias"], refresh=True)
        self._verify(gone=change == "destroy")
        return reached

    def _change(self, change):
        self.serial += 1
        if change == "edit":
            self.program["envs"] = {"LABEL": str(self.serial)}
        elif change == "workdir":
            (self.workdir / "file").write_text(str(self.serial))
        elif change == "scale":
            self.program["replicas"] = 3 - self.program["replicas"]
        elif change == "policy":
            plain = self.program.get("load_balancing_policy") == "round_robin"
            self.program["load_balancing_policy"] = "least_load" if plain else "round_robin"
        elif change in ("rename", "alias"):
            self.resource = f"svc{self.serial}"
        # Onto a fixed name, a rename without an alias is refused.
        alias = change == "alias" or (change == "rename" and "name" in self.program)
        return {"alias": alias, "replace": change == "replace"}

    def _act(self, change, **options):
        if change == "destroy":
            self.engine.destroy()
        else:
            self.engine.up(self.resource, **options, **self.program)

    def _verify(self, gone):
        live = {seen.name: seen for seen in self.clean.status("service")}
        bystander = live.pop("bystander")
        assert (bystander.version, bystander.endpoint) == (1, self.other.outputs["endpoint"])
        assert traffic.get(bystander.endpoint)["pid"] == self.other_pids[1]
        assert list(live) == ([] if gone else [self.engine.outputs["name"]])
        assert not self.engine.doomed
        count = 0 if gone else self.program["replicas"]
        if not gone:
            self.engine.refresh()
            assert not self.engine.preview(self.resource, **self.program).changed
            assert self.engine.outputs["ready_replicas"] == count
            endpoint = self.engine.outputs["endpoint"]
            assert traffic.get(endpoint)["label"] == self.program["envs"]["LABEL"]
            assert (
                traffic.get(endpoint, "/file", path="file") == (self.workdir / "file").read_text()
            )
        # A supervisor and a server for each replica, the bystander's included.
        wait_until(lambda: len(machine.replica_processes(self.home)) == 2 * (count + 1), 20)

    def schedule(self, seed):
        rng = random.Random(seed)
        self.begin(named=rng.random() < 0.5)
        steps = ["create", *rng.choices(CHANGES, k=2), "destroy"]
        for change in steps:
            # The last two faults are slow, so they come less often.
            (fault,) = rng.choices(FAULTS, [6, 6, 6, 6, 1, 1])
            at = rng.randint(1, 4 if change == "destroy" else 10)
            try:
                self.step(change, fault, at)
            except Exception as error:
                raise AssertionError(f"seed {seed}: {steps}, {change}, {fault} at {at}") from error


def main(first, count):
    with tempfile.TemporaryDirectory() as scratch:
        home = Home(Path(scratch, "home").resolve())
        try:
            world = World(home, Path(scratch))
            for seed in range(first, first + count):
                world.schedule(seed)
            print(f"{count} schedules converged, with {world.injected} faults")
        finally:
            launcher.ensure_running(home)
            launcher.stop(home, stop_replicas=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
