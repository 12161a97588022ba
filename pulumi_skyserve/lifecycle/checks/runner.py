"""Running one check, comparing it with the live version if there is one, and reporting it."""

import dataclasses
import functools
import statistics
import time
from collections.abc import Callable

from pulumi_skyserve import task as tasks
from pulumi_skyserve.lifecycle.checks import command, verdicts
from pulumi_skyserve.lifecycle.checks.replies import Answers, NoReply, Reply
from pulumi_skyserve.lifecycle.checks.target import Target
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model.check import Check

_Ask = Callable[[], Reply | NoReply]


@dataclasses.dataclass(frozen=True)
class CheckRunner:
    ctx: Context
    task: tasks.Task
    check: Check

    def record(self, live: Target) -> Answers:
        answers: list[Reply | NoReply] = []
        while len(answers) < self._sends and not any(isinstance(a, NoReply) for a in answers):
            answers.append(self._ask(live))
        return answers

    def run(self, new: Target, live: Target | Answers | None) -> str | None:
        """Return what went wrong, if anything. A pass is reported."""
        check = self.check
        self.ctx.report.progress(f"checking {check}")
        if check.command:
            return self._run_command(new, live if isinstance(live, Target) else None)
        ask_live: _Ask | None = None
        if isinstance(live, Target):
            ask_live = functools.partial(self._ask, live)
        elif live:
            ask_live = functools.partial(next, iter(live))
        elif check.compares:
            self.ctx.report.warn(f"The comparison in {check} is skipped: no other version is live.")
        ours, theirs, fault = self._alternate(new, ask_live)
        if fault := fault or self._judge.of_series(ours, theirs):
            return fault
        beside = f" (live: {verdicts.duration(verdicts.median_seconds(theirs))})" if theirs else ""
        took = verdicts.duration(verdicts.median_seconds(ours))
        self.ctx.report.info(f"check {check} passed in {took}{beside}")
        return None

    def run_once(self, new: Target) -> str | None:
        """Check a further replica of a version that has passed. One correct reply is enough."""
        if self.check.command:
            return None
        reply = self._ask(new)
        return f"{reply.text}." if isinstance(reply, NoReply) else self._judge.of_reply(reply)

    def _alternate(
        self, new: Target, ask_live: _Ask | None
    ) -> tuple[list[Reply], list[Reply], str | None]:
        """Query both versions in turn, so that a slowdown affects both. Stop at a failure."""
        check, ours, theirs = self.check, list[Reply](), list[Reply]()
        sends = self._sends if ask_live else check.repeat
        for _ in range(sends):
            reply = self._ask(new)
            if isinstance(reply, NoReply):
                return [], [], f"{reply.text}."
            if fault := self._judge.of_reply(reply):
                return [], [], fault
            ours.append(reply)
            if not ask_live:
                continue
            reply = ask_live()
            unfit = reply.text if isinstance(reply, NoReply) else self._judge.of_live_reply(reply)
            if isinstance(reply, Reply) and not unfit:
                theirs.append(reply)
            elif check.compares:
                fix = "If that is expected, leave the comparison out for this one release."
                return [], [], f"{check} can't be compared with the live version: {unfit}. {fix}"
            else:
                ask_live, theirs = None, []
        return ours[-check.rounds :], theirs[-check.rounds :], None

    def _run_command(self, new: Target, live: Target | None) -> str | None:
        urls = {command.NEW_URL: new.url} | ({command.LIVE_URL: live.url} if live else {})
        times = []
        for _ in range(self.check.repeat):
            started = time.perf_counter()
            if fault := command.run(self.ctx, self.check, self.task.secrets | urls):
                return fault
            times.append(time.perf_counter() - started)
        took = verdicts.duration(statistics.median(times))
        self.ctx.report.info(f"check {self.check} passed in {took}")
        return None

    def _ask(self, target: Target) -> Reply | NoReply:
        return target.ask(self.check, self.task.probe.timeout_seconds)

    @property
    def _sends(self) -> int:
        return self.check.rounds + 1 if self.check.compares else self.check.rounds

    @property
    def _judge(self) -> verdicts.Judge:
        return verdicts.Judge(self.check, self.ctx.redact)
