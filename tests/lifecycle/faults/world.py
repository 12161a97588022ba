"""Plays a schedule as a user would, and shows each command's result to the judge."""

import collections
import dataclasses
import os
import shutil

from pulumi_skyserve import task as tasks
from pulumi_skyserve.home import Home
from pulumi_skyserve.lifecycle import manual_changes, teardown
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.lifecycle.desired import Desired
from pulumi_skyserve.model.options import ServiceOptions
from pulumi_skyserve.model.revision import History
from tests.lifecycle.faults import drawing, programs, witness
from tests.lifecycle.faults.judge import Judge
from tests.support import wait_until
from tests.support.engine import Report


class World:
    """One stack at a time. `XDG_CACHE_HOME` must be in `folder`, as a fresh runner empties it."""

    def __init__(self, driver, folder, bystander):
        assert os.environ["XDG_CACHE_HOME"] == str(folder / "cache")
        self.driver, self.folder, self.bystander = driver, folder, bystander
        self.context = Context(Report(), lambda _: driver.clean)
        self.author = programs.Author(folder / "app")
        #: How often each kind of event has happened.
        self.counts = collections.Counter()
        driver.meddle = self._supersede

    def play(self, seed, changes=2):
        schedule = drawing.draw(seed, self.driver.faults, self.driver.kill, changes)
        self.begin(schedule)
        try:
            for step in schedule.steps:
                self.step(step)
            assert not self.witness.services(), "a service outlived the stack"
        except Exception as error:
            raise AssertionError("\n".join([f"seed {seed}", *self.story])) from error
        self.counts["schedules"] += 1

    def begin(self, schedule):
        stack = f"faults{schedule.seed}"
        self.driver.begin(stack, schedule.plugin)
        self.witness = witness.Witness(self.driver, stack, self.bystander)
        self.judge, self.fresh = Judge(self.witness), False
        self.story = [str(dataclasses.replace(schedule, steps=()))]
        name = f"fixed-{schedule.seed}" if schedule.named else None
        self.good = self.author.first(name, schedule.sleeps, schedule.after_traffic)

    def clear(self):
        """Remove what a schedule that failed has left."""
        for seen in self.witness.services().values():
            teardown.remove(self.context, self.driver.clean, seen, purge=True)

    def step(self, step):
        """Make a change and its sequel, and end with a good program that has passed.

        Return whether the fault was reached.
        """
        self.story.append(f"== {step}")
        self.fresh = step.fresh
        exists = bool(self.witness.current())
        if exists:
            self._before_change(step)
        tried = self._tried(step, exists)
        if step.kills and exists:
            first = self._after_kills(step.kills, tried)
        else:
            first = self._run(tried, step.fault)
        if tried.program is None and step.sequel != "revert":
            if not first.green:
                self._run(tried, must_pass=True)
        else:
            self._finish(step, tried, first)
        return first.reached

    def _before_change(self, step):
        if step.by_hand and self.witness.hides_task():
            self.good = self.author.changed(self.good, "edit")
            self._run(self.good, must_pass=True)
        if step.by_hand:
            self._change_by_hand(step)
        if step.asleep:
            self.witness.when(witness.is_asleep)
            self.counts["asleep"] += 1

    def _tried(self, step, exists):
        """The program with the step's change."""
        tried = self.author.changed(self.good, step.change)
        if tried.program is None:
            return tried
        is_new = not exists or (tried.resource != self.good.resource and not tried.alias)
        # A new resource has nothing to be compared with.
        flaw = "bad answer" if is_new and step.flaw == "other answer" else step.flaw
        tried = self.author.changed(tried, flaw, step.option)
        self.counts.update(filter(None, [flaw, step.option]))
        self.counts["fresh runner"] += step.fresh
        if step.option == "max_unavailable" and exists and programs.most(tried.program) == 1:
            self.counts["max_unavailable on one replica"] += 1
        if step.change == "policy" and exists:
            kind = f"{'delete' if 'name' in tried.program else 'create'}-first replacement"
            self.counts.update([kind, *([f"bad {kind}"] if flaw else [])])
        return tried

    def _after_kills(self, kills, tried):
        """Kill some runs in a row, and then let one end."""
        live = self.witness.when(witness.is_drained)
        most = max(live.stored.task.scaling.most, programs.most(tried.program))
        with self.witness.census() as counts:
            outcomes = [self._run(self.author.changed(tried, "edit"), kill) for kill in kills]
            outcomes.append(self._run(tried))
        self.counts["kills in a row"] += sum(each.reached for each in outcomes) > 1
        self.judge.of_peak(counts, outcomes, most)
        return outcomes[-1]

    def _finish(self, step, tried, first):
        after, last = dataclasses.replace(tried, replace=False), first
        live = step.sequel == "rollback" and self.witness.current()
        if live and not self.witness.hides_task():
            self._roll_back(live)
        if step.sequel == "revert":
            # Onto a fixed name, only an alias leads back from a rename, so the new name stays.
            kept = tried.resource if tried.alias else self.good.resource
            after = dataclasses.replace(self.good, resource=kept, alias=tried.alias)
            after = programs.with_secrets(after, (tried.program or after.program)["secrets"])
        elif programs.differs(after) and not self.witness.current():
            after = self.author.changed(after, "edit")  # What it differs from is gone.
        else:
            after = self.author.changed(after, step.sequel)
        is_done = first.green and not self.judge.unsettled and step.sequel != "rollback"
        if not (is_done and after == tried and step.change == "create"):
            last = self._run(dataclasses.replace(after, refresh=step.refresh))

        if last.green and self.judge.unsettled:
            last = self._run(programs.without(after, "wait"))
        after = programs.without(after, "wait", "max_unavailable")
        if not last.green or self.judge.has_drift:
            is_refused = self.judge.left or (self.judge.by_hand and not last.green)
            if programs.is_bad(after) or is_refused:
                after = self.author.changed(after, "edit")
            self._run(dataclasses.replace(after, refresh=True), must_pass=True)
        self.good = dataclasses.replace(after, alias=False)

    def _run(self, command, fault=None, must_pass=False):
        self._choose_runner()
        self.author.check_out(command)
        self.page = command.page
        before, (held, _) = self.witness.services(), self.driver.recorded()
        outcome = self.driver.run(command, fault)
        self._tell(f"{programs.label_of(command) or 'destroy'}, {command.refresh=}", outcome)
        assert outcome.green or not must_pass, "a good program failed with no fault"
        if self.judge.protected:
            self._try_hotfixes()
        after = self.witness.services()
        self.judge.of_run(command, outcome, before, after, held)
        if not outcome.reached or outcome.green:
            orphans = [after[name] for name in after.keys() - self.driver.recorded()[1]]
            self._remove_orphans(orphans, outcome)
        return outcome

    def _tell(self, what, outcome):
        self.story.append(f"-- {what}, {outcome.green=}, {outcome.reached=}\n{outcome.text}")
        self.counts.update(runs=1, faults=outcome.reached)

    def _choose_runner(self, keeps_notes=False):
        if self.fresh:
            shutil.rmtree(self.folder / "cache", ignore_errors=True)
            if not keeps_notes:
                shutil.rmtree(Home.current().root / "rollbacks", ignore_errors=True)
            self.judge.note_fresh_runner()

    def _remove_orphans(self, orphans, outcome):
        """Do as the run advises. A green run must advise it for each of them."""
        for seen in orphans:
            if f"pulumi-skyserve down {seen.name}" in outcome.text:
                self.counts["orphans reported"] += 1
                teardown.remove(self.context, self.driver.clean, seen, purge=False)
            else:
                assert not outcome.green, f"{seen.name} is in no state, and was not reported"

    def _change_by_hand(self, step):
        if step.by_hand == "rollback":
            if not any(
                each.certain for each in self.judge.rollback_targets(self.witness.current())
            ):
                self.good = self.author.changed(self.good, "edit", "workdir", "secret")
                self._run(self.good, must_pass=True)
            self._roll_back(self.witness.current(), step.rollback_fault)
            return
        self._choose_runner()
        self.counts[f"{step.by_hand} by hand"] += 1
        if step.by_hand == "hotfix":
            self._apply("--env", f"LABEL={(label := self.author.word('hotfix'))}")
            self.judge.of_change_by_hand(label=label)
        elif step.by_hand == "rotated secret":
            self._apply("--secret", f"TOKEN={(key := self.author.word('key'))}")
            self.judge.of_change_by_hand(key=key)
            self.good = programs.with_secrets(self.good, {"TOKEN": key})  # The state has the old.
        else:
            count = 0 if step.by_hand == "scale 0" else 3 - programs.most(self.good.program)
            self.witness.command("scale", count, "--max", count)
            self.judge.scaled = True

    def _apply(self, *words):
        file = self.folder / "live.yaml"
        file.write_text(self.witness.command("get"))
        self.witness.command("apply", file, *words)

    def _roll_back(self, live, fault=None):
        """If it is interrupted, run it again."""
        self._choose_runner()
        targets = self.judge.rollback_targets(live)
        outcome = self.driver.roll_back(live.name, fault)
        self._tell("rollback", outcome)
        if outcome.reached and not outcome.green:
            self.counts["interrupted rollback"] += 1
            now = self.witness.current()
            newest = History.unpack(now.stored.annotation.history).newest
            if now.version > live.version and newest.seen:  # Only its last words were cut off.
                outcome = dataclasses.replace(outcome, green=True)
            else:
                # On an API server, only the machine that began a rollback knows it is unfinished.
                can_record = self.driver.clean.capabilities.rewrites_annotation
                self._choose_runner(keeps_notes=not can_record)
                outcome = self.driver.roll_back(live.name)
                self._tell("rollback again", outcome)
        self.counts["rollback" if outcome.green else "refused rollback"] += 1
        self.judge.of_rollback(outcome, targets, live)

    def _try_hotfixes(self):
        """Whoever superseded a create waits for their version, and sends it a request."""
        wait_until(lambda: all(map(witness.is_at_rest, self.witness.services().values())))
        for seen in self.witness.services().values():
            if seen.hash in self.judge.protected:
                assert self.witness.ask(seen).passes

    def _supersede(self):
        """Apply a task by hand to a service that is being created. Return whether there is one."""
        _, recorded = self.driver.recorded()
        found = [seen for name, seen in self.witness.services().items() if name not in recorded]
        for seen in found:
            label = self.author.word("hotfix")
            task = tasks.Task(seen.stored.task.document | {"envs": {"LABEL": label}})
            options = ServiceOptions(settle_seconds=0, wait=False)
            hotfix = Desired(seen.name, self.driver.clean.address, task, options=options)
            manual_changes.apply(self.context, seen, hotfix)
            self.judge.note_superseded(seen, label, self.page)
        return bool(found)
