"""Choosing what a new version is compared with. This module does no I/O."""

import dataclasses
from collections.abc import Sequence

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.lifecycle.checks import results
from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.check_result import CheckResult
from pulumi_skyserve.replies import answers
from pulumi_skyserve.replies.reply import Reply
from pulumi_skyserve.replies.verdicts import Judge


class NoBaselineError(SkyServeError):
    """A service has served before, but there is nothing to compare its next version with."""


@dataclasses.dataclass(frozen=True)
class Baseline:
    #: What may be stored of it.
    result: CheckResult
    #: One of the live replies, to show beside a new one. A recorded baseline has none.
    reply: Reply | None = None

    def answers_to(self, check: Check) -> list[answers.Answer]:
        if self.reply:
            return answers.of_reply(check, self.reply)
        found = answers.of_result(check, self.result)
        assert found is not None
        return found


def choose(
    judge: Judge, live: Sequence[Reply] | str | None, recorded: Sequence[CheckResult]
) -> Baseline:
    """Take live replies that pass, else a recorded result, else live replies that are steady.

    `live` is replies that have no defect, or what the live version did instead, or None if it has
    no replica.
    """
    check, earlier = judge.check, _recorded(judge, recorded)
    if live is None:
        reason, fix = "has no replica that serves", "Wake the service with a request, or leave"
    elif isinstance(live, str):
        reason, fix = live, "If that is expected, leave"
    elif unsteady := judge.of_steadiness(live):
        reason, fix = unsteady, "Or leave"
    elif earlier and (any(map(judge.of_reply, live)) or judge.of_times(live)):
        return Baseline(earlier)
    else:
        return Baseline(results.of_replies(check, live, judge.redact), live[0])
    if earlier:
        return Baseline(earlier)
    keys = ", ".join(check.comparing_keys)
    raise NoBaselineError(
        f"{check} can't be compared: the live version {reason}.\nNothing that it answered when it "
        f"passed is recorded for this comparison. {fix} the comparison ({keys}) out for "
        "this one release."
    )


def _recorded(judge: Judge, recorded: Sequence[CheckResult]) -> CheckResult | None:
    """The first result that can serve, and of those the one that is most like this check."""
    ours = results.of_time(judge.check, 0, judge.redact)
    usable = [
        result
        for result in recorded
        if result.request == ours.request and answers.of_result(judge.check, result) is not None
    ]
    return min(usable, key=lambda r: (r.variant != ours.variant, r.name != ours.name), default=None)
