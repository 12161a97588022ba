"""Making the `CheckResult` that is stored for a check. It is stored in the clear."""

import dataclasses
import re
from collections.abc import Callable, Sequence

from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.check_result import CheckResult
from pulumi_skyserve.replies import answers, verdicts
from pulumi_skyserve.replies.reply import Reply
from pulumi_skyserve.task.document import digest

_DIGEST_LENGTH = 16
#: A key may be under any header, so this is too short to confirm a guess of one.
_VARIANT_LENGTH = 3
_CREDENTIAL = re.compile("auth|key|token|secret|cookie|pass", re.IGNORECASE)


def of_time(check: Check, seconds: float, redact: Callable[[str], str]) -> CheckResult:
    """A result with no answers. Its `request` stays the same when a secret is rotated."""
    headers = {name.lower(): redact(value) for name, value in check.headers.items()}
    texts = check.command or (check.path, (check.body or b"").decode())
    # With the keys hidden, only the status tells a check of a wrong key from one of the right key.
    request = digest([*map(redact, texts), headers, check.status])[:_DIGEST_LENGTH]
    settings = {n: value for n, value in check.headers.items() if not _CREDENTIAL.search(n)}
    variant = digest(settings)[:_VARIANT_LENGTH] if settings else ""
    return CheckResult(redact(str(check)), round(seconds, 6), request, variant=variant)


def of_replies(check: Check, replies: Sequence[Reply], redact: Callable[[str], str]) -> CheckResult:
    """A result with the answer at each path on which the replies agree."""
    each_path = zip(*(answers.of_reply(check, reply) for reply in replies), strict=True)
    steady = [
        first
        for first, *others in each_path
        if not any(answers.difference(check, first, other) for other in others)
    ]
    timed = of_time(check, verdicts.median_seconds(replies), redact)
    digests = {answer.path: answer.digest for answer in steady}
    vectors = {answer.path: answer.packed for answer in steady if check.min_similarity}
    return dataclasses.replace(timed, answers=digests, vectors=vectors)
