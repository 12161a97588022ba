"""Running one check, comparing it with its baseline if it has one, and reporting it."""

import dataclasses
import statistics
import time
from collections.abc import Sequence

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.checks import command, results
from pulumi_skyserve.lifecycle.checks.baseline import Baseline, choose
from pulumi_skyserve.lifecycle.checks.replies import NoReply
from pulumi_skyserve.lifecycle.checks.target import Target
from pulumi_skyserve.lifecycle.context import Context
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.check_result import CheckResult
from pulumi_skyserve.replies.reply import Reply
from pulumi_skyserve.replies.verdicts import Judge, duration, median_seconds


class CheckFailedError(SkyServeError):
    """A version has failed a check."""


@dataclasses.dataclass(frozen=True)
class CheckRunner:
    ctx: Context
    task: tasks.Task
    check: Check

    def baseline(self, live: Target | None, recorded: Sequence[CheckResult]) -> Baseline:
        """Find what to compare a new version with, or raise `NoBaselineError`."""
        return choose(self._judge, self._live_replies(live) if live else None, recorded)

    def run(
        self, new: Target, baseline: Baseline | None = None, live: Target | None = None
    ) -> CheckResult:
        """Report a pass, or raise `CheckFailedError`. Without a baseline, nothing is compared.

        `live` is a replica of the live revision, for a command and for a fair time.
        """
        check, judge = self.check, self._judge
        self.ctx.report.progress(f"checking {check}")
        if check.command:
            return self._run_command(new, live)
        is_timed = check.max_slowdown or not check.compares
        ours, live_seconds = self._take_turns(new, live if is_timed else None, baseline)
        if baseline:
            live_seconds = live_seconds or baseline.result.seconds
            _raise_if(judge.of_answers(ours, baseline.answers_to(check)))
        _raise_if(judge.of_times(ours, live_seconds if baseline else None))
        result = results.of_replies(check, ours, self.ctx.redact)
        beside = f" (live: {duration(live_seconds)})" if live_seconds else ""
        self.ctx.report.info(f"check {check} passed in {duration(result.seconds)}{beside}")
        return result

    def run_once(self, new: Target) -> None:
        """Check a further replica of a version that has passed. One correct reply is enough."""
        if not self.check.command:
            self._passing_reply(new)

    def _take_turns(
        self, new: Target, live: Target | None, baseline: Baseline | None
    ) -> tuple[list[Reply], float | None]:
        """Ask both versions in turn, so that a slowdown affects both.

        Return the new version's replies, and the live one's median time unless it failed.
        """
        rounds, ours, theirs = self.check.rounds, list[Reply](), list[Reply]()
        # Live replies must be as good as the baseline's, since a wrong answer can be a fast one.
        fault_of = (
            self._judge.of_live_reply if baseline and baseline.reply else self._judge.of_reply
        )
        for _ in range(self._sends):
            ours.append(self._passing_reply(new))
            reply = self._ask(live) if live else None
            if isinstance(reply, Reply) and not fault_of(reply):
                theirs.append(reply)
            else:
                live = None
        return ours[-rounds:], median_seconds(theirs[-rounds:]) if live else None

    def _live_replies(self, live: Target) -> list[Reply] | str:
        """Return the replies that count, or else what the live version did instead."""
        replies = []
        for _ in range(self._sends):
            reply = self._ask(live)
            if isinstance(reply, NoReply):
                return f"gave no answer, as {reply.text}"
            if defect := self._judge.of_live_reply(reply):
                return defect
            replies.append(reply)
        return replies[-self.check.rounds :]

    def _passing_reply(self, new: Target) -> Reply:
        reply = self._ask(new)
        if isinstance(reply, NoReply):
            raise CheckFailedError(f"{reply.text}.")
        _raise_if(self._judge.of_reply(reply))
        return reply

    def _run_command(self, new: Target, live: Target | None) -> CheckResult:
        urls = {command.NEW_URL: new.url} | ({command.LIVE_URL: live.url} if live else {})
        times = []
        for _ in range(self.check.repeat):
            started = time.perf_counter()
            _raise_if(command.run(self.ctx, self.check, self.task.secrets | urls))
            times.append(time.perf_counter() - started)
        result = results.of_time(self.check, statistics.median(times), self.ctx.redact)
        self.ctx.report.info(f"check {self.check} passed in {duration(result.seconds)}")
        return result

    def _ask(self, target: Target) -> Reply | NoReply:
        return target.ask(self.check, self.task.probe.timeout_seconds)

    @property
    def _sends(self) -> int:
        return self.check.rounds + 1 if self.check.compares else self.check.rounds

    @property
    def _judge(self) -> Judge:
        return Judge(self.check, self.ctx.redact)


def _raise_if(fault: str | None) -> None:
    if fault:
        raise CheckFailedError(fault)
