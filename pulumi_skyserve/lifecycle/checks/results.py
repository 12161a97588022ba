"""Making the `CheckResult` that is stored for a check. It is stored in the clear."""

from collections.abc import Callable, Sequence

from pulumi_skyserve.model.check import Check
from pulumi_skyserve.model.check_result import CheckResult
from pulumi_skyserve.replies import answers, verdicts
from pulumi_skyserve.replies.reply import Reply
from pulumi_skyserve.task.document import canonical, digest, whole

_DIGEST_LENGTH = 16


def of_time(check: Check, seconds: float, redact: Callable[[str], str]) -> CheckResult:
    """A result with no answers. Its `request` stays the same when a secret is rotated."""
    headers = {name.lower(): redact(value) for name, value in check.headers.items()}
    body = check.post_data
    texts = check.command or (check.path, body if isinstance(body, str) else canonical(whole(body)))
    # With the keys hidden, only the status tells a check of a wrong key from one of the right key.
    request = digest([*map(redact, texts), headers, check.status])[:_DIGEST_LENGTH]
    return CheckResult(redact(str(check)), round(seconds, 6), request)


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
    return CheckResult(timed.name, timed.seconds, timed.request, digests, vectors)
