"""Seeded schedules of changes with a fault in each, judged by what the endpoint answers.

`python -m tests.lifecycle.faults local|cli|grpc|http FIRST_SEED COUNT` runs many.
"""

import collections
import contextlib
import dataclasses
import os
import random
import sys
import tempfile
from pathlib import Path

from pulumi_skyserve import task as tasks
from pulumi_skyserve.client.local import launcher
from pulumi_skyserve.home import Home
from pulumi_skyserve.lifecycle import conditions, manual_changes, teardown
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.model import statuses
from pulumi_skyserve.model.options import ServiceOptions
from tests.lab import Lab
from tests.lifecycle import drivers
from tests.lifecycle.drivers import Command
from tests.support import PATH, machine, traffic, wait_until
from tests.support.engine import QUICK, Engine, Report

PROGRAM = {
    **QUICK,
    "readiness_probe": {"path": "/health", "endpoint_probe_interval_seconds": 1},
    "checks": [{"path": "/check", "contains": "good"}],
    "replicas": 1,
}
#: The variables that make each kind of bad version.
BAD = {"crash": {"BEHAVIOUR": "crash"}, "bad answer": {"ANSWER": "bad"}}
CHANGES = (
    *("edit", "edit", "workdir", "scale", "policy", "rename", "alias", "replace", "destroy"),
    *("crash", "bad answer", "bad answer", "hotfix, then scale", "hotfix, then crash"),
)
#: What the user does with the program after a run that had a fault.
SEQUELS = ("again", "revert", "revert", "edit", "crash")


def draw(seed, faults, changes):
    """Whether the service has a fixed name, and the arguments of each `World.step`."""
    rng, steps = random.Random(seed), []
    named, first = rng.random() < 0.5, rng.choice(["create", "create", "crash"])
    for change in [first, *rng.choices(CHANGES, k=changes), "destroy"]:
        (fault,) = rng.choices(*zip(*faults, strict=True))
        at = rng.randint(1, 5 if change == "destroy" else 12)
        steps.append((change, fault, at, rng.choice(SEQUELS), rng.random() < 0.3))
    return named, steps


class World:
    """One stack under faults, beside a service of another owner that must never be touched."""

    def __init__(self, driver, folder):
        self.driver, self.clean, self.folder = driver, driver.clean, folder
        self.context = Context(Report(), lambda _: self.clean)
        self.counts, self.serial = collections.Counter(), 0
        driver.meddle = self._supersede
        self.other = Engine("other", connect=lambda _: self.clean)
        self.other.up(**QUICK, controller=str(self.clean.address))
        self.bystander = self.other.outputs["name"]
        self.bystander_pid = traffic.get(self.other.outputs["endpoint"])["pid"]

    def close(self):
        self.other.destroy()
        self.driver.close()

    def schedule(self, seed, changes=2):
        named, steps = draw(seed, self.driver.faults, changes)
        self.begin(named, plugin=seed % 2 == 1, seed=seed)
        try:
            for step in steps:
                self.step(*step)
            self.run(Command(None), must_pass=True)
        except Exception as error:
            raise AssertionError("\n".join([f"seed {seed}", *self.story])) from error
        self.counts["schedules"] += 1

    def begin(self, named, plugin=False, seed=0):
        self.stack = f"faults{seed}"
        self.driver.begin(self.stack, plugin)
        self.story, self.hotfix, self.protected = [], None, set()
        #: The hashes of the services that a green run has left serving.
        self.passed = set()
        program = PROGRAM | ({"name": f"fixed-{seed}"} if named else {})
        if seed % 3 == 2:  # Only then does a version that fails its check come to serve.
            program["checks_run"] = "after_traffic"
        self.good = self._changed(self._changed(Command(program), "workdir"), "edit")

    def step(self, change, fault, at, sequel="again", refresh=False):
        """Make a change with a fault, then a sequel with none, and end with a good program.

        Return whether the fault was reached.
        """
        self.story.append(f"== {change}, {fault} at {at}, then {sequel}")
        if change.startswith("hotfix") and (live := self._current()):
            self._apply_by_hand(live, wait=True)
        served = self._labels()
        tried = self._changed(self.good, change.removeprefix("hotfix, then "))
        first = self.run(tried, fault, at)
        self.counts["faults"] += first.reached
        if "Rolled back" in first.text:
            assert self._labels() == served, "a rollback did not restore what was serving"

        if sequel == "revert" or tried.program is None:
            # Onto a fixed name, only an alias leads back from a rename, so the new name stays.
            kept = tried.resource if tried.alias else self.good.resource
            after = dataclasses.replace(self.good, resource=kept, alias=tried.alias)
        else:
            after = self._changed(dataclasses.replace(tried, replace=False), sequel)
        if change == "destroy" and sequel != "revert":
            self.run(tried, must_pass=True)
            return first.reached
        last = self.run(dataclasses.replace(after, refresh=refresh))
        if _is_bad(after.program):
            after = self._changed(after, "edit")
        if not last.green or self.hotfix:
            self.run(dataclasses.replace(after, refresh=True), must_pass=True)
        self.good = dataclasses.replace(after, alias=False)
        return first.reached

    def run(self, command, fault=None, at=0, must_pass=False):
        before, (held, _) = self._services(), self.driver.recorded()
        # Once a version is sent over a hotfix, the run that sent it has had to say so.
        hotfix_served = self._has_hotfix(before.get(held)) and self._labels() == {self.hotfix}
        outcome = self.driver.run(command, fault, at)
        text, label = outcome.text, command.program and command.program["envs"]["LABEL"]
        self.story.append(f"-- {label}, refresh={command.refresh}: green={outcome.green}\n{text}")
        self.counts["runs"] += 1
        assert "bug in" not in text
        assert outcome.green or not must_pass
        if not outcome.green and not fault and not _is_bad(command.program):
            assert "pulumi-skyserve down" in text, "a good program failed with no fault"

        after, (_, recorded) = self._services(), self.driver.recorded()
        self._judge_deletes(command, held and before.get(held), after)
        if outcome.green:
            self._judge_green(command, text, hotfix_served)
        elif not fault:
            assert "The rollback failed too" not in text, "a rollback went to a task that fails"
            if before.keys() == {held} and before[held].hash in self.passed:
                assert "There was no rollback" not in text, "a task that passed was forgotten"
        if "Rolled back" in text:
            assert not any(map(_is_bad_label, self._labels())), "a rollback went to a bad task"
        orphaned = after.keys() - recorded
        if "Nothing of this create" in text or "nothing is left running" in text:
            assert orphaned <= before.keys(), "a create left a service, and said that it had not"
        if not fault:
            self._remove_orphans([after[name] for name in orphaned], outcome)
        return outcome

    def _judge_green(self, command, text, hotfix_served):
        if command.program is None:
            assert not self.driver.recorded()[1]
            return
        assert not _is_bad(command.program), "a bad version was green"
        live = self._current()
        assert live, "green, with no service"
        self.passed.add(live.hash)
        if self._has_hotfix(live):
            assert not command.refresh
            assert "drift" in text, "green, with no word of a change by hand"
            return
        assert not hotfix_served or "envs.LABEL" in text, "a hotfix was erased unannounced"
        self.hotfix = None
        wanted = {command.program["envs"]["LABEL"]}
        assert self._labels() == wanted, "green, and another version serves"
        wait_until(lambda: _is_at_rest(self._current()), timeout=120)
        assert self._labels() == wanted, "green, and another version came to serve"
        assert self._current().ready_count == command.program["replicas"]
        if workdir := command.program.get("workdir"):
            content = traffic.get(live.endpoint, "/file", path="file")
            assert content == Path(workdir, "file").read_text()

    def _has_hotfix(self, live):
        task = live and live.stored.task
        return bool(task) and task.document["envs"]["LABEL"] == self.hotfix

    def _judge_deletes(self, command, held, after):
        other = self.clean.find(self.bystander, "service")
        assert (other.version, traffic.get(other.endpoint)["pid"]) == (1, self.bystander_pid)
        hashes = {seen.hash for seen in after.values()}
        assert self.protected <= hashes, "a superseded create removed the service"
        self.protected.clear()
        if held and command.program and held.hash not in hashes:
            policy = command.program.get("load_balancing_policy", "least_load")
            replaced = policy != held.load_balancing_policy
            moved = (
                not held.name.startswith(f"{command.resource}-") and "name" not in command.program
            )
            assert replaced or moved, "a service that the program still has was deleted"

    def _remove_orphans(self, orphaned, outcome):
        """Do as the run advises. A green run must advise it for each of them."""
        for seen in orphaned:
            if f"pulumi-skyserve down {seen.name}" in outcome.text:
                self.counts["orphans reported"] += 1
                teardown.remove(self.context, self.clean, seen, purge=False)
            else:
                assert not outcome.green, f"{seen.name} is in no state, and was not reported"

    def _changed(self, command, change):
        self.serial += 1
        program, serial = dict(command.program), self.serial
        if change == "edit":
            program["envs"] = {"LABEL": f"good-{serial}"}
        elif change in BAD:
            program["envs"] = {"LABEL": f"bad-{serial}", **BAD[change]}
        elif change == "workdir" and self.driver.has_files:
            program["workdir"] = str(self.folder / f"app-{serial}")
            Path(program["workdir"]).mkdir()
            Path(program["workdir"], "file").write_text(str(serial))
        elif change == "scale":
            program["replicas"] = 3 - program["replicas"]
        elif change == "policy":
            plain = program.get("load_balancing_policy") == "round_robin"
            program["load_balancing_policy"] = "least_load" if plain else "round_robin"
        elif change in ("rename", "alias"):
            # Onto a fixed name, a rename without an alias is refused.
            return Command(program, f"svc{serial}", alias=change == "alias" or "name" in program)
        program = None if change == "destroy" else program
        return dataclasses.replace(command, program=program, replace=change == "replace")

    def _apply_by_hand(self, live, wait):
        self.serial += 1
        self.hotfix = f"hotfix-{self.serial}"
        task = tasks.Task(live.stored.task.document | {"envs": {"LABEL": self.hotfix}})
        options = ServiceOptions(settle_seconds=0, wait=wait)
        hotfix = Desired(live.name, self.clean.address, task, options=options)
        manual_changes.apply(self.context, live, hotfix)

    def _supersede(self):
        """Apply a task by hand to a service that is being created. Return whether there is one."""
        _, recorded = self.driver.recorded()
        for name, seen in self._services().items():
            if name not in recorded:
                self._apply_by_hand(seen, wait=False)
                self.protected.add(seen.hash)
        return bool(self.protected)

    def _services(self):
        staying = [s for s in self.clean.status("service") if s.status != statuses.SHUTTING_DOWN]
        return {s.name: s for s in staying if f"/{self.stack}/" in s.stored.annotation.owner}

    def _current(self):
        return self._services().get(self.driver.recorded()[0])

    def _labels(self):
        """The versions that answer at the stack's endpoint."""
        live = self._current()
        if not live or not live.ready_count:
            return set()
        return {traffic.get(live.endpoint)["label"] for _ in range(4)}


def _is_bad(program):
    return program is not None and _is_bad_label(program["envs"]["LABEL"])


def _is_bad_label(label):
    return label.startswith("bad")


def _is_at_rest(live):
    if live.stored.task is None:
        return True
    outcome = conditions.rollout_status(live, conditions.Goal.resuming(live, live.stored.task))
    return not isinstance(outcome, conditions.Waiting)


def main(where, first, count):
    """Stop at the first schedule that fails."""
    with contextlib.ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory())).resolve()
        home = Home(scratch / "home")
        os.environ["SKYSERVE_HOME"] = str(home.root)
        os.environ["PATH"] = PATH
        cleanup.callback(launcher.stop, home, stop_replicas=True)
        if where == "local":
            driver = drivers.Local(home)
        elif where == "cli":
            driver = drivers.Cli(scratch)
        else:
            driver = drivers.Proxied(cleanup.enter_context(Lab()).address(where))
        with contextlib.closing(World(driver, scratch)) as world:
            for seed in range(first, first + count):
                world.schedule(seed)
                print(f"up to seed {seed}: {dict(world.counts)}", flush=True)
        wait_until(lambda: not machine.replica_processes(home))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
